"""S(I): a photo's instances, from SAM2's automatic masks."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from dualsplat.maps import resize
from dualsplat.models.segmenter import Segmenter
from dualsplat.models.sizes import SAM_NATIVE

Crop = tuple[slice, slice]

PROMPTS_AT_ONCE = 64
CROP_OVERLAP = 512 / 1500  # of the shorter side, as in SAM2


@dataclass(frozen=True)
class Instances:
    labels: Tensor  # [H, W] int64: an instance's number, counted from 1, or 0 outside them all

    @property
    def covered(self) -> Tensor:
        return self.labels > 0

    def average(self, values: Tensor) -> Tensor:
        """Eq. 3 and 8: [H, W], where each pixel of an instance has the instance's mean."""
        labels, slots = self.labels.flatten(), values.new_zeros(torch.iinfo(torch.int16).max + 1)
        means = slots.scatter_reduce(0, labels, values.flatten(), "mean", include_self=False)
        return means[self.labels].where(self.covered, values)


@dataclass(frozen=True)
class Proposals:
    """How SAM2 is asked for everything in a photo."""

    points_a_side: int = 32
    crop_layers: int = 1  # each has twice the crops a side of the one before, and half the points
    quality: float = 0.7
    stability: float = 0.9
    min_area: int = 32  # pixels
    contained: float = 0.9  # an outline with this share inside larger ones is dropped
    side: int = SAM_NATIVE

    def instances(self, segmenter: Segmenter, photo: Tensor) -> Instances:
        found = [pair for layer in range(self.crop_layers + 1) for pair in self._outlines(segmenter, photo, layer)]
        labels = torch.zeros(photo.shape[1:], dtype=torch.int64, device=photo.device)
        areas = [float((logits > 0).float().mean()) * labels[crop].numel() for crop, logits in found]
        for number, at in enumerate(sorted(range(len(found)), key=lambda at: -areas[at]), 1):
            crop, logits = found[at]
            inside = resize(logits, labels[crop].shape) > 0
            new = inside & (labels[crop] == 0)
            if inside.sum() >= self.min_area and new.sum() > (1 - self.contained) * inside.sum():
                labels[crop][new] = number
        return Instances(labels)

    def _outlines(self, segmenter: Segmenter, photo: Tensor, layer: int) -> Iterator[tuple[Crop, Tensor]]:
        count = max(1, self.points_a_side >> layer)
        places = (torch.arange(count, device=photo.device) + 0.5) / count
        for crop in _crops(photo.shape[1], photo.shape[2], 2**layer):
            embedding = segmenter.embed(photo[:, crop[0], crop[1]], self.side)
            for points in torch.cartesian_prod(places, places).split(PROMPTS_AT_ONCE):
                outlines = segmenter.outline(embedding, points)
                good = (outlines.quality > self.quality) & (outlines.stability >= self.stability)
                for logits in outlines.logits[good]:
                    if not _cut_off(logits > 0, crop, photo.shape[1], photo.shape[2]):
                        yield crop, logits.half()


def _crops(height: int, width: int, count: int) -> list[Crop]:
    overlap = int(CROP_OVERLAP * min(height, width) * 2 / count) if count > 1 else 0

    def spans(length: int) -> list[slice]:
        size = -(-(length + overlap * (count - 1)) // count)
        return [slice(n * (size - overlap), min(length, n * (size - overlap) + size)) for n in range(count)]

    return [(rows, columns) for rows in spans(height) for columns in spans(width)]


def _cut_off(inside: Tensor, crop: Crop, height: int, width: int) -> bool:
    """Whether an outline runs into an edge of the crop that is not an edge of the photo."""
    rows, columns = crop
    edges = (inside[0], inside[-1], inside[:, 0], inside[:, -1])
    inner = (rows.start > 0, rows.stop < height, columns.start > 0, columns.stop < width)
    return any(is_inner and bool(edge.any()) for edge, is_inner in zip(edges, inner, strict=True))

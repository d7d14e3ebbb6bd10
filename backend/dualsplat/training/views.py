"""A capture's undistorted photos as tensors, loaded when they are asked for."""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dualsplat.cache import TensorCache
from dualsplat.training.copies import Copies
from dualsplat_shared import marks, photos, pictures
from dualsplat_shared.capture import Camera, Capture, warp
from dualsplat_shared.threads import AHEAD, pool

CACHE_BYTES = 1 << 30
GPU_CACHE_SHARE = 0.25  # of its memory


@dataclass(frozen=True, eq=False)
class View:
    index: int
    camera: Camera
    photo: Tensor  # [3, H, W] uint8
    allowed: Tensor  # [H, W] bool: the photo has this pixel, and the artist has not masked it
    kept: Tensor  # [H, W] bool: the artist has marked it as part of the place

    @property
    def size(self) -> tuple[int, int]:
        return self.camera.intrinsics.height, self.camera.intrinsics.width

    @property
    def colour(self) -> Tensor:
        """The photo from 0 to 1."""
        return self.photo / 255

    def without(self, transient: Tensor) -> Tensor:
        """The pixels to train on. The artist's marks win over whatever was found."""
        return self.kept | (self.allowed & ~transient)


class Views:
    def __init__(
        self,
        capture: Capture,
        device: torch.device,
        masks: Mapping[str, Path] | None = None,  # by photo: the artist's own, with the source lens
        edits: Mapping[str, Path] | None = None,  # by photo: the artist's marks
        copies: Copies | None = None,
    ) -> None:
        self.capture, self.device, self.masks, self.edits = capture, device, masks or {}, edits or {}
        self.copies, self._readers = copies, pool()
        self._coming: dict[object, Future[Tensor]] = {}
        on_gpu = device.type == "cuda" and torch.cuda.is_available()
        self.cache = TensorCache(int(GPU_CACHE_SHARE * torch.cuda.mem_get_info(device)[1]) if on_gpu else CACHE_BYTES)

    def __len__(self) -> int:
        return len(self.capture.cameras)

    def get(self, index: int, side: int) -> View:
        camera, key = self.capture.cameras[index].within(side), self._key(index, side)
        coming = self._coming.pop(key, None)
        planes = self.cache.get(key, coming.result if coming else lambda: self._load(index, side))
        return View(index, camera, planes[:3], *planes[3:].view(torch.bool))

    def each(self, side: int) -> Iterator[View]:
        for index in range(len(self)):
            self.expect(range(index, min(index + AHEAD, len(self))), side)
            yield self.get(index, side)

    def expect(self, indices: Iterable[int], side: int) -> None:
        """Start reading these on other threads. A capture too large for the cache would else wait on every step."""
        for index in indices:
            if (key := self._key(index, side)) not in self.cache and key not in self._coming:
                self._coming[key] = self._readers.submit(self._load, index, side)
        while len(self._coming) > 2 * AHEAD:  # asked for at a size that training has left behind
            self._coming.pop(next(iter(self._coming))).cancel()

    def covered(self, view: View) -> Tensor:
        """[H, W]: the pixels that the photo has, masked or not."""
        return torch.tensor(warp.covered(view.camera.intrinsics), device=self.device)

    def _key(self, index: int, side: int) -> tuple[int, int]:
        whole = self.capture.cameras[index].intrinsics
        return index, min(side, max(whole.width, whole.height))

    def _load(self, index: int, side: int) -> Tensor:
        camera = self.capture.cameras[index]
        path, own = self.capture.photos / camera.name, self.masks.get(camera.name)
        if self.copies and side <= self.copies.side:
            path, own = self.copies.photo(path, camera.intrinsics), own and self.copies.mask(own, camera.intrinsics)
        inner = camera.intrinsics.within(side)
        photo, allowed = warp.undistort(photos.read_photo(path, inner), inner), warp.covered(inner)
        if own:
            allowed = allowed & (warp.undistort(photos.read_mask(own, inner).astype(np.float32), inner) == 0)
        kept = np.zeros_like(allowed)
        if camera.name in self.edits:
            marked = pictures.read_marks(self.edits[camera.name], (inner.height, inner.width))
            kept = warp.covered(inner) & (marked == marks.KEEP)
            allowed = kept | (allowed & (marked != marks.REMOVE))
        planes = np.concatenate([photo.transpose(2, 0, 1), [allowed, kept]])
        return torch.from_numpy(np.ascontiguousarray(planes)).to(self.device)

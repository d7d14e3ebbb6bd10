"""One click: SAM2 outlines the thing, and its place in the splat leads to it in the other photos."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import cosine_similarity

from dualsplat.maps import dilate, erode, resize
from dualsplat.method import geometry
from dualsplat.method.editing.sweeping import swept
from dualsplat.method.guided.residuals import Residual
from dualsplat.method.photo_models import MASK_SIDE, PhotoModels
from dualsplat.training.loop import Scene
from dualsplat.training.views import View, Views
from dualsplat_shared.arrays import Floats
from dualsplat_shared.events import Event, Outline, Progress

SIDE = 240  # pixels, at which the geometry is done
QUALITY_SLACK = 0.15  # a larger outline is preferred while SAM2 thinks this little less of it
MAX_SHARE = 0.5  # of the photo: more than that is not one thing
MIN_POINTS, WELL_TRACKED = 5, 20
MAX_POINTS = 3000  # that are kept of a thing's surface
PALETTE, SAME_COLOUR = 200, 0.15  # how many of a thing's colours are kept, and how near to one is the same
MIN_OVERLAP = 0.45  # between an outline and where the thing should be
MIN_LIKENESS = 0.45  # the cosine of their features
AGREES = 1.2  # tolerances: the most by which a photo differs from the splat where both show the same


@dataclass(frozen=True)
class Spreading:
    views: Views
    models: PhotoModels
    scene: Scene

    def prepare(self, index: int) -> None:
        self.models.features(index)
        self._outlines(index, torch.full((1, 2), 0.5))
        self._surface.inverse_depth(self.views.get(index, SIDE))

    def click(self, index: int, x: float, y: float) -> Iterator[Event]:
        cameras = self.views.capture.cameras
        outlines, quality = self._outlines(index, torch.tensor([[x, y]]))
        areas = outlines.float().mean((1, 2))
        quality = quality - (areas > MAX_SHARE).float()
        region = outlines[(areas * (quality >= quality.max() - QUALITY_SLACK)).argmax()]
        yield Outline(cameras[index].name, region.cpu().numpy())

        view = self.views.get(index, SIDE)
        agrees = Residual().in_tolerances(view, self.scene.render(view), view.allowed) < AGREES
        in_splat = bool(agrees[_core(region, view)].float().mean() > 0.5)
        points = self._anchors(view, self._surface.inverse_depth(view), region, in_splat)
        if len(points) < MIN_POINTS:  # a passer-by who is in this photo alone
            return
        look, palette = self._look(index, region), view.colour[:, _core(region, view)].T.cpu()
        palette = palette[:: 1 + len(palette) // PALETTE]
        centre = np.median(points, axis=0)
        reach = float(np.quantile(np.linalg.norm(points - centre, axis=1), 0.9))
        # Nearest view first, so that each photo adds a little more of the thing's far side for the next.
        others = geometry.by_viewpoint(self.views.capture, index, centre)
        for done, other in enumerate(others, 1):
            inverse = self._surface.inverse_depth(there := self.views.get(other, SIDE))
            if (found := self._follow(there, inverse, points, look, palette)) is not None:
                yield Outline(cameras[other].name, found.cpu().numpy())
                more = self._anchors(there, inverse, found, in_splat)
                more = more[KDTree(points).query(more)[0] < 0.5 * reach] if len(more) else more
                points = np.concatenate([points, more[np.linalg.norm(more - centre, axis=1) < 2 * reach]])
                points = points[:: 1 + len(points) // MAX_POINTS]
            yield Progress(done, len(others))

    @cached_property
    def _surface(self) -> geometry.Surface:
        return geometry.Surface(self.scene)

    def _follow(self, view: View, inverse: Floats, points: Floats, look: Tensor, palette: Tensor) -> Tensor | None:
        """The thing's outline in another photo, where the splat has that inverse depth."""
        _, rows, columns, depths = view.camera.in_frame(points)
        shown = geometry.unhidden(inverse, rows, columns, depths)
        expected = torch.zeros(view.size, dtype=torch.bool)
        expected[rows[shown], columns[shown]] = True
        # Where a point has none of the thing's colours, it has strayed, or someone is standing in front of it.
        expected[expected.clone()] = torch.cdist(view.colour.cpu()[:, expected].T, palette).amin(1) < SAME_COLOUR
        if expected.sum() < MIN_POINTS:
            return None
        pixels = expected.nonzero().float()
        prompts = torch.stack(
            [pixels[(pixels - pixels.quantile(q, dim=0)).norm(dim=1).argmin()] for q in (0.25, 0.5, 0.75)]
        )
        outlines, _ = self._outlines(view.index, ((prompts + 0.5) / torch.tensor(view.size)).flip(1))

        # An outline should hold the thing's points, and little that is far from them.
        small, near = resize(outlines, view.size).cpu() > 0.5, dilate(expected, 2 + round(len(pixels) ** 0.5 / 6))
        recall = (small & expected).sum((1, 2)) / expected.sum()
        precision = (small & near).sum((1, 2)) / small.sum((1, 2)).clamp_min(1)
        likeness = torch.stack(
            [cosine_similarity(self._look(view.index, outline), look, dim=0) for outline in outlines]
        ).cpu()
        score, best = (recall**0.5 * precision * (likeness > MIN_LIKENESS)).max(0)
        return outlines[best] if score > MIN_OVERLAP else None

    def _outlines(self, index: int, points: Tensor) -> tuple[Tensor, Tensor]:
        found = self.models.outline(index, points.to(self.views.device))
        return resize(found.logits, self.views.get(index, MASK_SIDE).size) > 0, found.quality

    def _look(self, index: int, region: Tensor) -> Tensor:
        features = self.models.features(index).float()
        return (features * resize(region, features.shape[:2])[:, :, None] ** 2).sum((0, 1))

    def _anchors(self, view: View, inverse: Floats, region: Tensor, in_splat: bool) -> Floats:
        """Points [N, 3] on a thing: the splat's surface if that shows it, or its SfM points, or else a card."""
        inside = _core(region, view).cpu().numpy()
        if in_splat or not inside.any():
            return geometry.lift(view.camera, inverse, inside)
        indices, rows, columns, _ = view.camera.locate(self.views.capture.points)
        if len(view.camera.seen) and len(tracked := indices[inside[rows, columns]]) >= WELL_TRACKED:
            points: Floats = self.views.capture.points[tracked]
            return points
        return swept(self.views, view, inside, inverse)


def _core(region: Tensor, view: View) -> Tensor:
    """The region at the view's size, without its edge unless that leaves too little."""
    inside = resize(region, view.size) > 0.5
    return core if (core := erode(inside, 1)).sum() >= MIN_POINTS else inside

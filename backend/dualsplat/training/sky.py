"""Keeping the sky far away. It has no features, so nothing else stops floaters from standing in for it."""

import numpy as np
import torch
from torch import Tensor

from dualsplat.engine import UNKNOWN_DEPTH
from dualsplat.maps import resize_mask
from dualsplat.training import seeds
from dualsplat.training.sky_detection import detect_sky
from dualsplat.training.surface_seeds import seed_blank_surfaces
from dualsplat.training.views import View, Views
from dualsplat_shared.arrays import Bools, Bytes, Floats
from dualsplat_shared.capture import Capture
from dualsplat_shared.rotations import spiral

POINTS = 3000  # on the whole sphere
DISTANCE = 2.0  # times the reach of the scene
BEGINS = 0.75  # of the way out to that sphere
OPEN = 0.1  # of the photos that look in a direction: if so many show sky there, it gets a seed
GREY = 0.25  # of a photo's vote, if it shows gray sky there


def sphere(capture: Capture) -> tuple[Floats, float]:
    """The centre and radius of a sphere well outside the scene."""
    middle = np.mean([camera.centre for camera in capture.cameras], axis=0)
    reach = max(np.quantile(np.linalg.norm(capture.points - middle, axis=1), 0.99), seeds.extent(capture))
    return middle, DISTANCE * float(reach)


def strays(capture: Capture) -> Bools:
    """[N]: mismatches of two photos, out among the sky. Their splats would swell, and the scene would lean on them."""
    centre, radius = sphere(capture)
    far: Bools = np.linalg.norm(capture.points - centre, axis=1) > BEGINS * radius
    return far & np.equal(capture.track_lengths, 2)


class Sky:
    """Seeds on that sphere, and a `DepthSource` that puts the sky at infinity and has no opinion elsewhere.

    `surface_points` and `surface_colors` are seeds for the blank regions that are not sky.
    """

    def __init__(self, views: Views) -> None:
        self.views, self._key = views, object()
        centre, radius = sphere(views.capture)
        points = centre + radius * spiral(POINTS).T
        colours, (framed, votes) = np.zeros((POINTS, 3)), np.zeros((2, POINTS))
        self.masks: dict[int, Tensor] = {}  # of the photos that show any
        surface_masks: dict[int, Bools] = {}
        for view, mask, gray_mask, surface_mask in detect_sky(views):
            if surface_mask.any():
                surface_masks[view.index] = surface_mask
            if mask.any():
                self.masks[view.index] = torch.from_numpy(mask).to(views.device)
            indices, rows, columns, _ = view.camera.in_frame(points)
            vote = np.maximum(mask[rows, columns], GREY * gray_mask[rows, columns])
            colours[indices] += (view.photo.cpu().numpy()[:, rows, columns] * vote).T
            votes[indices] += vote
            framed[indices] += 1
        # Behind a surface there must be none, or that surface would lean on it and stay half transparent.
        open_ = votes > OPEN * framed
        self.points: Floats = points[open_]
        self.colours: Bytes = (colours[open_] / votes[open_, None]).astype(np.uint8)
        self.surface_points, self.surface_colors = seed_blank_surfaces(views, surface_masks, centre, BEGINS * radius)

    def __call__(self, view: View) -> Tensor | None:
        if view.index not in self.masks:
            return None
        return self.views.cache.get((self._key, view.index, view.size), lambda: ~self.mask(view) * UNKNOWN_DEPTH)

    def mask(self, view: View) -> Tensor:
        found = self.masks.get(view.index)
        return torch.zeros_like(view.allowed) if found is None else resize_mask(found, view.size)

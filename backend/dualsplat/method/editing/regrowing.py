"""Seeds for the things that are no longer masked. Training alone would not grow them from nothing."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage
from torch import Tensor

from dualsplat.maps import dilate, erode
from dualsplat.method import geometry
from dualsplat.method.editing.sweeping import swept
from dualsplat.training import seeds
from dualsplat.training.views import Views
from dualsplat_shared.plan import LOOK_SIDE
from dualsplat_shared.splats import Splats, merged

SEED_OPACITY, SEED_SIZE = 0.2, 0.3  # faint and small, since an update is too short to fade a wrong guess
LACKING = 0.4  # of the photos that track a point: if so many differ from the splat there, it is seeded again
PHOTOS = 8  # those that lack the most, which each give a card
LEAST_PIXELS = 40
REMOVED = 0.2  # of the photos: a thing that so many mark stays out, though the marks missed it in others


def regrown(views: Views, surface: geometry.Surface, lacking: list[Tensor]) -> Splats:
    """`lacking` [H, W] is where each photo shows what the splat does not, at `LOOK_SIDE`."""
    new = merged(list(_seeds(views, surface, lacking)))
    removed, framed = geometry.tally(views, new.means, lambda view: ~view.allowed & views.covered(view))
    return new[removed <= REMOVED * framed]


def _seeds(views: Views, surface: geometry.Surface, lacking: list[Tensor]) -> Iterator[Splats]:
    capture, lacking = views.capture, [dilate(erode(mask, 1), 1) for mask in lacking]
    every = seeds.seed(capture.points, capture.colours, SEED_OPACITY, SEED_SIZE)  # each is sized by its neighbours
    yield every[seeds.masked_points(capture, lacking, share=LACKING)]
    for index in np.argsort([-int(mask.sum()) for mask in lacking])[:PHOTOS].tolist():
        view, labels = views.get(index, LOOK_SIDE), ndimage.label(lacking[index].cpu().numpy())[0]
        areas = np.bincount(labels[labels > 0], minlength=1)
        if areas.max() >= LEAST_PIXELS:
            card = swept(views, view, labels == areas.argmax(), surface.inverse_depth(view))
            indices, rows, columns, _ = view.camera.in_frame(card)
            if len(indices) >= seeds.MIN_POINTS:
                yield seeds.seed(card[indices], view.photo.cpu().numpy()[:, rows, columns].T, SEED_OPACITY, SEED_SIZE)

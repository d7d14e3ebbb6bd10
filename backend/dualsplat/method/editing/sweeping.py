"""Where a thing stands that the splat does not show: at the depth at which neighbouring photos have its colours."""

import numpy as np

from dualsplat.method import geometry
from dualsplat.training.views import View, Views
from dualsplat_shared.arrays import Bools, Floats

DEPTHS = 128
NEAREST = 0.5  # of the distance to the view's nearer surfaces
FARTHEST = 1.5  # times the distance to the surface behind it, which is a guess where the thing hid it
NEIGHBOURS, WITNESSES = 6, 2  # photos that are asked, and that must agree. Someone may hide it in the others
SAMPLES = 300  # of its pixels
OTHER_COLOUR = 0.2  # no pixel counts as more different than this
SAME_THING = 0.4  # of that, on average


def swept(views: Views, view: View, region: Bools, inverse: Floats) -> Floats:
    """[N, 3]: the region as a card that faces the camera, or nothing. `inverse` is the splat's inverse depth."""
    every, eye = slice(None, None, 1 + region.sum() // SAMPLES), view.camera.centre
    rays = geometry.lift(view.camera, np.ones(region.shape), region)[every] - eye
    colours = view.colour.cpu().numpy()[:, region][:, every]
    inverses = np.linspace(np.median(inverse[region]) / FARTHEST, np.quantile(inverse, 0.9) / NEAREST, DEPTHS)
    cards = eye + rays / inverses.clip(1e-9)[:, None, None]

    def misfit(other: int) -> Floats:
        """[DEPTHS]."""
        there, errors = views.get(other, max(view.size)), np.full(cards.shape[:2], OTHER_COLOUR)
        indices, rows, columns, _ = there.camera.in_frame(cards.reshape(-1, 3))
        difference = there.colour.cpu().numpy()[:, rows, columns] - colours[:, indices % len(rays)]
        errors.flat[indices] = np.abs(difference).mean(0).clip(max=OTHER_COLOUR)
        means: Floats = errors.mean(1) / OTHER_COLOUR
        return means

    order = geometry.by_viewpoint(views.capture, view.index, cards[DEPTHS // 4].mean(0))
    misfits = np.sort([misfit(other) for other in order[:NEIGHBOURS]], axis=0)[:WITNESSES].mean(0)
    card: Floats = cards[misfits.argmin()]
    return card if misfits.min() < SAME_THING else card[:0]

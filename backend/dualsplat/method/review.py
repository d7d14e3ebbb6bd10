"""What the artist should look at in a finished run: doubtful masks, and spots that no photo shows."""

import numpy as np

from dualsplat.maps import dilate, erode
from dualsplat.method import Masks, geometry
from dualsplat.method.guided.residuals import Residual
from dualsplat.training.loop import Scene
from dualsplat.training.masking import transient
from dualsplat.training.views import Views
from dualsplat_shared.arrays import Floats
from dualsplat_shared.plan import LOOK_SIDE

SAMPLES = 20_000  # of masked pixels, over the whole capture
MAX_SPOTS = 2000
MIN_PHOTOS = 2  # that a blind spot is in the frame of


def doubt(scene: Scene, views: Views, masks: Masks, index: int) -> float:
    """The share of a photo that is unmasked and unlike the render, or masked and just like it."""
    view = views.get(index, LOOK_SIDE)
    masked = transient(view, masks)
    error = Residual().in_tolerances(view, scene.render(view), ~masked)
    odd = ((~masked & (error > 1)) | (masked & (error < 0.3))) & view.allowed & ~view.kept
    return float(dilate(erode(odd, 1), 1).float().mean())


def blind_spots(scene: Scene, views: Views, masks: Masks) -> Floats:
    """[N, 3]: points of the surface that are masked in every photo that has them in its frame."""
    random, surface, samples = np.random.default_rng(0), geometry.Surface(scene), []
    for view in views.each(LOOK_SIDE):
        masked = erode(transient(view, masks) & views.covered(view), 2).cpu().numpy()
        masked &= random.random(masked.shape) < SAMPLES / len(views) / masked.size * 4
        samples.append(
            geometry.lift(view.camera, surface.inverse_depth(view), masked) if masked.any() else np.zeros((0, 3))
        )
    points = np.concatenate(samples)
    seen, framed = geometry.tally(views, points, lambda view: ~transient(view, masks))
    blind: Floats = points[(seen == 0) & (framed >= MIN_PHOTOS)]
    return blind[:: 1 + len(blind) // MAX_SPOTS]

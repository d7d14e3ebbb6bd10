"""Monocular depth as a training target: each view's map, brought to the scale of its SfM points."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from dualsplat.cache import Shelf
from dualsplat.maps import resize
from dualsplat.training.views import View
from dualsplat_shared.arrays import Floats
from dualsplat_shared.capture import Camera, Capture

MIN_POINTS = 10
SCALE_RANGE = (0.2, 5.0)  # times the median over the views
MAX_DISAGREEMENT = 0.5  # the median error at the points, in units of their own spread


@dataclass(frozen=True)
class Alignment:
    scale: float
    shift: float


def align(relative: Floats, camera: Camera, points: Floats) -> Alignment | None:
    """Match the median and spread of a map [h, w] to the points' inverse depths. None if the two disagree."""
    _, rows, columns, depths = camera.locate(points)
    if len(depths) < MIN_POINTS:
        return None
    height, width = relative.shape
    guess = relative[rows * height // camera.intrinsics.height, columns * width // camera.intrinsics.width].astype(
        float
    )
    truth = 1 / depths
    guess_spread, truth_spread = (np.abs(values - np.median(values)).mean() for values in (guess, truth))
    if not (guess_spread > 0 and truth_spread > 0):
        return None
    scale = truth_spread / guess_spread
    shift = np.median(truth) - scale * np.median(guess)
    agrees = np.median(np.abs(scale * guess + shift - truth)) <= MAX_DISAGREEMENT * truth_spread
    return Alignment(float(scale), float(shift)) if agrees else None


class AlignedDepths:
    """A `DepthSource` over a shelf of relative inverse depths."""

    def __init__(self, capture: Capture, relative: Shelf) -> None:
        self._relative = relative
        fits = (align(relative[n].cpu().numpy(), camera, capture.points) for n, camera in enumerate(capture.cameras))
        found = {index: fit for index, fit in enumerate(fits) if fit}
        low, high = np.multiply(SCALE_RANGE, np.median([fit.scale for fit in found.values()] or [1]))
        self.alignments = {index: fit for index, fit in found.items() if low <= fit.scale <= high}

    def __call__(self, view: View) -> Tensor | None:
        fit = self.alignments.get(view.index)
        return None if fit is None else resize(self._relative[view.index], view.size) * fit.scale + fit.shift

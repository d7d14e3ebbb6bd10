"""How far a photo is from its render, in a measure that a blurred but right render does well by."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dualsplat.engine import Frame
from dualsplat.maps import blur
from dualsplat.training.exposure import matched
from dualsplat.training.views import View

MIN_PATCHES = 20  # unmasked, for a photo to have a typical error of its own


@dataclass(frozen=True)
class Residual:
    hue: float = 5.0  # the weight of hue. Detail that is not fitted yet differs in brightness, and a stranger in both
    floor: float = 0.08  # the tolerance where all else fits perfectly
    slack: float = 1.4  # added to it, in typical errors

    def error(self, photo: Tensor, render: Tensor) -> Tensor:
        """[3, H, W] -> [H, W]."""
        difference = photo - render
        coarse = blur(difference, 2)
        return blur(difference.abs().mean(0), 1) + self.hue * (coarse - coarse.mean(0)).abs().mean(0)

    def in_tolerances(self, view: View, frame: Frame, keep: Tensor) -> Tensor:
        """[H, W]: the error, judged by this photo alone. The pixels in `keep` set its exposure and its tolerance."""
        error = self.error(view.colour, matched(frame, view, keep))
        return error / self.tolerances([error[keep]])[0]

    def tolerances(self, unmasked: Sequence[Tensor]) -> list[float]:
        """For each photo, from the errors of its unmasked patches and of everyone's."""
        overall = float(torch.cat(list(unmasked)).nanmedian().nan_to_num())
        typical = (float(errors.median()) if len(errors) >= MIN_PATCHES else overall for errors in unmasked)
        return [self.floor + self.slack * (overall + own) / 2 for own in typical]


def misfit(error: Tensor, tolerance: float) -> Tensor:
    """From 0 at half the tolerance to 1 at one and a half times it."""
    return (error / tolerance - 0.5).clamp(0, 1)

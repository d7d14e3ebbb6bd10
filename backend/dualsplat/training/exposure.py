"""Each photo's exposure and white balance, so that they are not taken for something that moved."""

from collections.abc import Callable
from itertools import product

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor, nn

from dualsplat.engine import Frame
from dualsplat.engine.losses import expose
from dualsplat.training import seeds
from dualsplat.training.views import View
from dualsplat_shared.arrays import Floats
from dualsplat_shared.capture import Capture

SAMPLES_A_SIDE = 40
DARK, CLIPPED = 0.04, 0.98  # outside these, a pixel says little about gain
MAX_GAIN = 3.0
REACHES = (0.5, 1, 2, 4)  # how far a gain may carry, in scene extents or radians
NOISES = (0.03, 0.1, 0.3, 1, 3, 10, 100)  # the variance of flicker, over that of the smooth part
MISFIT = 0.2  # of the smooth part: so much of the rest is the regression's own error, and no flicker
LANDMARKS = 300  # cameras, at most, that span the smooth part

# Given the step, the view, its render and the pixels in training: the gain and offset [2, 3] from render to photo.
Exposure = Callable[[int, View, Frame, Tensor], Tensor]


def neutral(device: torch.device) -> Tensor:
    return with_gain(torch.zeros(3, device=device))


def with_gain(logarithm: Tensor) -> Tensor:
    return torch.stack([logarithm.exp(), torch.zeros_like(logarithm)], dim=-2)


def log_gain(colour: Tensor, view: View, keep: Tensor) -> Tensor:
    """[3]: the median of log(photo / render), which passers-by and unfitted detail hardly move."""
    every = slice(None, None, max(1, max(view.size) // SAMPLES_A_SIDE))
    render, photo = colour[:, every, every], view.photo[:, every, every] / 255
    usable = keep[every, every] & (render > DARK) & (photo > DARK) & (photo < CLIPPED)
    ratios = (photo / render).clamp(1 / MAX_GAIN, MAX_GAIN).where(usable, torch.nan)
    return ratios.flatten(1).nanmedian(1).values.log().nan_to_num()


def matched(frame: Frame, view: View, keep: Tensor) -> Tensor:
    """[3, H, W]: a render's colours, brought to the exposure that the photo has in `keep`."""
    return expose(frame.colour, with_gain(log_gain(frame.colour, view, keep))).clamp(0, 1)


class FittedExposure(nn.Module):
    """Gains fitted afresh at each step. Their geometric mean is held at 1, so the splat keeps the average look."""

    def __init__(self, photos: int, device: torch.device) -> None:
        super().__init__()
        self._logs = nn.Buffer(torch.zeros(photos, 3, device=device))

    def forward(self, step: int, view: View, frame: Frame, keep: Tensor) -> Tensor:
        self._logs[view.index] = log_gain(frame.colour, view, keep)
        return with_gain(self._logs[view.index] - self._logs.mean(0))


class KnownExposure:
    """Gains that were measured beforehand, as logarithms [photos, 3].

    A camera's automatic exposure follows where it points, as an eye's does. That part is left for the splat to
    show, so that it looks from each place as the photos from there do. The rest is compensated.
    """

    def __init__(self, logs: Tensor, capture: Capture) -> None:
        logs = logs - logs.mean(0)
        smooth = _due_to_viewpoint(logs, capture)
        rest, error = logs - smooth, MISFIT * smooth
        flicker = (1 - error.square().mean() / rest.square().mean().clamp_min(1e-12)).clamp_min(0)  # a share of `rest`
        self._transforms = with_gain(flicker * rest)

    def __call__(self, step: int, view: View, frame: Frame, keep: Tensor) -> Tensor:
        return self._transforms[view.index]


def _due_to_viewpoint(logs: Tensor, capture: Capture) -> Tensor:
    """The part of the gains that changes smoothly with the camera's place and direction."""
    extent = seeds.extent(capture)
    poses = np.array([[*camera.centre / extent, *camera.camera_from_world[2, :3]] for camera in capture.cameras])
    distances = cdist(poses, poses[:: 1 + len(poses) // LANDMARKS], "sqeuclidean")
    bases = [np.linalg.svd(np.exp(-distances / reach**2), full_matrices=False)[:2] for reach in REACHES]
    values = logs.cpu().double().numpy()
    brightness = values.mean(1)  # apart from the tint, which may be steady while it flickers
    smooth = [_smoothed(part, bases) for part in (brightness, *(values.T - brightness))]
    return logs.new_tensor(np.transpose(smooth[1:]) + smooth[0][:, None])


def _smoothed(values: Floats, bases: list[tuple[Floats, Floats]]) -> Floats:
    """Gaussian process regression, with the kernel and the noise under which the values are likeliest."""
    count, fits = len(values), []
    for (basis, strengths), noise in product(bases, NOISES):
        along = values @ basis
        misfit = (along**2 / (strengths + noise)).sum() + np.square(values - basis @ along).sum() / noise
        spread = np.log(strengths + noise).sum() + (count - len(strengths)) * np.log(noise)
        fits.append((count * np.log(misfit + 1e-12) + spread, basis @ (along * strengths / (strengths + noise))))
    best: Floats = min(fits, key=lambda fit: fit[0])[1]
    return best

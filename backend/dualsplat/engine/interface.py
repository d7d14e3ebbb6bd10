"""The two calls that every engine answers, and the conventions that they share with gsplat 1.5.3."""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from dualsplat.engine.state import COLUMNS, Columns, State
from dualsplat_shared.capture import Camera

NEAR_PLANE = 0.01
BLUR = 0.3  # px², added to every 2D covariance
LINEAR_BLUR = 0.001  # px², in its place for a linear state: too little to see, but a flat splat stays invertible
FRUSTUM_MARGIN = 0.15  # of the image: beyond it, a splat is stretched no further by perspective
MIN_ALPHA, MAX_ALPHA = 1 / 255, 0.999
OPAQUE = 1e-4  # a pixel stops before the splat that would leave it this little light

SSIM_SHARE = 0.2  # λ in Eq. 1
SSIM_RADIUS, SSIM_SIGMA, SSIM_C1, SSIM_C2 = 5, 1.5, 0.01**2, 0.03**2
_BELL = [math.exp(-0.5 * (offset / SSIM_SIGMA) ** 2) for offset in range(-SSIM_RADIUS, SSIM_RADIUS + 1)]
SSIM_WINDOW = tuple(height / sum(_BELL) for height in _BELL)

UNKNOWN_DEPTH = -1.0

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-15


def dilation(linear: bool) -> float:
    return LINEAR_BLUR if linear else BLUR


@dataclass(frozen=True)
class Frame:
    colour: Tensor  # [3, H, W]: sRGB, and not clamped
    inverse_depth: Tensor  # [H, W]


@dataclass(frozen=True)
class Target:
    """What a render should look like. Pixels outside `keep` have no effect at all."""

    photo: Tensor  # [3, H, W] uint8
    keep: Tensor  # [H, W] bool
    exposure: Tensor  # [2, 3]: the gain and offset that take the render's colours to this photo's
    inverse_depth: Tensor | None = None  # [H, W], with `UNKNOWN_DEPTH` where it should have no effect
    depth_weight: float = 0.0


@dataclass(frozen=True)
class Rates:
    """Adam's learning rates, named as `Columns` are."""

    means: float
    log_scales: float
    quaternions: float
    logit_opacities: float
    colours: float
    bands: float

    def correct_bias(self, step: int) -> list[float]:
        """Return the rates in field order, with Adam's bias correction for `step`, which counts from 1."""
        correction = math.sqrt(1 - BETA2**step) / (1 - BETA1**step)
        return [rate * correction for rate in vars(self).values()]

    def for_step(self, step: int) -> Tensor:
        """[COLUMNS], with Adam's bias correction for that step, counted from 1."""
        row = torch.zeros(COLUMNS)
        for columns, rate in zip(vars(Columns.of(row)).values(), self.correct_bias(step), strict=True):
            columns.fill_(rate)
        return row


def check_update(state: State, target: Target, count: int, size: tuple[int, ...]) -> None:
    """Kernels check no bounds, so an update must fit the count of splats and the image size of the last render."""
    planes = [target.keep] if target.inverse_depth is None else [target.keep, target.inverse_depth]
    if len(state) != count or target.photo.shape != (3, *size) or any(plane.shape != size for plane in planes):
        raise ValueError("The target and the state must be those of the last render.")


class Engine(Protocol):
    name: str
    device: torch.device

    def render(self, state: State, camera: Camera, backdrop: float = 0.0) -> Frame:
        """Draw the splats as the undistorted camera sees them, over that grey."""

    def update(self, state: State, target: Target, rates: Rates) -> Tensor:
        """Take the last render through Eq. 2, its gradients and Adam. Returns the photometric loss.

        Only splats that received a gradient move. The view direction of SH passes no gradient to a position.
        """

"""An engine made from any differentiable rasterizer: loss, statistics and Adam in torch, with no host sync."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from dualsplat.engine.interface import BETA1, BETA2, EPSILON, UNKNOWN_DEPTH, Frame, Rates, Target
from dualsplat.engine.losses import expose, photometric_error
from dualsplat.engine.maths import srgb
from dualsplat.engine.state import GROUP, Columns, State
from dualsplat_shared.capture import Camera


class Raster(NamedTuple):
    image: Tensor  # [4, H, W]: colour and inverse depth
    alpha: Tensor  # [H, W]
    pixels: Tensor  # [..., N, 2]: screen positions, which the image's gradient passes through
    in_frame: Tensor  # [N] bool


Rasterizer = Callable[[Columns, int, Camera, bool], Raster]  # splats, SH degree, camera, `State.linear`


class AutogradEngine:
    def __init__(self, name: str, device: torch.device, rasterize: Rasterizer) -> None:
        self.name, self.device, self._rasterize = name, device, rasterize

    def render(self, state: State, camera: Camera, backdrop: float = 0.0) -> Frame:
        # One leaf for each view: through slices of a single leaf, each would fill a whole table with zeros.
        self._leaves = Columns(*(view.detach().requires_grad_() for view in vars(state.columns).values()))
        with torch.enable_grad():
            raster = self._rasterize(self._leaves, state.degree, camera, state.linear)
            colour = raster.image[:3] + backdrop * (1 - raster.alpha)
            image = torch.cat([srgb.to_srgb(colour) if state.linear else colour, raster.image[3:]])
        self._raster, image = raster._replace(image=image), image.detach()
        return Frame(image[:3], image[3])

    def update(self, state: State, target: Target, rates: Rates) -> Tensor:
        image, _, pixels, in_frame = self._raster
        colour, photo = expose(image[:3], target.exposure), target.photo.to(image.dtype) / 255
        loss = total = photometric_error(colour * target.keep, photo * target.keep).mean()
        if target.inverse_depth is not None:
            known = target.keep & (target.inverse_depth != UNKNOWN_DEPTH)
            total = loss + target.depth_weight * ((image[3] - target.inverse_depth).abs() * known).mean()
        *gradients, on_screen = torch.autograd.grad(
            total, [*vars(self._leaves).values(), pixels], materialize_grads=True
        )

        gradient = torch.zeros_like(state.table)
        for view, values in zip(vars(Columns.of(gradient)).values(), gradients, strict=True):
            view.copy_(values)
        across, down = on_screen.reshape(-1, 2).unbind(1)
        state.pull += torch.hypot(across * (image.shape[2] / 2), down * (image.shape[1] / 2)).nan_to_num(0, 0)
        state.sightings += in_frame
        state.steps += 1
        _adam(state, gradient, rates.for_step(state.steps).to(self.device, non_blocking=True))
        return loss.detach()


def _adam(state: State, gradient: Tensor, rates: Tensor) -> None:
    size = gradient[:, :GROUP].square().sum(1, keepdim=True)
    moves = ((size > 0) & size.isfinite()).to(gradient.dtype)
    used = slice(None) if state.degree else slice(GROUP)
    gradient, momentum, variance = (
        gradient[:, used].nan_to_num_(0, 0, 0),
        state.momentum[:, used],
        state.variance[:, used],
    )
    momentum.lerp_(gradient.mul_(moves), moves * (1 - BETA1))
    variance.lerp_(gradient.square_(), moves * (1 - BETA2))
    step = torch.div(momentum, variance.sqrt().add_(EPSILON), out=gradient).mul_(moves)
    state.table[:, used].addcmul_(step, rates[used], value=-1)

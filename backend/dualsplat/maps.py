"""Small operations on per-pixel maps [H, W] and stacks of them [..., H, W]."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad


def resize(values: Tensor, size: Sequence[int]) -> Tensor:
    """Bilinear, and averaged where it shrinks. Flags come back as shares."""
    stack = values.reshape(1, -1, *values.shape[-2:]).float()
    if stack.shape[2:] != tuple(size):
        stack = interpolate(stack, tuple(size), mode="bilinear", antialias=size[0] < stack.shape[2])
    return stack.reshape(*values.shape[:-2], *size)


def resize_mask(mask: Tensor, size: Sequence[int]) -> Tensor:
    return mask if mask.shape[-2:] == tuple(size) else resize(mask, size) > 0.5


def dilate(mask: Tensor, radius: int) -> Tensor:
    """Grow a mask by a square of that radius in pixels."""
    for axis, border in ((-1, (radius, radius)), (-2, (0, 0, radius, radius))):
        padded, mask = pad(mask, border), mask.clone()
        for start in range(2 * radius + 1):
            mask |= padded.narrow(axis, start, mask.shape[axis])
    return mask


def normalise(values: Tensor) -> Tensor:
    """Min-max, to the range from 0 to 1."""
    low, high = values.aminmax()
    return (values - low) / (high - low).clamp_min(1e-8)


def erode(mask: Tensor, radius: int) -> Tensor:
    return ~dilate(~mask, radius)


def blur(values: Tensor, sigma: float) -> Tensor:
    """Gaussian, with `sigma` in pixels."""
    radius = round(2.5 * sigma)
    bell = (-0.5 * (torch.arange(-radius, radius + 1) / sigma) ** 2).softmax(0).tolist()
    padded = pad(values.reshape(1, -1, *values.shape[-2:]), (radius,) * 4, mode="replicate")
    for axis in (-1, -2):
        source, padded = padded, padded.narrow(axis, 0, values.shape[axis]) * bell[0]
        for start, weight in enumerate(bell[1:], 1):
            padded.add_(source.narrow(axis, start, values.shape[axis]), alpha=weight)
    return padded.reshape(values.shape)

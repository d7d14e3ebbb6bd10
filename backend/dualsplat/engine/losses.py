"""Photometric errors in plain torch. Images are [3, H, W], from 0 to 1."""

from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import conv2d

from dualsplat.engine.interface import SSIM_C1, SSIM_C2, SSIM_RADIUS, SSIM_SHARE, SSIM_WINDOW


@cache
def _window(device: torch.device, dtype: torch.dtype) -> Tensor:
    return torch.tensor(SSIM_WINDOW, device=device, dtype=dtype).repeat(12, 1, 1, 1)


def ssim(image: Tensor, photo: Tensor) -> Tensor:
    """[3, H, W], with zeros beyond the border as in 3DGS."""
    window = _window(image.device, image.dtype)
    terms = torch.cat([image, photo, image * image + photo * photo, image * photo])[None]
    terms = conv2d(terms, window, padding=(0, SSIM_RADIUS), groups=len(window))
    x, y, squares, cross = conv2d(terms, window.mT, padding=(SSIM_RADIUS, 0), groups=len(window))[0].chunk(4)
    xy, both = x * y, x * x + y * y
    return (2 * xy + SSIM_C1) * (2 * (cross - xy) + SSIM_C2) / ((both + SSIM_C1) * (squares - both + SSIM_C2))


def photometric_error(image: Tensor, photo: Tensor) -> Tensor:
    """Eq. 1 for each pixel: [H, W]."""
    return ((1 - SSIM_SHARE) * (image - photo).abs() + SSIM_SHARE * (1 - ssim(image, photo))).mean(0)


def expose(colour: Tensor, exposure: Tensor) -> Tensor:
    """Apply a photo's gain and offset [2, 3]."""
    return torch.addcmul(exposure[1, :, None, None], colour, exposure[0, :, None, None])

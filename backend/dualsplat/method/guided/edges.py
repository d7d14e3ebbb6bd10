"""What a render of the place adds to an outline: its exact edge, and the shadows that go with it."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from dualsplat.maps import blur, dilate, erode


@dataclass(frozen=True)
class Edges:
    """Lengths are in pixels of the mask."""

    reach: int = 8  # how far a mask may grow into pixels that differ: SAM2 misses hands and spokes
    differs: float = 0.9  # of the tolerance
    trim: int = 6  # how far it may shrink out of pixels that agree
    agrees: float = 0.4  # of the tolerance
    shadow: tuple[float, float] = (0.15, 0.7)  # the least and the most of the brightness that a shadow takes
    shadow_tint: float = 0.25  # the most by which the logarithms of its three colours' gains differ
    shadow_margin: float = 0.06  # it takes at least the tolerance less this, so a poor fit has few shadows
    shadow_core: int = 10  # pixels, well inside one that comes in from outside the frame

    def sharpen(self, mask: Tensor, photo: Tensor, render: Tensor, suspect: Tensor, tolerance: float) -> Tensor:
        """`suspect` [H, W] is where the mask may grow."""
        difference = photo - render
        error = (difference.abs() + 2 * (difference - difference.mean(0)).abs()).mean(0) / tolerance
        mask = erode(dilate(mask, 2), 2)
        mask = erode(mask, self.trim) | (mask & (error > self.agrees))
        free = suspect & (error > self.differs)
        for _ in range(self.reach):
            mask = mask | (dilate(mask, 1) & free)
        return erode(dilate(mask, 1), 1)

    def shadows(self, mask: Tensor, photo: Tensor, render: Tensor, tolerance: float) -> Tensor:
        """Patches that are darker than the place but of its colour, and that touch a passer-by or the frame."""
        lit, loss, (least, most) = blur(render.mean(0), 1), blur((render - photo).mean(0) * ~mask, 1), self.shadow
        gains = (blur(photo + 0.03, 1) / blur(render + 0.03, 1)).log()
        dark = (loss > least * lit) & (loss < most * lit) & (loss > tolerance - self.shadow_margin)
        dark &= gains.amax(0) - gains.amin(0) < self.shadow_tint
        dark = dilate(erode(dark | mask, 1), 1) & ~mask
        labels, count = ndimage.label(dark.cpu().numpy())
        chosen = np.zeros(count + 1, np.bool_)
        chosen[np.concatenate([labels[-1], labels[:, 0], labels[:, -1]])] = True
        chosen &= np.bincount(labels[erode(dark, 2).cpu().numpy()], minlength=count + 1) > self.shadow_core
        chosen[labels[dilate(mask, self.reach).cpu().numpy()]] = True
        return dark & torch.from_numpy(chosen[labels]).to(mask.device)

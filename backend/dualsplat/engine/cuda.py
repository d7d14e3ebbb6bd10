"""The gsplat engine. Only the five calls into gsplat need a GPU."""

import math

import numpy as np
import torch
from gsplat.cuda import _wrapper as kernels

from dualsplat.engine.autograd import AutogradEngine, Raster
from dualsplat.engine.interface import NEAR_PLANE, dilation
from dualsplat.engine.maths import srgb
from dualsplat.engine.state import Columns
from dualsplat_shared.capture import Camera

TILE = 16  # pixels


def gsplat_engine(device: torch.device) -> AutogradEngine:
    return AutogradEngine("gsplat", device, rasterize)


def rasterize(splats: Columns, degree: int, camera: Camera, linear: bool) -> Raster:
    """`gsplat.rasterization` has no inverse depth and inverts a matrix on each call, so its steps are taken here."""
    inner = camera.intrinsics
    lens = inner.matrix.ravel()
    numbers = torch.from_numpy(
        np.concatenate([camera.camera_from_world.ravel(), lens, camera.centre], dtype=np.float32)
    )
    pose, calibration, centre = numbers.to(splats.means.device, non_blocking=True).split([16, 9, 3])

    opacities = splats.logit_opacities.sigmoid()
    radii, pixels, depths, conics, _ = kernels.fully_fused_projection(
        means=splats.means,
        covars=None,
        quats=splats.quaternions,
        scales=splats.log_scales.exp(),
        viewmats=pose.view(1, 4, 4),
        Ks=calibration.view(1, 3, 3),
        width=inner.width,
        height=inner.height,
        eps2d=dilation(linear),
        near_plane=NEAR_PLANE,
        opacities=opacities.detach(),
    )
    in_frame = (radii[0] > 0).all(1)

    # gsplat leaves the outputs of culled splats uninitialised, and a NaN among them would reach the gradients.
    coefficients = torch.cat([splats.colours[:, None], splats.bands.mT[:, : (degree + 1) ** 2 - 1]], dim=1)
    colours = kernels.spherical_harmonics(degree, splats.means.detach() - centre, coefficients, in_frame)
    colours = (colours.where(in_frame[:, None], 0) + 0.5).clamp_min(0)
    colours = srgb.to_linear(colours) if linear else colours
    values = torch.cat([colours, 1 / depths[0].where(in_frame, 1)[:, None]], dim=1)

    across, down = math.ceil(inner.width / TILE), math.ceil(inner.height / TILE)
    _, keys, members = kernels.isect_tiles(pixels, radii, depths, TILE, across, down)
    starts = kernels.isect_offset_encode(keys, 1, across, down)
    image, alpha = kernels.rasterize_to_pixels(
        pixels, conics, values[None], opacities[None], inner.width, inner.height, TILE, starts, members
    )
    return Raster(image[0].permute(2, 0, 1), alpha[0, :, :, 0], pixels, in_frame)

"""The slow twin that engines are checked against: every splat at every pixel, in plain torch."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from dualsplat.engine.autograd import AutogradEngine, Raster
from dualsplat.engine.interface import FRUSTUM_MARGIN, MAX_ALPHA, MIN_ALPHA, NEAR_PLANE, OPAQUE, dilation
from dualsplat.engine.maths import srgb
from dualsplat.engine.state import Columns
from dualsplat_shared.capture import Camera
from dualsplat_shared.splats import harmonics


def reference_engine(device: torch.device) -> AutogradEngine:
    return AutogradEngine("reference", device, rasterize)


def rasterize(splats: Columns, degree: int, camera: Camera, linear: bool) -> Raster:
    pixels, depths, covariances = project(splats, camera, dilation(linear))
    width, height, opacities = camera.intrinsics.width, camera.intrinsics.height, splats.logit_opacities.sigmoid()
    reach = (2 * (opacities / MIN_ALPHA).log()[:, None] * covariances.diagonal(dim1=1, dim2=2)).sqrt()
    overlaps = (pixels + reach > 0) & (pixels - reach < pixels.new_tensor([width, height]))
    in_frame = (depths > NEAR_PLANE) & overlaps.all(1)
    colours = shade(splats, degree, camera)
    inverse = 1 / depths.clamp_min(NEAR_PLANE)[:, None]
    values = torch.cat([srgb.to_linear(colours) if linear else colours, inverse, torch.ones_like(inverse)], dim=1)
    image = blend(pixels, depths, torch.linalg.inv(covariances), opacities * in_frame, values, width, height)
    return Raster(image[:4], image[4], pixels, in_frame)


def project(splats: Columns, camera: Camera, blur: float) -> tuple[Tensor, Tensor, Tensor]:
    """Pixels [N, 2], depths [N] and 2D covariances [N, 2, 2]."""
    inner, tensor = camera.intrinsics, splats.means.new_tensor
    focal, centre, size = tensor([[inner.fx, inner.fy], [inner.cx, inner.cy], [inner.width, inner.height]])
    rotation, translation = tensor(camera.camera_from_world[:3, :3]), tensor(camera.camera_from_world[:3, 3])
    local = splats.means @ rotation.T + translation
    depth = local[:, 2:].clamp_min(NEAR_PLANE)
    plane, margin = local[:, :2] / depth, FRUSTUM_MARGIN * size
    limited = plane.clamp((-margin - centre) / focal, (size + margin - centre) / focal)
    jacobian = (rotation[:2] - limited[:, :, None] * rotation[2]) * (focal / depth)[:, :, None]
    flat = jacobian @ splats.axes()
    return plane * focal + centre, local[:, 2], flat @ flat.mT + tensor([[blur, 0], [0, blur]])


def shade(splats: Columns, degree: int, camera: Camera) -> Tensor:
    """[N, 3]."""
    direction = normalize(splats.means.detach() - splats.means.new_tensor(camera.centre))
    count = (degree + 1) ** 2 - 1
    basis = torch.stack(harmonics.bands(*direction.unbind(1)), dim=1)[:, None, :count]
    return (harmonics.CONSTANT * splats.colours + (splats.bands[:, :, :count] * basis).sum(2) + 0.5).clamp_min(0)


def blend(
    pixels: Tensor,  # [N, 2]
    depths: Tensor,  # [N]
    conics: Tensor,  # [N, 2, 2]
    opacities: Tensor,  # [N]
    values: Tensor,  # [N, C]
    width: int,
    height: int,
) -> Tensor:  # [C, H, W]
    order = depths.argsort(stable=True)
    rows, columns = (torch.arange(count, device=pixels.device) + 0.5 for count in (height, width))
    offsets = torch.cartesian_prod(rows, columns).flip(1) - pixels[order, None]
    falloff = torch.exp(-0.5 * ((offsets @ conics[order]) * offsets).sum(2))
    alpha = (opacities[order, None] * falloff).clamp_max(MAX_ALPHA)
    alpha = alpha * (alpha >= MIN_ALPHA)
    left = (1 - alpha).cumprod(0)
    weights = alpha * left / (1 - alpha) * (left > OPAQUE)
    return (values[order].T @ weights).view(-1, height, width)

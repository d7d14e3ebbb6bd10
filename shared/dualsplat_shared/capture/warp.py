"""Images between the two pixel spaces: the source lens of users' files, and the undistorted view.

Both have the same size, focal lengths and centre. Images are [H, W] or [H, W, C], of any numeric type.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dualsplat_shared.arrays import Bools, Floats
from dualsplat_shared.capture.camera import Intrinsics

MAP_SIDE = 512  # a lens is smooth, so its inverse is solved at this size at most and interpolated


def undistort(image: NDArray[Any], camera: Intrinsics) -> NDArray[Any]:
    return sample(image, *_source_pixels(camera)) if camera.distorted else image


def distort(image: NDArray[Any], camera: Intrinsics) -> NDArray[Any]:
    """Source pixels that the undistorted view crops away take the value at its edge."""
    return sample(image, *_pinhole_pixels(camera)) if camera.distorted else image


@lru_cache(maxsize=4)
def covered(camera: Intrinsics) -> Bools:
    """[H, W]: the pixels of the undistorted view that the photo has."""
    if not camera.distorted:
        return np.ones((camera.height, camera.width), np.bool_)
    x, y = _rays(camera)
    # Far from the axis a polynomial lens folds back and would show the photo a second time.
    unfolded = np.hypot(*camera.lens.distort(x * 1.001, y * 1.001)) >= np.hypot(*camera.lens.distort(x, y))
    u, v = _source_pixels(camera)
    inside: Bools = unfolded & (u >= 0) & (u <= camera.width) & (v >= 0) & (v <= camera.height)
    return inside


def sample(image: NDArray[Any], x: Floats, y: Floats) -> NDArray[Any]:
    """Bilinear look-up at pixel positions, clamped to the edges."""
    height, width = image.shape[:2]
    x, y = np.clip(x - 0.5, 0, width - 1), np.clip(y - 0.5, 0, height - 1)
    left, top = np.floor(x), np.floor(y)
    across, down = (x - left).astype(np.float32), (y - top).astype(np.float32)
    corner = top.astype(np.intp) * width + left.astype(np.intp)

    def look_up(plane: NDArray[Any]) -> NDArray[Any]:
        """A neighbour beyond the edge has no weight, so any pixel may stand in for it."""
        a, b, c, d = (plane.take(corner + step, mode="clip") for step in (0, 1, width, width + 1))
        mixed: NDArray[Any] = (a * (1 - across) + b * across) * (1 - down) + (c * (1 - across) + d * across) * down
        return (mixed if image.dtype.kind == "f" else mixed.round()).astype(image.dtype)

    planes = image.reshape(height * width, -1).T.copy()  # numpy is slow along a short last axis
    return np.stack(list(map(look_up, planes)), axis=-1).reshape(x.shape + image.shape[2:])


def _centres(camera: Intrinsics) -> list[Floats]:
    return list(np.meshgrid(np.arange(camera.width) + 0.5, np.arange(camera.height) + 0.5))


def _rays(camera: Intrinsics) -> tuple[Floats, Floats]:
    u, v = _centres(camera)
    return (u - camera.cx) / camera.fx, (v - camera.cy) / camera.fy


def _pixels(camera: Intrinsics, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    return (x * camera.fx + camera.cx).astype(np.float32), (y * camera.fy + camera.cy).astype(np.float32)


@lru_cache(maxsize=4)
def _source_pixels(camera: Intrinsics) -> tuple[Floats, Floats]:
    return _pixels(camera, *camera.lens.distort(*_rays(camera)))


@lru_cache(maxsize=2)
def _pinhole_pixels(camera: Intrinsics) -> tuple[Floats, Floats]:
    small = camera.within(MAP_SIDE)
    coarse = np.array(_rays(small))
    shift_x, shift_y = np.array(camera.lens.undistort(*coarse)) - coarse
    x, y = _rays(camera)
    at = _pixels(small, x, y)
    return _pixels(camera, x + sample(shift_x, *at), y + sample(shift_y, *at))

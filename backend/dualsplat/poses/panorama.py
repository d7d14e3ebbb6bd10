"""Cutting an equirectangular 360 photo into the six faces of a cube."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dualsplat_shared.arrays import Floats
from dualsplat_shared.capture import Intrinsics, warp
from dualsplat_shared.rotations import to_matrix

# face_from_panorama, as quaternions. The panorama's axes are those of the front face.
FACES = {
    name: to_matrix(np.array(turn, float))
    for name, turn in {
        "front": (1, 0, 0, 0),
        "right": (1, 0, -1, 0),
        "back": (0, 0, 1, 0),
        "left": (1, 0, 1, 0),
        "up": (1, -1, 0, 0),
        "down": (1, 1, 0, 0),
    }.items()
}
SEAM_STEPS = 3.0  # the step across the seam may be this many times the steps beside it,
SEAM_LEVELS = 2.0  # and this many grey levels more


def is_spherical(width: int, height: int, grey: Floats) -> bool:
    """Twice as wide as high, which some phones' video is too, and its left edge continues its right."""
    if width != 2 * height or grey.shape[1] < 4:
        return False
    before, seam, after = np.abs(np.diff(grey[:, [-2, -1, 0, 1]], axis=1)).mean(0)
    return bool(seam <= SEAM_STEPS * (before + after) / 2 + SEAM_LEVELS)


def face_camera(width: int) -> Intrinsics:
    """A view of 90 degrees with as many pixels across as that much of the panorama's equator."""
    side = max(1, width // 4)
    return Intrinsics(side, side, side / 2, side / 2, side / 2, side / 2)


def cut(image: NDArray[Any]) -> list[NDArray[Any]]:
    """[H, 2H] or [H, 2H, C] -> the faces, in the order of FACES."""
    wrapped = np.concatenate([image[:, -1:], image, image[:, :1]], axis=1)
    return [warp.sample(wrapped, x + 1, y) for x, y in _look_ups(image.shape[1])]


@lru_cache(maxsize=1)
def _look_ups(width: int) -> list[tuple[Floats, Floats]]:
    camera = face_camera(width)
    offsets = (np.arange(camera.width, dtype=np.float32) + 0.5 - camera.cx) / camera.fx
    rays = np.stack(np.broadcast_arrays(offsets[None, :], offsets[:, None], np.float32(1)), axis=-1)
    pixels_per_radian, look_ups = width / (2 * np.pi), []
    for rotation in FACES.values():
        x, y, z = np.moveaxis(rays @ rotation.astype(np.float32), -1, 0)
        longitude, below_horizon = np.arctan2(x, z), np.arctan2(y, np.hypot(x, z))
        look_ups.append((width / 2 + longitude * pixels_per_radian, width / 4 + below_horizon * pixels_per_radian))
    return look_ups

"""The records that kernels pass to each other, as named columns."""

import numpy as np

from dualsplat.engine.interface import dilation
from dualsplat_shared.arrays import Floats
from dualsplat_shared.capture import Camera

# A splat on the screen. At an offset (dx, dy) from its centre,
#     log2(alpha) = LOG_OPACITY + QXX dx² + QXY dx dy + QYY dy².
X, Y, QXX, QXY, QYY, LOG_OPACITY, RED, GREEN, BLUE, INVERSE_DEPTH = range(10)
SCREEN_COLUMNS = 10

# Its gradient: the moments over (dx, dy) of the loss's derivative by ln(alpha), and then the derivatives
# by RED, GREEN, BLUE and INVERSE_DEPTH in those same places.
SUM, SUM_X, SUM_Y, SUM_XX, SUM_XY, SUM_YY = range(6)

# A camera, which ends with how it draws: the dilation in px², and 1 for linear light.
POSE, CENTRE, CAMERA_COLUMNS = 0, 12, 23
FX, FY, CX, CY, WIDTH, HEIGHT, DILATION, LINEAR = range(15, CAMERA_COLUMNS)


def camera_record(camera: Camera, linear: bool) -> Floats:
    inner, pose = camera.intrinsics, camera.camera_from_world
    lens = inner.fx, inner.fy, inner.cx, inner.cy, inner.width, inner.height, dilation(linear), linear
    return np.concatenate([pose[:3, :3].ravel(), pose[:3, 3], camera.centre, lens], dtype=np.float32)

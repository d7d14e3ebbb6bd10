"""Real spherical harmonics to degree 3, with the signs that 3DGS uses."""

from typing import Any

import numpy as np

from dualsplat_shared.arrays import Floats

CONSTANT = 0.28209479177387814  # colour = CONSTANT * sh[0] + bands + 0.5
MAX_DEGREE = 3


def bands(x: Any, y: Any, z: Any) -> tuple[Any, ...]:
    """The 15 functions above the constant one, at a unit direction. Arrays, tensors and SIMD lanes share this."""
    xx, yy, zz = x * x, y * y, z * z
    return (
        -0.48860251 * y,
        0.48860251 * z,
        -0.48860251 * x,
        1.09254843 * x * y,
        -1.09254843 * y * z,
        0.31539157 * (2 * zz - xx - yy),
        -1.09254843 * x * z,
        0.54627422 * (xx - yy),
        -0.59004359 * y * (3 * xx - yy),
        2.89061144 * x * y * z,
        -0.45704580 * y * (4 * zz - xx - yy),
        0.37317633 * z * (2 * zz - 3 * xx - 3 * yy),
        -0.45704580 * x * (4 * zz - xx - yy),
        1.44530572 * z * (xx - yy),
        -0.59004359 * x * (xx - 3 * yy),
    )


def band_count(degree: int) -> int:
    """How many coefficients one colour has above the constant one."""
    return (degree + 1) ** 2 - 1


def joined(constant: Floats, higher: Floats) -> Floats:
    """[N, 3] and [N, 3, bands] -> [N, 3, 1 + bands]."""
    return np.concatenate([constant[:, :, None], higher], axis=2)


def to_colours(constant: Floats) -> Floats:
    return CONSTANT * constant + 0.5


def from_colours(colours: Floats) -> Floats:
    return (colours - 0.5) / CONSTANT

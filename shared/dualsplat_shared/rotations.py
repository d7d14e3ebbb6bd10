"""Rotations and directions. Quaternions are always in the order w, x, y, z."""

from typing import Any

import numpy as np

from dualsplat_shared.arrays import Floats


def rotation_rows(w: Any, x: Any, y: Any, z: Any) -> tuple[tuple[Any, Any, Any], ...]:
    """The matrix of a unit quaternion. Plain arithmetic, so that arrays, tensors and SIMD lanes share it."""
    return (
        (1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)),
        (2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)),
        (2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)),
    )


def to_matrix(quaternion: Floats) -> Floats:
    """[4] of any length -> [3, 3]."""
    return np.array(rotation_rows(*quaternion / np.linalg.norm(quaternion)))


def to_matrices(quaternions: Floats) -> Floats:
    """[N, 4] of any length -> [3, 3, N]."""
    return np.array(rotation_rows(*normalised(quaternions).T))


def to_quaternion(matrix: Floats) -> Floats:
    """[3, 3] -> [4] with w >= 0. It is the top eigenvector of a symmetric form, so no angle is a special case."""
    quaternion: Floats = np.linalg.eigh(_form(matrix))[1][:, -1]
    return -quaternion if quaternion[0] < 0 else quaternion


def to_quaternions(matrices: Floats) -> Floats:
    """[3, 3, N] -> [N, 4]. Far quicker than `to_quaternion`, but only for exact rotations."""
    outer = _form(matrices) + np.eye(4)[:, :, None]  # 4 q qᵀ, so each row is a multiple of q
    longest = outer.diagonal().argmax(axis=1)
    return normalised(outer[longest, :, np.arange(len(longest))])


def normalised(quaternions: Floats) -> Floats:
    """[N, 4] of any length -> [N, 4] of length 1."""
    lengths = np.sqrt(np.einsum("ni,ni->n", quaternions, quaternions, dtype=np.float64))
    unit: Floats = (quaternions / lengths[:, None]).astype(quaternions.dtype)
    return unit


def turned(quaternions: Floats, turn: Floats) -> Floats:
    """Each rotation [N, 4], followed by `turn` [4]."""
    w, x, y, z = turn
    return quaternions @ np.array([[w, x, y, z], [-x, w, z, -y], [-y, -z, w, x], [-z, y, -x, w]], quaternions.dtype)


def spiral(count: int) -> Floats:
    """[3, count]: directions that are spread evenly over the sphere, from the top down."""
    steps = np.arange(count) + 0.5
    heights, angles = 1 - 2 * steps / count, steps * np.pi * (3 - 5**0.5)
    rings = np.sqrt(1 - heights**2)
    return np.array([rings * np.cos(angles), rings * np.sin(angles), heights])


def _form(matrix: Floats) -> Floats:
    """[3, 3, ...] -> [4, 4, ...]."""
    transposed, trace = matrix.swapaxes(0, 1), np.trace(matrix)
    twist = (matrix - transposed)[[2, 0, 1], [1, 2, 0]]
    form = np.empty((4, 4, *matrix.shape[2:]))
    form[0, 0], form[0, 1:], form[1:, 0] = trace, twist, twist
    form[1:, 1:] = matrix + transposed - np.multiply.outer(np.eye(3), trace)
    return form

"""An order of points in which neighbours in the list are neighbours in space."""

import numpy as np

from dualsplat_shared.arrays import Floats, Integers

BITS = 20  # for each axis: fine enough that a far outlier does not squash the scene into one cell
HALF = BITS // 2
SPREAD = sum((np.arange(2**HALF, dtype=np.int64) >> bit & 1) << 3 * bit for bit in range(HALF))  # abc -> 00a00b00c


def morton_order(points: Floats) -> Integers:
    """Finite points [N, 3] -> their indices [N], along a Z-order curve through their bounding cube."""
    axes = np.array(points.T, np.float64, order="C")
    axes -= axes.min(axis=1, keepdims=True)
    axes *= (2**BITS - 1) / (axes.max() or 1)
    codes = np.zeros(len(points), np.int64)
    for axis in axes:
        cells = axis.astype(np.int32)
        codes <<= 1
        codes |= np.take(SPREAD, cells >> HALF) << 3 * HALF | np.take(SPREAD, cells & 2**HALF - 1)
    return codes.argsort()

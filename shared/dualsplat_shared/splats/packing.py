"""Squeezing numbers into few bits, in the ways that the small formats share."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dualsplat_shared.arrays import Bytes, Floats, Integers
from dualsplat_shared.rotations import normalised

OTHERS = np.array([[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]])  # the components beside each one of a quaternion
PLACES = np.argsort(np.column_stack([OTHERS, range(4)]))  # of the components, among those three and the one
ROOT_TWO = 2**0.5


def to_bytes(values: Floats) -> Bytes:
    """The nearest of 0 to 255."""
    return np.rint(np.clip(values, 0, 255)).astype(np.uint8)


def to_shares(values: Floats, low: Floats, high: Floats) -> Floats:
    """Where each value lies between `low` (0) and `high` (1)."""
    return (values - low) / np.where(high > low, high - low, 1)


def to_words(fields: Integers | Floats, widths: Sequence[int]) -> NDArray[np.uint32]:
    """Whole numbers [N, F] -> [N], side by side in that many bits each, the first highest."""
    words = np.zeros(len(fields), np.uint32)
    for field, width in zip(fields.astype(np.uint32).T, widths, strict=True):
        words = words << np.uint32(width) | field
    return words


def from_words(words: Integers, widths: Sequence[int]) -> Integers:
    """[N] -> [N, F]."""
    shifts = sum(widths) - np.cumsum(widths)
    return np.stack([words >> int(shift) & 2**width - 1 for shift, width in zip(shifts, widths, strict=True)]).T


def to_smallest_three(quaternions: Floats) -> tuple[Integers, Floats]:
    """Which component is the largest [N], and with that one positive, the others [N, 3] stretched to fill ±1."""
    unit = normalised(quaternions)
    largest = np.abs(unit).argmax(axis=1)
    signs = np.sign(np.take_along_axis(unit, largest[:, None], axis=1))
    return largest, np.clip(np.take_along_axis(unit, OTHERS[largest], axis=1) * signs * ROOT_TWO, -1, 1)


def from_smallest_three(largest: Integers, others: Floats) -> Floats:
    """[N] and [N, 3] -> [N, 4]."""
    four = np.empty((4, len(others)), np.float32)
    four[:3] = others.T / ROOT_TWO
    four[3] = remainder(four[:3].T)
    return np.take(four, np.take(PLACES * len(others), largest, axis=0) + np.arange(len(others))[:, None])


def remainder(three: Floats) -> Floats:
    """[N, 3] -> [N]: the component that completes a unit quaternion."""
    fourth: Floats = np.sqrt(np.maximum(1 - np.einsum("ni,ni->n", three, three), 0))
    return fourth

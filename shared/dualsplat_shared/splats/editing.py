"""Merging splats, and making them fewer or simpler."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dualsplat_shared.arrays import Floats
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.splats.harmonics import MAX_DEGREE
from dualsplat_shared.splats.morton import morton_order
from dualsplat_shared.splats.splats import MAX_LOG_SCALE, Splats

AROUND = 8  # neighbours on either side, along a space-filling curve
RELATIVE = 0.75  # 0 ranks a splat against the whole scene, and 1 only against its neighbours
FAINT = 1 / 255  # the least opacity that is drawn


def with_degree(splats: Splats, degree: int) -> Splats:
    """With the higher bands cut off, or with bands of zeros added."""
    if degree not in range(MAX_DEGREE + 1):
        raise DualSplatError(f"The SH degree must be from 0 to {MAX_DEGREE}, not {degree}.")
    terms = (degree + 1) ** 2
    if degree <= splats.degree:
        return replace(splats, sh=splats.sh[:, :, :terms])
    return replace(splats, sh=np.pad(splats.sh, ((0, 0), (0, 0), (0, terms - splats.sh.shape[2]))))


def merged(parts: Sequence[Splats]) -> Splats:
    """All of them in order, at the highest SH degree among them."""
    if not parts:
        raise DualSplatError("There are no splats to merge.")
    degree = max(part.degree for part in parts)
    fields = zip(*(vars(with_degree(part, degree)).values() for part in parts), strict=True)
    return Splats(*(np.concatenate(arrays) for arrays in fields))


def reduced(splats: Splats, count: int) -> Splats:
    """The `count` most visible, in their old order."""
    if count < 1:
        raise DualSplatError(f"The number of splats to keep must be 1 or more, not {count}.")
    if count >= len(splats):
        return splats
    scores, finite = np.zeros(len(splats)), splats.finite()
    if finite.any():
        scores[finite] = visibility(with_degree(splats, 0)[finite])
    return splats[np.sort(np.argpartition(-scores, count)[:count])]


def visibility(splats: Splats) -> Floats:
    """[N], for finite splats: opacity times area, weighed against the same for the splats around.

    Without the neighbours, finely detailed parts would lose all their splats and leave holes.
    """
    x, y, z = np.exp(2 * np.clip(splats.log_scales.T, -MAX_LOG_SCALE, MAX_LOG_SCALE), dtype=np.float64, order="C")
    areas, opacities, order = np.sqrt(x * y + y * z + z * x), splats.opacities, morton_order(splats.means)
    logs = np.pad(np.log(np.maximum(opacities, FAINT) * areas)[order], AROUND, "edge")
    typical = np.empty(len(splats))
    typical[order] = np.convolve(logs, np.full(2 * AROUND + 1, 1 / (2 * AROUND + 1)), "valid")
    seen: Floats = opacities * areas * np.exp(-RELATIVE * typical)
    return seen

"""A set of Gaussians, held as trainers and the standard PLY hold it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from dualsplat_shared.arrays import Bools, Floats, Integers
from dualsplat_shared.generators import T
from dualsplat_shared.threads import on_threads

BLOCK = 8192  # splats worked on at a time, so that numpy's temporaries stay in the cache
MAX_LOGIT = 16.0  # stands for full opacity, and its negative for none: float32 tells neither apart from the real thing
MAX_LOG_SCALE = 20.0  # its negative stands for an axis of no length


@dataclass(frozen=True, eq=False)
class Splats:
    means: Floats  # [N, 3]
    log_scales: Floats  # [N, 3]
    quaternions: Floats  # [N, 4]: w, x, y, z, of any length
    logit_opacities: Floats  # [N]
    sh: Floats  # [N, 3, (degree + 1)²]: for each colour, the constant term and then the bands

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, which: Bools | Integers | slice) -> Self:
        return type(self)(*(values[which] for values in vars(self).values()))

    @property
    def degree(self) -> int:
        return math.isqrt(self.sh.shape[2]) - 1

    @property
    def opacities(self) -> Floats:
        """[N], from 0 to 1."""
        opacities: Floats = 1 / (1 + np.exp(-np.maximum(self.logit_opacities, -MAX_LOGIT)))
        return opacities

    def finite(self) -> Bools:
        """[N]: the splats that hold no NaN or infinity, and have a rotation."""
        usable: Bools = np.logical_or.reduce([component != 0 for component in self.quaternions.T])
        for rows in blocks(len(self)):
            for values in vars(self).values():
                if not (finite := np.isfinite(values[rows])).all():  # rare, and the test by rows is far slower
                    usable[rows] &= finite.reshape(len(finite), -1).all(axis=1)
        return usable


def to_logits(opacities: Floats) -> Floats:
    """The inverse of `Splats.opacities`, finite at 0 and 1 too."""
    opacities = np.clip(opacities, 0, 1)
    with np.errstate(divide="ignore"):
        logits: Floats = np.clip(np.log(opacities) - np.log1p(-opacities), -MAX_LOGIT, MAX_LOGIT)
    return logits


def blocks(count: int) -> Iterator[slice]:
    return (slice(start, min(start + BLOCK, count)) for start in range(0, count, BLOCK))


def by_block(count: int, work: Callable[[slice], T]) -> Iterator[T]:
    """What `work` gives for each block of rows, in order. It runs on several threads."""
    return on_threads(partial(work, rows) for rows in blocks(count))


def assembled(count: int, degree: int, part: Callable[[slice], Splats]) -> Splats:
    """Splats in contiguous float32 arrays, filled block by block with what `part` gives for those rows."""
    shapes = (3,), (3,), (4,), (), (3, (degree + 1) ** 2)
    arrays = [np.empty((count, *shape), np.float32) for shape in shapes]

    def fill(rows: slice) -> None:
        with np.errstate(all="ignore"):  # a broken splat comes out as NaN, which `finite` finds
            for array, values in zip(arrays, vars(part(rows)).values(), strict=True):
                array[rows] = values

    list(by_block(count, fill))
    return Splats(*arrays)

"""Which splats each tile draws, nearest first."""

from typing import NamedTuple

import numpy as np

from dualsplat.engine.cpu.jit import claim, inline, kernel, on_all_cores
from dualsplat.engine.cpu.layout import BOTTOM, LEFT, RIGHT, TILE_COLUMNS, TILE_ROWS, TOP
from dualsplat.engine.maths.records import INVERSE_DEPTH
from dualsplat_shared.arrays import Floats, Integers

SLICES = 16  # of the depth order, each binned as one job
INDEX_BITS = 32
INDEX_MASK = (1 << INDEX_BITS) - 1


class Bins(NamedTuple):
    starts: Integers  # [tiles + 1]: where each tile's entries start
    entries: Integers  # [pairs, 2]: a splat, and the number of this pair in the order of splats
    first_pairs: Integers  # [N + 1]: the number of each splat's first pair


def bin_splats(screen: Floats, boxes: Integers, across: int, down: int) -> Bins:
    keys, first_pairs = _depth_keys(screen.view(np.int32), boxes)
    keys.sort()
    counts = np.zeros((SLICES, down, across), np.int64)
    entries = np.empty((first_pairs[-1], 2), np.int32)
    on_all_cores(_distribute, keys, boxes, first_pairs, counts, entries, False)
    starts = _counts_to_cursors(counts.reshape(SLICES, -1))
    on_all_cores(_distribute, keys, boxes, first_pairs, counts, entries, True)
    return Bins(starts, entries, first_pairs)


@inline
def _tiles(boxes: Integers, splat: int) -> tuple[int, int, int, int]:
    left, right = boxes[splat, LEFT] // TILE_COLUMNS, (boxes[splat, RIGHT] + TILE_COLUMNS - 1) // TILE_COLUMNS
    top, bottom = boxes[splat, TOP] // TILE_ROWS, (boxes[splat, BOTTOM] + TILE_ROWS - 1) // TILE_ROWS
    return left, right, top, bottom


@kernel
def _depth_keys(screen_bits: Integers, boxes: Integers) -> tuple[Integers, Integers]:
    """Positive floats sort as their bits do, so depth and index share one integer, which numpy sorts with SIMD."""
    keys, first_pairs, count = np.empty(len(boxes), np.int64), np.zeros(len(boxes) + 1, np.int64), 0
    for splat in range(len(boxes)):
        left, right, top, bottom = _tiles(boxes, splat)
        first_pairs[splat + 1] = first_pairs[splat] + (right - left) * (bottom - top)
        keys[count] = -np.int64(screen_bits[splat, INVERSE_DEPTH]) << INDEX_BITS | splat
        count += right > left
    return keys[:count], first_pairs


@kernel
def _distribute(
    jobs: Integers,
    keys: Integers,
    boxes: Integers,
    first_pairs: Integers,
    cursors: Integers,
    entries: Integers,
    write: bool,
) -> None:
    """Advance a cursor for each pair. The first pass only counts; the second writes the entries."""
    for part in claim(jobs, SLICES):
        for position in range(len(keys) * part // SLICES, len(keys) * (part + 1) // SLICES):
            splat = keys[position] & INDEX_MASK
            left, right, top, bottom = _tiles(boxes, splat)
            pair = first_pairs[splat]
            for row in range(top, bottom):
                for column in range(left, right):
                    at = cursors[part, row, column]
                    if write:
                        entries[at, 0], entries[at, 1] = splat, pair
                    cursors[part, row, column], pair = at + 1, pair + 1


@kernel
def _counts_to_cursors(counts: Integers) -> Integers:
    starts, at = np.zeros(counts.shape[1] + 1, np.int64), 0
    for tile in range(counts.shape[1]):
        for part in range(SLICES):
            counts[part, tile], at = at, at + counts[part, tile]
        starts[tile + 1] = at
    return starts

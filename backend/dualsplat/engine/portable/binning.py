"""Tile binning: the list of splats that each tile blends, sorted by depth.

The host never reads the number of splat-tile intersections, so their list has a fixed capacity. When a view needs
more, the device merges tiles into larger cells until the list fits, and each tile iterates over its cell's list.
That is slower, and gives the same image.
"""

from dataclasses import dataclass
from typing import Any, Self

import quadrants as qd

from dualsplat.engine.maths.geometry import MIN_POWER
from dualsplat.engine.maths.records import LOG_OPACITY, QXX, QXY, QYY, X, Y
from dualsplat.engine.portable.language import (
    SATURATED,
    THREADS,
    IntArray,
    Ref,
    get_partition,
    inline,
    kernel_stage,
    scan_block,
)
from dualsplat.engine.portable.memory import Memory
from dualsplat.engine.portable.sorting import (
    DROPPED,
    GIVEN,
    KEPT,
    KEY,
    SPLAT,
    SortList,
    count_partitions,
    sort_items,
)

SMALL_TILE_LOG2, LARGE_TILE_LOG2 = 3, 4  # tiles of 8 and 16 pixels
MIN_LARGE_TILES = 2000  # an image with fewer would leave most of the GPU idle, so it gets small tiles
LEFT, RIGHT, TOP, BOTTOM = range(4)  # a splat's bounding box in pixels, inclusive
START, END = range(2)  # a tile's range of the intersection list

CAPACITY_PER_SPLAT = 8  # intersections
CAPACITY_PER_TILE = 512
MERGES = (0, 1, 2, 4, 16)  # log2 of a cell's side in tiles. The last gives a single cell, which always fits
LEVELS = len(MERGES)
KEY_BITS = 16  # limits the number of cells
POWER_TOLERANCE = 0.01  # in log2(alpha), so that rounding never culls an intersection that blending would draw


@dataclass(frozen=True)
class Bins:
    tile_log2: int
    intersections: SortList  # the key is the cell's index
    ranges: IntArray  # [tiles_y, tiles_x, 2]
    totals: IntArray  # [partitions, LEVELS]: intersection counts at each of MERGES
    offsets: IntArray  # [N]: the first intersection of each visible splat, in depth order
    merge: IntArray  # [1]: the selected value of MERGES

    @classmethod
    def allocate(cls, memory: Memory, splat_count: int, height: int, width: int) -> Self:
        is_large = (height >> LARGE_TILE_LOG2) * (width >> LARGE_TILE_LOG2) >= MIN_LARGE_TILES
        tile_log2 = LARGE_TILE_LOG2 if is_large else SMALL_TILE_LOG2
        tiles_y, tiles_x = -(-height >> tile_log2), -(-width >> tile_log2)
        tile_count = tiles_y * tiles_x
        capacity = min(CAPACITY_PER_SPLAT * splat_count + CAPACITY_PER_TILE * tile_count, splat_count * tile_count)
        return cls(
            tile_log2,
            SortList.allocate(memory, "intersections", capacity),
            memory.scratch("ranges", (tiles_y, tiles_x, 2), qd.i32),
            memory.scratch("totals", (count_partitions(splat_count), LEVELS), qd.i32),
            memory.scratch("offsets", (splat_count,), qd.i32),
            memory.scratch("merge", (1,), qd.i32),
        )


@kernel_stage
def bin_splats(screen: Ref, boxes: Ref, visible: SortList, bins: Bins) -> None:
    """Fill `bins.intersections` and `bins.ranges` from the `visible` splats, which are sorted by depth."""
    _assign_offsets(boxes, visible, bins)
    _write_intersections(screen, boxes, visible, bins)
    sort_items(bins.intersections, KEY_BITS)
    _find_ranges(bins)


@inline
def _get_cell_box(boxes: Ref, splat: int, cell_log2: int) -> Any:
    """Return the first column and row of the cells in a splat's bounding box, its column count and its cell count."""
    left, top = boxes[splat, LEFT] >> cell_log2, boxes[splat, TOP] >> cell_log2
    column_count = (boxes[splat, RIGHT] >> cell_log2) - left + 1
    return left, top, column_count, column_count * ((boxes[splat, BOTTOM] >> cell_log2) - top + 1)


@inline
def _count_cells(ranges: Ref, axis: Ref, merge: int) -> Any:
    return ((ranges.shape[axis] - 1) >> merge) + 1


@kernel_stage
def _assign_offsets(boxes: Ref, visible: SortList, bins: Bins) -> None:
    qd.loop_config(block_dim=THREADS, name="count_intersections")
    for index in range(bins.totals.shape[0] * THREADS):
        partition, thread = index // THREADS, index % THREADS
        start, end, batch_count = get_partition(visible.lengths[KEPT], partition, bins.totals.shape[0])
        counts = qd.Vector.zero(qd.i32, LEVELS)
        for batch in range(batch_count):
            item = start + batch * THREADS + thread
            if item < end:
                for level in qd.static(range(LEVELS)):
                    count = _get_cell_box(boxes, visible.items[item, SPLAT], bins.tile_log2 + MERGES[level])[3]
                    counts[level] = min(counts[level] + count, SATURATED)
        for level in qd.static(range(LEVELS)):
            total = scan_block(counts[level], thread)[1]
            if thread == 0:
                bins.totals[partition, level] = total

    qd.loop_config(block_dim=THREADS, name="assign_offsets")
    for index in range(bins.totals.shape[0] * THREADS):
        partition, thread = index // THREADS, index % THREADS
        merge = 0
        offset = 0
        length = SATURATED
        for level in qd.static(range(LEVELS)):
            cell_count = _count_cells(bins.ranges, 0, MERGES[level]) * _count_cells(bins.ranges, 1, MERGES[level])
            if length > bins.intersections.items.shape[0] and cell_count <= 1 << KEY_BITS:
                merge = MERGES[level]
                offset = 0
                length = 0
                for batch in range((bins.totals.shape[0] - thread + THREADS - 1) // THREADS):
                    other = batch * THREADS + thread
                    offset = min(offset + (bins.totals[other, level] if other < partition else 0), SATURATED)
                    length = min(length + bins.totals[other, level], SATURATED)
                offset = scan_block(offset, thread)[1]
                length = scan_block(length, thread)[1]
        if index == 0:
            bins.merge[0] = merge
            bins.intersections.lengths[GIVEN] = length
        start, end, batch_count = get_partition(visible.lengths[KEPT], partition, bins.totals.shape[0])
        for batch in range(batch_count):
            item = start + batch * THREADS + thread
            count = 0
            if item < end:
                count = _get_cell_box(boxes, visible.items[item, SPLAT], bins.tile_log2 + merge)[3]
            prefix, total = scan_block(count, thread)
            if item < end:
                bins.offsets[item] = offset + prefix
            offset += total


@inline
def _intersects_cell(screen: Ref, splat: int, column: int, row: int, cell_size: int) -> Any:
    """Test a splat's maximum alpha in a cell, which lies on the pixel column or row nearest to its center."""
    xx, xy, yy = screen[splat, QXX], screen[splat, QXY], screen[splat, QYY]
    low = qd.Vector([column * cell_size + 0.5 - screen[splat, X], row * cell_size + 0.5 - screen[splat, Y]])
    high = low + (cell_size - 1)
    nearest = qd.math.clamp(0.0, low, high)
    peak = qd.math.clamp(-0.5 * xy * qd.Vector([nearest.y / xx, nearest.x / yy]), low, high)
    column_power = (xx * nearest.x + xy * peak.y) * nearest.x + yy * peak.y * peak.y
    row_power = (xx * peak.x + xy * nearest.y) * peak.x + yy * nearest.y * nearest.y
    return screen[splat, LOG_OPACITY] + max(column_power, row_power) > MIN_POWER - POWER_TOLERANCE


@kernel_stage
def _write_intersections(screen: Ref, boxes: Ref, visible: SortList, bins: Bins) -> None:
    """One thread per intersection, so that a splat which fills the image does not stall its block."""
    qd.loop_config(name="write_intersections")
    for index in range(bins.intersections.lengths[GIVEN]):
        low, high = 0, visible.lengths[KEPT]
        while high - low > 1:
            middle = (low + high) >> 1
            if bins.offsets[middle] <= index:
                low = middle
            else:
                high = middle
        splat = visible.items[low, SPLAT]
        cell_log2 = bins.tile_log2 + bins.merge[0]
        left, top, column_count, _ = _get_cell_box(boxes, splat, cell_log2)
        cell = index - bins.offsets[low]
        column, row = left + cell % column_count, top + cell // column_count
        key = row * _count_cells(bins.ranges, 1, bins.merge[0]) + column
        is_hit = _intersects_cell(screen, splat, column, row, 1 << cell_log2)
        bins.intersections.items[index, KEY] = key if is_hit else DROPPED
        bins.intersections.items[index, SPLAT] = splat


@kernel_stage
def _find_ranges(bins: Bins) -> None:
    qd.loop_config(name="find_ranges")
    for row, column, bound in bins.ranges:
        merge = bins.merge[0]
        key = (row >> merge) * _count_cells(bins.ranges, 1, merge) + (column >> merge) + (1 if bound == END else 0)
        low, high = 0, bins.intersections.lengths[KEPT]
        while low < high:
            middle = (low + high) >> 1
            if bins.intersections.items[middle, KEY] < key:
                low = middle + 1
            else:
                high = middle
        bins.ranges[row, column, bound] = low

"""Alpha blending and its gradient, a tile at a time and a block of 4x4 pixels to a vector.

Each pair's gradient has a place of its own, so no thread waits for another and the result never depends on timing.
"""

import numpy as np

from dualsplat.engine.cpu.jit import claim, inline, kernel, lowest_bit
from dualsplat.engine.cpu.lanes import (
    LANES,
    Lanes,
    bits,
    exp2,
    full,
    load,
    magnitude,
    minimum,
    prefetch,
    store,
    totals,
    where,
)
from dualsplat.engine.cpu.layout import (
    BLOCK,
    BLOCK_LIMIT,
    BOTTOM,
    BOX,
    LEFT,
    RIGHT,
    TILE_BLOCKS,
    TILE_COLUMNS,
    TILE_HEIGHT,
    TILE_PIXELS,
    TILE_ROWS,
    TILE_WIDTH,
    TOP,
)
from dualsplat.engine.interface import MAX_ALPHA, OPAQUE
from dualsplat.engine.maths.geometry import MIN_POWER
from dualsplat.engine.maths.records import LOG_OPACITY, QXX, QXY, QYY, RED, X, Y
from dualsplat_shared.arrays import Bools, Floats, Integers

CHANNELS, DEPTH = 4, 3  # colour, and then inverse depth
AHEAD = 6  # entries, for prefetching

# A tile's pixels in the order of its blocks: each one's row and column, and its centre.
_ROWS, _COLUMNS = (
    grid.reshape(TILE_ROWS, BLOCK, TILE_COLUMNS, BLOCK).swapaxes(1, 2).ravel()
    for grid in np.indices((TILE_HEIGHT, TILE_WIDTH), np.uint32)
)
_PIXEL_X, _PIXEL_Y = (_COLUMNS + 0.5).astype(np.float32), (_ROWS + 0.5).astype(np.float32)
_BLOCK_X, _BLOCK_Y = _PIXEL_X.reshape(-1, LANES).mean(1), _PIXEL_Y.reshape(-1, LANES).mean(1)
_FIRST_COLUMN = sum(1 << row * TILE_COLUMNS for row in range(TILE_ROWS))

Shape = tuple[float, float, float]


@inline
def _corner(tile: int, width: int) -> tuple[int, int]:
    across = (width + TILE_WIDTH - 1) // TILE_WIDTH
    return tile % across * TILE_WIDTH, tile // across * TILE_HEIGHT


@inline
def _four(screen: Floats, splat: int, first: int) -> tuple[float, float, float, float]:
    return screen[splat, first], screen[splat, first + 1], screen[splat, first + 2], screen[splat, first + 3]


@inline
def _place(screen: Floats, splat: int, x0: int, y0: int) -> tuple[Lanes, Lanes, Shape]:
    """A splat's centre within the tile, and its shape."""
    shape = screen[splat, QXX], screen[splat, QXY], screen[splat, QYY]
    return full(screen[splat, X] - np.float32(x0)), full(screen[splat, Y] - np.float32(y0)), shape


@inline
def _power(shape: Shape, dx: Lanes, dy: Lanes, base: float) -> Lanes:
    return (shape[0] * dx + shape[1] * dy) * dx + (shape[2] * dy * dy + base)


@inline
def _cover(power: Lanes, left: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """A splat's alpha, its weight in the pixels, and the light left behind it: none in a finished pixel."""
    alpha = where(power > MIN_POWER, minimum(exp2(power), MAX_ALPHA), 0)
    weight = alpha * left
    after = left - weight
    return alpha, where(after > OPAQUE, weight, 0), where(after > OPAQUE, after, 0)


@inline
def _blocks_in_box(screen: Floats, splat: int, x0: int, y0: int) -> int:
    box = _four(screen, splat, BOX)
    left, right = max(int(box[LEFT]) - x0 // BLOCK, 0), min(int(box[RIGHT]) - x0 // BLOCK, TILE_COLUMNS)
    top, bottom = max(int(box[TOP]) - y0 // BLOCK, 0), min(int(box[BOTTOM]) - y0 // BLOCK, TILE_ROWS)
    return ((1 << right) - (1 << left)) * _FIRST_COLUMN & ((1 << bottom * TILE_COLUMNS) - (1 << top * TILE_COLUMNS))


@inline
def _blocks_near(x: Lanes, y: Lanes, shape: Shape, limit: float) -> int:
    """The blocks that the ellipse may touch. A box is a poor fit for a large or slanted splat."""
    blocks = 0
    for first in range(0, TILE_BLOCKS, LANES):
        blocks |= bits(_power(shape, load(_BLOCK_X, first) - x, load(_BLOCK_Y, first) - y, 0) > limit) << first
    return blocks


@kernel
def forward(
    jobs: Integers, screen: Floats, starts: Integers, entries: Integers, backdrop: float, image: Floats, hits: Integers
) -> None:
    """Fill `image` [4, H, W], and `hits` [pairs] with the blocks that each entry was blended into."""
    light, out = np.empty(TILE_PIXELS, np.float32), np.empty((CHANNELS, TILE_PIXELS), np.float32)
    _, height, width = image.shape
    for tile in claim(jobs, len(starts) - 1):
        (x0, y0), end = _corner(tile, width), starts[tile + 1]
        light[:], out[:], unfinished = 1, 0, (1 << TILE_BLOCKS) - 1
        for entry in range(starts[tile], end):
            if not unfinished:
                hits[entry:end] = 0
                break
            splat = entries[entry, 0]
            prefetch(screen, entries[min(entry + AHEAD, end - 1), 0] * LANES)
            x, y, shape = _place(screen, splat, x0, y0)
            blocks = _blocks_in_box(screen, splat, x0, y0) & unfinished
            blocks &= _blocks_near(x, y, shape, screen[splat, BLOCK_LIMIT])
            log_opacity, values, hit = screen[splat, LOG_OPACITY], _four(screen, splat, RED), 0
            while blocks:
                block, blocks = lowest_bit(blocks), blocks & (blocks - 1)
                at = block * LANES
                power = _power(shape, load(_PIXEL_X, at) - x, load(_PIXEL_Y, at) - y, log_opacity)
                left = load(light, at)
                _, weight, after = _cover(power, left)
                store(light, at, after)
                for channel in range(CHANNELS):
                    place = channel * TILE_PIXELS + at
                    store(out, place, load(out, place) + weight * values[channel])
                hit |= (bits(after < left) != 0) << block
                unfinished &= ~((bits(after > 0) == 0) << block)
            hits[entry] = hit
        for pixel in range(TILE_PIXELS):
            row, column = y0 + _ROWS[pixel], x0 + _COLUMNS[pixel]
            if row < height and column < width:
                for channel in range(DEPTH):
                    image[channel, row, column] = out[channel, pixel] + backdrop * light[pixel]
                image[DEPTH, row, column] = out[DEPTH, pixel]


@inline
def _load_tile(image: Floats, by_image: Floats, x0: int, y0: int, wanted: Floats, behind: Floats) -> int:
    """Copy a tile's gradients, and their products with its colours. Returns the blocks that have any gradient."""
    for pixel in range(TILE_PIXELS):
        row, column = y0 + _ROWS[pixel], x0 + _COLUMNS[pixel]
        inside, product = row < image.shape[1] and column < image.shape[2], np.float32(0)
        for channel in range(CHANNELS):
            wanted[channel, pixel] = by_image[channel, row, column] if inside else 0
            product += wanted[channel, pixel] * image[channel, row, column] if inside else np.float32(0)
        behind[pixel] = product
    blocks = 0
    for block in range(TILE_BLOCKS):
        for channel in range(CHANNELS):
            blocks |= (bits(magnitude(load(wanted, channel * TILE_PIXELS + block * LANES)) > 0) != 0) << block
    return blocks


@kernel
def backward(
    jobs: Integers,
    screen: Floats,
    starts: Integers,
    entries: Integers,
    image: Floats,
    hits: Integers,
    by_image: Floats,  # [4, H, W or more]: the loss's gradient
    pairs: Floats,  # [pairs, 16]: out
    written: Bools,  # [pairs]: out, and false to begin with
) -> None:
    """Front to back, as in `forward`. `behind` is what the splats still to come add to gradient · colour."""
    light, behind = np.empty(TILE_PIXELS, np.float32), np.empty(TILE_PIXELS, np.float32)
    wanted = np.empty((CHANNELS, TILE_PIXELS), np.float32)
    for tile in claim(jobs, len(starts) - 1):
        (x0, y0), end = _corner(tile, image.shape[2]), starts[tile + 1]
        light[:], trained = 1, _load_tile(image, by_image, x0, y0, wanted, behind)
        for entry in range(starts[tile], end):
            blocks = hits[entry] & trained
            if not blocks:
                continue
            splat, pair = entries[entry, 0], entries[entry, 1]
            prefetch(screen, entries[min(entry + AHEAD, end - 1), 0] * LANES)
            prefetch(pairs, pair * LANES)
            x, y, shape = _place(screen, splat, x0, y0)
            log_opacity, values = screen[splat, LOG_OPACITY], _four(screen, splat, RED)
            plain = sum_x = sum_y = sum_xx = sum_xy = sum_yy = red = green = blue = depth = full(0)
            while blocks:
                at, blocks = lowest_bit(blocks) * LANES, blocks & (blocks - 1)
                dx, dy = load(_PIXEL_X, at) - x, load(_PIXEL_Y, at) - y
                alpha, weight, after = _cover(_power(shape, dx, dy, log_opacity), load(light, at))
                store(light, at, after)
                r, g = load(wanted, at), load(wanted, TILE_PIXELS + at)
                b, d = load(wanted, 2 * TILE_PIXELS + at), load(wanted, 3 * TILE_PIXELS + at)
                red, green, blue, depth = red + weight * r, green + weight * g, blue + weight * b, depth + weight * d
                own = weight * (r * values[0] + g * values[1] + b * values[2] + d * values[3])
                rest = load(behind, at) - own
                store(behind, at, rest)
                by_log = where((after > 0) & (alpha < MAX_ALPHA), own - rest * alpha / (1 - alpha), 0)
                along_x, along_y = by_log * dx, by_log * dy
                plain, sum_x, sum_y = plain + by_log, sum_x + along_x, sum_y + along_y
                sum_xx, sum_xy, sum_yy = sum_xx + along_x * dx, sum_xy + along_x * dy, sum_yy + along_y * dy
            store(pairs, pair * LANES, totals((plain, sum_x, sum_y, sum_xx, sum_xy, sum_yy, red, green, blue, depth)))
            written[pair] = True

"""The two kernels that walk the splats: onto the screen, and from screen gradients through Adam."""

import numpy as np

from dualsplat.engine.cpu.jit import claim, inline, kernel, lowest_bit
from dualsplat.engine.cpu.lanes import (
    LANES,
    Lanes,
    bits,
    clamp,
    floor,
    full,
    gather,
    load,
    magnitude,
    prefetch,
    sqrt,
    store,
    total,
)
from dualsplat.engine.cpu.layout import BLOCK, BLOCK_LIMIT, BOTTOM, BOX, LEFT, RIGHT, TOP
from dualsplat.engine.interface import NEAR_PLANE
from dualsplat.engine.maths import geometry, srgb
from dualsplat.engine.maths.descent import adam
from dualsplat.engine.maths.geometry import FALLOFF, Projected, Vector, back_project, project
from dualsplat.engine.maths.records import HEIGHT, INVERSE_DEPTH, LINEAR, LOG_OPACITY, QXX, RED, WIDTH, X, Y
from dualsplat.engine.state import COLOUR, COLUMNS, GROUP
from dualsplat_shared.arrays import Bools, Floats, Integers
from dualsplat_shared.splats.harmonics import CONSTANT

JOB = 32 * LANES  # splats
SQUARE = (LANES, LANES)
BLOCK_RADIUS = (BLOCK - 1) / 2  # from a block's centre to its outer pixel centres


@inline
def _column(square: Floats, index: int) -> Lanes:
    """One column of 16 vectors. This turns a vector for each splat into a lane for each splat, and back."""
    return gather(square, index, LANES)


@inline
def _four_columns(square: Floats, first: int) -> tuple[Lanes, ...]:
    return _column(square, first), _column(square, first + 1), _column(square, first + 2), _column(square, first + 3)


@inline
def _record(square: Floats) -> tuple[Lanes, ...]:
    """The first 12 columns, which are all that the geometry reads."""
    return _four_columns(square, 0) + _four_columns(square, 4) + _four_columns(square, 8)


@inline
def _store_rows(square: Floats, first: int, rows: tuple[Lanes, ...], count: int) -> None:
    for k in range(count):
        store(square, (first + k) * LANES, rows[k])


@inline
def _store_basis(square: Floats, mean: Vector, camera: Floats, degree: int) -> None:
    _store_rows(square, 0, geometry.basis(mean, camera), (degree + 1) ** 2 - 1)


@inline
def _load_rows(table: Floats, first: int, rows: Floats) -> int:
    """Copy the geometry of up to 16 splats. Returns how many there are."""
    count = min(LANES, len(table) - first)
    for lane in range(count):
        prefetch(table, (first + lane + LANES) * COLUMNS)
        store(rows, lane * LANES, load(table, (first + lane) * COLUMNS))
    return count


@inline
def _span(centre: Lanes, reach: Lanes, size: float) -> tuple[Lanes, Lanes]:
    """The blocks, along one axis, from the first pixel centre within reach to just past the last."""
    first, end = clamp(floor(centre - reach + 0.5), 0, size), clamp(floor(centre + reach + 0.5), 0, size)
    return floor(first * (1 / BLOCK)), floor((end + (BLOCK - 1)) * (1 / BLOCK))


@inline
def _outline(p: Projected, camera: Floats, out: Floats) -> int:
    """Write one row of `out` for each screen column but the colours. Returns the lanes in the frame, as bits."""
    x, y, shape, log_opacity, sigmas, (reach_x, reach_y) = geometry.outline(p, camera)
    a, b, c = p.conic
    block_sigmas = sigmas + BLOCK_RADIUS * sqrt(a + c + 2 * magnitude(b))
    store(out, X * LANES, x)
    store(out, Y * LANES, y)
    _store_rows(out, QXX, shape, len(shape))
    store(out, LOG_OPACITY * LANES, log_opacity)
    store(out, INVERSE_DEPTH * LANES, p.inverse_depth)
    store(out, BLOCK_LIMIT * LANES, FALLOFF * block_sigmas * block_sigmas)
    (left, right), (top, bottom) = _span(x, reach_x, camera[WIDTH]), _span(y, reach_y, camera[HEIGHT])
    for edge, value in ((LEFT, left), (RIGHT, right), (TOP, top), (BOTTOM, bottom)):
        store(out, (BOX + edge) * LANES, value)
    on_screen = (x - reach_x < camera[WIDTH]) & (y - reach_y < camera[HEIGHT]) & (left < right) & (top < bottom)
    in_frame: int = bits(on_screen & (p.depth > NEAR_PLANE) & (a + c > 0))
    return in_frame


@kernel
def to_screen(jobs: Integers, table: Floats, degree: int, camera: Floats, screen: Floats, boxes: Integers) -> None:
    """Fill `screen` [N, 16] for the splats in the frame, and `boxes` [N, 4] for all."""
    rows, out, basis = np.zeros(SQUARE, np.float32), np.zeros(SQUARE, np.float32), np.zeros(SQUARE, np.float32)
    for job in claim(jobs, -(-len(table) // JOB)):
        start = job * JOB
        boxes[start : start + JOB] = 0
        for first in range(start, min(start + JOB, len(table)), LANES):
            count = _load_rows(table, first, rows)
            p = project(_record(rows), camera)
            lanes = _outline(p, camera, out) & ((1 << count) - 1)
            if degree and lanes:
                _store_basis(basis, p.mean, camera, degree)
            while lanes:
                lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
                splat, bands = first + lane, _column(basis, lane) if degree else full(0)
                store(screen, splat * LANES, _column(out, lane))
                for edge in range(4):
                    boxes[splat, edge] = out[BOX + edge, lane]
                for channel in range(3):
                    colour = CONSTANT * rows[lane, COLOUR + channel] + 0.5
                    if degree:
                        prefetch(table, (splat + LANES) * COLUMNS + (channel + 1) * GROUP)
                        colour += total(bands * load(table, splat * COLUMNS + (channel + 1) * GROUP))
                    screen[splat, RED + channel] = srgb.to_linear(max(colour, 0)) if camera[LINEAR] else max(colour, 0)


@inline
def _sum_pairs(pairs: Floats, written: Bools, first: int, end: int) -> Lanes:
    gradient = full(0)
    for pair in range(first, end):
        if written[pair]:
            gradient += load(pairs, pair * LANES)
    return gradient


@inline
def _adam(optimised: tuple[Floats, Floats, Floats], at: int, gradient: Lanes, rates: Lanes) -> None:
    table, momenta, variances = optimised
    value, momentum, variance = adam(load(table, at), load(momenta, at), load(variances, at), gradient, rates)
    store(momenta, at, momentum)
    store(variances, at, variance)
    store(table, at, value)


@kernel
def descend(
    jobs: Integers,
    optimised: tuple[Floats, Floats, Floats],  # the table and Adam's two moments
    statistics: tuple[Floats, Floats],  # pull and sightings
    degree: int,
    rates: Floats,  # [COLUMNS]
    camera: Floats,
    screen: Floats,
    first_pairs: Integers,  # [N + 1]: where each splat's pairs start
    pairs: Floats,  # [pairs, 16]
    written: Bools,  # [pairs]
) -> None:
    table, (pull, sightings) = optimised[0], statistics
    rows, sums = np.zeros(SQUARE, np.float32), np.zeros(SQUARE, np.float32)
    out, basis, pulls = np.zeros(SQUARE, np.float32), np.zeros(SQUARE, np.float32), np.zeros(LANES, np.float32)
    for job in claim(jobs, -(-len(table) // JOB)):
        start = job * JOB
        for first in range(start, min(start + JOB, len(table)), LANES):
            lanes = 0
            for splat in range(first, min(first + LANES, len(table))):
                gradient = _sum_pairs(pairs, written, first_pairs[splat], first_pairs[splat + 1])
                store(sums, (splat - first) * LANES, gradient)
                sightings[splat] += first_pairs[splat + 1] > first_pairs[splat]
                if bits(magnitude(gradient) > 0):
                    lanes |= 1 << (splat - first)
                    for group in range(0, COLUMNS if degree else GROUP, GROUP):
                        for array in optimised:
                            prefetch(array, splat * COLUMNS + group)
            if not lanes:
                continue
            _load_rows(table, first, rows)
            p = project(_record(rows), camera)
            by_row, pulled = back_project(p, _record(sums), camera)
            _store_rows(out, 0, by_row, len(by_row))
            store(pulls, 0, pulled)
            if degree:
                _store_basis(basis, p.mean, camera, degree)
            while lanes:
                lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
                splat = first + lane
                for channel in range(3):
                    sums[lane, RED + channel] *= screen[splat, RED + channel] > 0
                    if camera[LINEAR]:
                        sums[lane, RED + channel] /= srgb.slope(screen[splat, RED + channel])
                    out[COLOUR + channel, lane] = CONSTANT * sums[lane, RED + channel]
                gradient = _column(out, lane)
                if not total(gradient * gradient) < np.inf:
                    continue
                pull[splat] += pulls[lane]
                _adam(optimised, splat * COLUMNS, gradient, load(rates, 0))
                if degree:
                    bands = _column(basis, lane)
                    for channel in range(3):
                        group = (channel + 1) * GROUP
                        _adam(optimised, splat * COLUMNS + group, bands * sums[lane, RED + channel], load(rates, group))

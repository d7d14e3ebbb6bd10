"""Alpha blending and its gradient. A block blends one tile, and each thread one pixel in each patch of the tile."""

from typing import Any

import quadrants as qd

from dualsplat.engine.interface import MAX_ALPHA, OPAQUE
from dualsplat.engine.maths import srgb
from dualsplat.engine.maths.geometry import MIN_POWER
from dualsplat.engine.maths.records import (
    LOG_OPACITY,
    QXX,
    QXY,
    QYY,
    RED,
    SCREEN_COLUMNS,
    SUM,
    SUM_X,
    SUM_XX,
    SUM_XY,
    SUM_Y,
    SUM_YY,
    X,
    Y,
)
from dualsplat.engine.portable.binning import END, LARGE_TILE_LOG2, SMALL_TILE_LOG2, START, Bins
from dualsplat.engine.portable.language import Ref, Shared, approximate_exp2, barrier, inline, kernel_stage, read_row
from dualsplat.engine.portable.sorting import SPLAT
from dualsplat.engine.portable.tracing import traced

CHANNELS = 4  # RGB and inverse depth
DEPTH = 3
PATCH_SIZE = 1 << SMALL_TILE_LOG2  # pixels per side
BLOCK_SIZE = PATCH_SIZE**2  # threads
PATCHES = 4  # in a large tile, as 2 x 2. A small tile is one patch
REDUCED_SPLATS = 3  # splats whose gradients the block sums at a time
PARTIAL_STRIDE = BLOCK_SIZE + 4  # keeps rows aligned for 16-byte loads, and in different banks
BATCH_STRIDE = 12  # SCREEN_COLUMNS, padded for 16-byte loads

_to_srgb = traced(srgb.to_srgb)


@inline
def encode_color(value: float, linear: int) -> Any:
    """Convert a blended value to the frame's encoding, which is sRGB."""
    color = value
    if linear:
        color = _to_srgb(value)
    return color


@inline
def _locate_thread(index: int, bins: Bins) -> Any:
    """Return the thread's index in its block, its tile's row and column, and its first pixel's row and column."""
    tile, thread = index // BLOCK_SIZE, index % BLOCK_SIZE
    row, column = tile // bins.ranges.shape[1], tile % bins.ranges.shape[1]
    top = (row << bins.tile_log2) + thread // PATCH_SIZE
    left = (column << bins.tile_log2) + thread % PATCH_SIZE
    return thread, row, column, top, left


@inline
def _locate_pixel(top: Ref, left: Ref, patch: Ref) -> Any:
    return top + patch // 2 * PATCH_SIZE, left + patch % 2 * PATCH_SIZE


@inline
def _owns_pixel(image: Ref, bins: Bins, y: int, x: int, patch: Ref) -> Any:
    return y < image.shape[1] and x < image.shape[2] and (patch == 0 or bins.tile_log2 == LARGE_TILE_LOG2)


@inline
def _stage_splat(batch: Ref, slot: int, screen: Ref, splat: int) -> None:
    values = read_row(screen, splat, SCREEN_COLUMNS)
    for column in qd.static(range(SCREEN_COLUMNS)):
        batch[slot, column] = values[column]


@inline
def _compute_power(splat: Ref, top: int, left: int, patch: Ref) -> Any:
    """Return log2(alpha) at a pixel, and the pixel's offset from the splat's center."""
    y, x = _locate_pixel(top, left, patch)
    dx, dy = x + 0.5 - splat[X], y + 0.5 - splat[Y]
    return (splat[QXX] * dx + splat[QXY] * dy) * dx + (splat[QYY] * dy * dy + splat[LOG_OPACITY]), dx, dy


@inline
def _composite(power: float, transmittance: float) -> Any:
    """Return a splat's alpha, its blend weight, and the transmittance behind it. At OPAQUE a pixel is finished."""
    alpha = min(approximate_exp2(power), MAX_ALPHA)
    weight = alpha * transmittance
    remaining = transmittance - weight
    return alpha, weight if remaining > OPAQUE else 0.0, remaining


@inline
def _blend_splat(splat: Ref, top: int, left: int, transmittance: Ref, blended: Ref, patch_count: Ref) -> None:
    for patch in qd.static(range(patch_count)):
        power = _compute_power(splat, top, left, patch)[0]
        if power > MIN_POWER:
            _, weight, transmittance[patch] = _composite(power, transmittance[patch])
            for channel in qd.static(range(CHANNELS)):
                blended[patch, channel] += weight * splat[RED + channel]


@kernel_stage
def blend_forward(
    screen: Ref,
    bins: Bins,  # each range is truncated where its tile became opaque, for `blend_backward`
    linear: Ref,
    background: Ref,
    image: Ref,  # [4, H, W]: output, as blended
    color: Ref,  # [3, H, W]: output for the frame
    inverse_depth: Ref,  # [H, W]: output for the frame
) -> None:
    qd.loop_config(block_dim=BLOCK_SIZE, name="blend_forward")
    for index in range(bins.ranges.shape[0] * bins.ranges.shape[1] * BLOCK_SIZE):
        thread, row, column, top, left = _locate_thread(index, bins)
        batch = Shared((BLOCK_SIZE, BATCH_STRIDE), qd.f32)
        transmittance = qd.Vector.zero(qd.f32, PATCHES)
        blended = qd.Matrix.zero(qd.f32, PATCHES, CHANNELS)
        for patch in qd.static(range(PATCHES)):
            y, x = _locate_pixel(top, left, patch)
            transmittance[patch] = 1.0 if _owns_pixel(image, bins, y, x, patch) else 0.0

        start, end = bins.ranges[row, column, START], bins.ranges[row, column, END]
        while start < end:
            if start + thread < end:
                _stage_splat(batch, thread, screen, bins.intersections.items[start + thread, SPLAT])
            barrier()
            if bins.tile_log2 == LARGE_TILE_LOG2:
                for slot in range(min(BLOCK_SIZE, end - start)):
                    splat = read_row(batch, slot, SCREEN_COLUMNS)
                    _blend_splat(splat, top, left, transmittance, blended, PATCHES)
            else:
                for slot in range(min(BLOCK_SIZE, end - start)):
                    splat = read_row(batch, slot, SCREEN_COLUMNS)
                    _blend_splat(splat, top, left, transmittance, blended, 1)
            start += BLOCK_SIZE
            if not qd.simt.block.sync_any_nonzero(qd.i32(transmittance.max() > OPAQUE)):
                end = min(start, end)
        if thread == 0:
            bins.ranges[row, column, END] = end

        for patch in qd.static(range(PATCHES)):
            y, x = _locate_pixel(top, left, patch)
            if _owns_pixel(image, bins, y, x, patch):
                background_weight = transmittance[patch] if transmittance[patch] > OPAQUE else 0.0
                for channel in qd.static(range(DEPTH)):
                    blended[patch, channel] += background * background_weight
                    image[channel, y, x] = blended[patch, channel]
                    color[channel, y, x] = encode_color(blended[patch, channel], linear)
                image[DEPTH, y, x] = inverse_depth[y, x] = blended[patch, DEPTH]


@inline
def _compute_splat_gradient(
    splat: Ref, top: int, left: int, grad_pixels: Ref, transmittance: Ref, remainder: Ref, patch_count: Ref
) -> Any:
    """Sum a splat's screen-space gradient over one thread's pixels. Advances `transmittance` and `remainder`."""
    sums = qd.Vector.zero(qd.f32, SCREEN_COLUMNS)
    for patch in qd.static(range(patch_count)):
        power, dx, dy = _compute_power(splat, top, left, patch)
        if power > MIN_POWER and transmittance[patch] > OPAQUE:
            alpha, weight, transmittance[patch] = _composite(power, transmittance[patch])
            contribution = 0.0
            for channel in qd.static(range(CHANNELS)):
                sums[RED + channel] += weight * grad_pixels[patch, channel]
                contribution += grad_pixels[patch, channel] * splat[RED + channel]
            contribution *= weight
            remainder[patch] -= contribution
            grad_log_alpha = contribution - remainder[patch] * alpha / (1 - alpha)
            grad_log_alpha = grad_log_alpha if transmittance[patch] > OPAQUE and alpha < MAX_ALPHA else 0.0
            sums[SUM] += grad_log_alpha
            sums[SUM_X] += grad_log_alpha * dx
            sums[SUM_Y] += grad_log_alpha * dy
            sums[SUM_XX] += grad_log_alpha * dx * dx
            sums[SUM_XY] += grad_log_alpha * dx * dy
            sums[SUM_YY] += grad_log_alpha * dy * dy
    return sums


@kernel_stage
def blend_backward(
    screen: Ref,
    bins: Bins,
    image: Ref,
    grad_image: Ref,  # [4, H, W]
    grad_screen: Ref,  # [N, SCREEN_COLUMNS]: accumulated into
) -> None:
    """Iterate front to back. `remainder` is the dot product of a pixel's gradient with the color not yet blended."""
    qd.loop_config(block_dim=BLOCK_SIZE, name="blend_backward")
    for index in range(bins.ranges.shape[0] * bins.ranges.shape[1] * BLOCK_SIZE):
        thread, row, column, top, left = _locate_thread(index, bins)
        batch = Shared((BLOCK_SIZE, BATCH_STRIDE), qd.f32)
        splat_ids = Shared((BLOCK_SIZE,), qd.i32)
        partial_sums = Shared((REDUCED_SPLATS * SCREEN_COLUMNS, PARTIAL_STRIDE), qd.f32)
        transmittance = qd.Vector.zero(qd.f32, PATCHES)
        remainder = qd.Vector.zero(qd.f32, PATCHES)
        grad_pixels = qd.Matrix.zero(qd.f32, PATCHES, CHANNELS)
        for patch in qd.static(range(PATCHES)):
            y, x = _locate_pixel(top, left, patch)
            if _owns_pixel(image, bins, y, x, patch):
                transmittance[patch] = 1.0
                for channel in qd.static(range(CHANNELS)):
                    grad_pixels[patch, channel] = grad_image[channel, y, x]
                    remainder[patch] += grad_image[channel, y, x] * image[channel, y, x]

        start, end = bins.ranges[row, column, START], bins.ranges[row, column, END]
        while start < end:
            batch_size = min(BLOCK_SIZE // REDUCED_SPLATS * REDUCED_SPLATS, end - start)
            if thread < batch_size:
                staged_id = bins.intersections.items[start + thread, SPLAT]
                _stage_splat(batch, thread, screen, staged_id)
                splat_ids[thread] = staged_id
            barrier()
            for group in range((batch_size + REDUCED_SPLATS - 1) // REDUCED_SPLATS):
                slot = group * REDUCED_SPLATS
                group_size = min(REDUCED_SPLATS, batch_size - slot)
                for member in range(group_size):
                    splat = read_row(batch, slot + member, SCREEN_COLUMNS)
                    sums = qd.Vector.zero(qd.f32, SCREEN_COLUMNS)
                    if bins.tile_log2 == LARGE_TILE_LOG2:
                        sums = _compute_splat_gradient(splat, top, left, grad_pixels, transmittance, remainder, PATCHES)
                    else:
                        sums = _compute_splat_gradient(splat, top, left, grad_pixels, transmittance, remainder, 1)
                    for term in qd.static(range(SCREEN_COLUMNS)):
                        partial_sums[member * SCREEN_COLUMNS + term, thread] = sums[term]
                barrier()
                if thread < group_size * SCREEN_COLUMNS:
                    totals = qd.Vector.zero(qd.f32, 4)  # independent accumulators hide the latency of an addition
                    for other in qd.static(range(BLOCK_SIZE)):
                        totals[other % 4] += partial_sums[thread, other]
                    if totals.sum() != 0:
                        splat_id = splat_ids[slot + thread // SCREEN_COLUMNS]
                        qd.atomic_add(grad_screen[splat_id, thread % SCREEN_COLUMNS], totals.sum())
                barrier()
            start += batch_size

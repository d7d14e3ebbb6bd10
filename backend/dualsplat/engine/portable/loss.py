"""Eq. 2 and its gradient. A block filters one channel of a tile with SSIM's separable window.

Each thread computes STRIP adjacent outputs from one sliding window, which cuts shared-memory reads to a third.
"""

from dataclasses import dataclass
from typing import Any, Self

import quadrants as qd

from dualsplat.engine.interface import SSIM_RADIUS, SSIM_SHARE, SSIM_WINDOW, UNKNOWN_DEPTH
from dualsplat.engine.maths import srgb
from dualsplat.engine.maths.descent import ssim_terms
from dualsplat.engine.portable.blend import CHANNELS, DEPTH, encode_color
from dualsplat.engine.portable.language import FloatArray, Ref, Shared, barrier, inline, kernel_stage
from dualsplat.engine.portable.memory import Memory
from dualsplat.engine.portable.tracing import traced

TILE_WIDTH, TILE_HEIGHT = 32, 16
STRIP = 4
BLOCK_SIZE = TILE_WIDTH * TILE_HEIGHT // STRIP  # threads
SUM_WIDTH = 16  # threads in the first level of a block's sum
HALO_WIDTH, HALO_HEIGHT = TILE_WIDTH + 2 * SSIM_RADIUS, TILE_HEIGHT + 2 * SSIM_RADIUS
HALO_LOADS = 3  # pixels that a thread loads at a time
HALO_BATCHES = -(-HALO_WIDTH * HALO_HEIGHT // (HALO_LOADS * BLOCK_SIZE))
ROW_STRIPS = HALO_HEIGHT * TILE_WIDTH // STRIP  # work items of the horizontal pass
TAPS = len(SSIM_WINDOW)
RENDER, TARGET = range(2)  # the inputs of SSIM
MOMENTS = 4  # their local averages: each input, the sum of their squares, and their product
GRAD_MEAN, GRAD_SQUARES, GRAD_CROSS = range(3)  # SSIM's derivatives by the three moments that depend on the render
DERIVATIVES = 3
GAIN, OFFSET = range(2)

_ssim_terms = traced(ssim_terms)
_srgb_slope = traced(srgb.slope)


@dataclass(frozen=True)
class LossBuffers:
    derivatives: FloatArray  # [DERIVATIVES, 3, H, W]
    tile_errors: FloatArray  # [3 * tile count]
    grad_image: FloatArray  # [CHANNELS, H, W]: the result

    @classmethod
    def allocate(cls, memory: Memory, height: int, width: int) -> Self:
        return cls(
            memory.scratch("derivatives", (DERIVATIVES, 3, height, width)),
            memory.scratch("tile errors", (3 * -(-height // TILE_HEIGHT) * -(-width // TILE_WIDTH),)),
            memory.scratch("grad image", (CHANNELS, height, width)),
        )


@inline
def _read_byte(array: Ref, index: int) -> Any:
    """`array` holds bytes, or 32-bit words of four bytes."""
    value = 0
    if qd.static(array.get_type().element_type == qd.u8):
        value = qd.i32(array[index])
    else:
        value = (array[index >> 2] >> ((index & 3) * 8)) & 0xFF
    return value


@inline
def _locate_tile(index: int, image: Ref) -> Any:
    """Return the thread's index in its block, and the block's channel and top left pixel."""
    block = index // BLOCK_SIZE
    tiles_x = (image.shape[2] + TILE_WIDTH - 1) // TILE_WIDTH
    return index % BLOCK_SIZE, block % 3, block // 3 // tiles_x * TILE_HEIGHT, block // 3 % tiles_x * TILE_WIDTH


@inline
def _is_inside(image: Ref, y: int, x: int) -> Any:
    return y >= 0 and y < image.shape[1] and x >= 0 and x < image.shape[2]


@inline
def _clamp_pixel(image: Ref, y: int, x: int) -> Any:
    return qd.math.clamp(y, 0, image.shape[1] - 1), qd.math.clamp(x, 0, image.shape[2] - 1)


@inline
def _locate_halo_pixel(item: int, top: int, left: int) -> Any:
    """Return an item's row and column in the halo, and in the image. Items past the halo repeat its last pixel."""
    row = min(item, HALO_WIDTH * HALO_HEIGHT - 1) // HALO_WIDTH
    column = min(item, HALO_WIDTH * HALO_HEIGHT - 1) % HALO_WIDTH
    return row, column, top + row - SSIM_RADIUS, left + column - SSIM_RADIUS


@inline
def _read_pixel(image: Ref, target: Ref, mask: Ref, channel: int, y: int, x: int) -> Any:
    """Return the blended value, the target from 0 to 255, and the loss mask, which is 0 outside the image."""
    row, column = _clamp_pixel(image, y, x)
    is_used = _read_byte(mask, row * image.shape[2] + column) * qd.i32(row == y) * qd.i32(column == x)
    expected = _read_byte(target, (channel * image.shape[1] + row) * image.shape[2] + column)
    return qd.Vector([image[channel, row, column], expected, is_used], qd.f32)


@inline
def _prepare_inputs(pixel: Ref, linear: int, gain: float, offset: float) -> Any:
    """Return the exposed render and the target from a result of `_read_pixel`. Both are 0 where the mask is."""
    value, expected, is_used = pixel
    render = gain * encode_color(value, linear) + offset
    return render if is_used > 0 else 0.0, expected * is_used * (1 / 255)


@inline
def _read_filter_input(halo: Ref, row: int, column: int, count: Ref) -> Any:
    values = qd.Vector.zero(qd.f32, count)
    if qd.static(count == MOMENTS):
        a, b = halo[RENDER, row, column], halo[TARGET, row, column]
        values = qd.Vector([a, b, a * a + b * b, a * b])
    else:
        values = qd.Vector([halo[plane, row, column] for plane in qd.static(range(count))])
    return values


@inline
def _accumulate_tap(filtered: Ref, values: Ref, offset: Ref) -> None:
    """Add the input at `offset` to each output of the strip whose window contains it."""
    for output in qd.static(range(max(0, offset - TAPS + 1), min(STRIP, offset + 1))):
        for plane in qd.static(range(values.n)):
            filtered[output, plane] += SSIM_WINDOW[offset - output] * values[plane]


@inline
def _filter_tile(halo: Ref, count: Ref, thread: int) -> Any:
    """Return [STRIP, count] filtered values for the thread's vertical strip. All threads must call this."""
    rows = Shared((count, HALO_HEIGHT, TILE_WIDTH + 1), qd.f32)  # padded against bank conflicts
    barrier()
    for batch in range((ROW_STRIPS + BLOCK_SIZE - 1) // BLOCK_SIZE):
        item = batch * BLOCK_SIZE + thread
        if item < ROW_STRIPS:
            row, column = item // (TILE_WIDTH // STRIP), item % (TILE_WIDTH // STRIP) * STRIP
            horizontal = qd.Matrix.zero(qd.f32, STRIP, count)
            for offset in qd.static(range(STRIP + TAPS - 1)):
                values = _read_filter_input(halo, row, column + offset, count)
                _accumulate_tap(horizontal, values, offset)
            for output, plane in qd.static(qd.ndrange(STRIP, count)):
                rows[plane, row, column + output] = horizontal[output, plane]
    barrier()
    filtered = qd.Matrix.zero(qd.f32, STRIP, count)
    top, left = thread // TILE_WIDTH * STRIP, thread % TILE_WIDTH
    for offset in qd.static(range(STRIP + TAPS - 1)):
        values = qd.Vector([rows[plane, top + offset, left] for plane in qd.static(range(count))])
        _accumulate_tap(filtered, values, offset)
    return filtered


@inline
def _sum_block(value: float, thread: int) -> Any:
    """Return the block's sum of `value` to thread 0. All threads must call this."""
    values = Shared((BLOCK_SIZE,), qd.f32)
    column_sums = Shared((SUM_WIDTH,), qd.f32)
    values[thread] = value
    barrier()
    if thread < SUM_WIDTH:
        column_sum = 0.0
        for row in qd.static(range(BLOCK_SIZE // SUM_WIDTH)):
            column_sum += values[row * SUM_WIDTH + thread]
        column_sums[thread] = column_sum
    barrier()
    total = 0.0
    if thread == 0:
        for column in qd.static(range(SUM_WIDTH)):
            total += column_sums[column]
    return total


@inline
def _sign(value: float) -> Any:
    return 1.0 if value > 0 else (-1.0 if value < 0 else 0.0)


@kernel_stage
def compute_loss(
    image: Ref,  # [4, H, W]
    linear: Ref,
    target: Ref,  # [3 * H * W] bytes
    mask: Ref,  # [H * W] bytes: the pixels that count
    exposure: Ref,  # [2, 3]
    target_depth: Ref,  # [H, W] inverse depth; not read if `depth_weight` is 0
    depth_weight: Ref,  # per pixel
    buffers: LossBuffers,
    loss: Ref,  # []: output, the photometric term alone
) -> None:
    qd.loop_config(block_dim=BLOCK_SIZE, name="loss_forward")
    for index in range(buffers.tile_errors.shape[0] * BLOCK_SIZE):
        thread, channel, top, left = _locate_tile(index, image)
        halo = Shared((2, HALO_HEIGHT, HALO_WIDTH + 1), qd.f32)
        gain, offset = exposure[GAIN, channel], exposure[OFFSET, channel]
        for batch in range(HALO_BATCHES):
            pixels = qd.Matrix.zero(qd.f32, HALO_LOADS, 3)
            for load in qd.static(range(HALO_LOADS)):
                _, _, y, x = _locate_halo_pixel((batch * HALO_LOADS + load) * BLOCK_SIZE + thread, top, left)
                pixels[load, :] = _read_pixel(image, target, mask, channel, y, x)
            for load in qd.static(range(HALO_LOADS)):
                row, column, _, _ = _locate_halo_pixel((batch * HALO_LOADS + load) * BLOCK_SIZE + thread, top, left)
                pixel = pixels[load, :]
                halo[RENDER, row, column], halo[TARGET, row, column] = _prepare_inputs(pixel, linear, gain, offset)
        moments = _filter_tile(halo, MOMENTS, thread)
        error = 0.0
        for output in qd.static(range(STRIP)):
            row, column = thread // TILE_WIDTH * STRIP + output, thread % TILE_WIDTH
            y, x = top + row, left + column
            if _is_inside(image, y, x):
                ssim, grad_mean, grad_squares, grad_cross = _ssim_terms(*moments[output, :])
                buffers.derivatives[GRAD_MEAN, channel, y, x] = grad_mean
                buffers.derivatives[GRAD_SQUARES, channel, y, x] = grad_squares
                buffers.derivatives[GRAD_CROSS, channel, y, x] = grad_cross
                v, u = row + SSIM_RADIUS, column + SSIM_RADIUS
                error += (1 - SSIM_SHARE) * abs(halo[RENDER, v, u] - halo[TARGET, v, u]) + SSIM_SHARE * (1 - ssim)
        total = _sum_block(error, thread)
        if thread == 0:
            buffers.tile_errors[index // BLOCK_SIZE] = total

    qd.loop_config(block_dim=BLOCK_SIZE, name="loss_backward")
    for index in range(buffers.tile_errors.shape[0] * BLOCK_SIZE):
        thread, channel, top, left = _locate_tile(index, image)
        halo = Shared((DERIVATIVES, HALO_HEIGHT, HALO_WIDTH + 1), qd.f32)
        gain, offset = exposure[GAIN, channel], exposure[OFFSET, channel]
        for batch in range(HALO_BATCHES):
            values = qd.Matrix.zero(qd.f32, HALO_LOADS, DERIVATIVES)
            for load in qd.static(range(HALO_LOADS)):
                _, _, y, x = _locate_halo_pixel((batch * HALO_LOADS + load) * BLOCK_SIZE + thread, top, left)
                v, u = _clamp_pixel(image, y, x)
                for plane in qd.static(range(DERIVATIVES)):
                    value = buffers.derivatives[plane, channel, v, u]
                    values[load, plane] = value if v == y and u == x else 0.0
            for load in qd.static(range(HALO_LOADS)):
                row, column, _, _ = _locate_halo_pixel((batch * HALO_LOADS + load) * BLOCK_SIZE + thread, top, left)
                for plane in qd.static(range(DERIVATIVES)):
                    halo[plane, row, column] = values[load, plane]
        filtered = _filter_tile(halo, DERIVATIVES, thread)
        for output in qd.static(range(STRIP)):
            y, x = top + thread // TILE_WIDTH * STRIP + output, left + thread % TILE_WIDTH
            if _is_inside(image, y, x):
                pixel = _read_pixel(image, target, mask, channel, y, x)
                value, _, is_used = pixel
                a, b = _prepare_inputs(pixel, linear, gain, offset)
                grad_ssim = (
                    filtered[output, GRAD_MEAN]
                    + 2 * a * filtered[output, GRAD_SQUARES]
                    + b * filtered[output, GRAD_CROSS]
                )
                scale = is_used * gain / (3.0 * image.shape[1] * image.shape[2])
                if linear:
                    scale *= _srgb_slope(value)
                buffers.grad_image[channel, y, x] = scale * ((1 - SSIM_SHARE) * _sign(a - b) - SSIM_SHARE * grad_ssim)
                if channel == 0:
                    buffers.grad_image[DEPTH, y, x] = _compute_depth_gradient(
                        image, target_depth, is_used * depth_weight, y, x
                    )

    qd.loop_config(block_dim=BLOCK_SIZE, name="loss_sum")
    for thread in range(BLOCK_SIZE):
        error = 0.0
        for batch in range((buffers.tile_errors.shape[0] - thread + BLOCK_SIZE - 1) // BLOCK_SIZE):
            error += buffers.tile_errors[batch * BLOCK_SIZE + thread]
        total = _sum_block(error, thread)
        if thread == 0:
            loss[None] = total / (3.0 * image.shape[1] * image.shape[2])


@inline
def _compute_depth_gradient(image: Ref, target_depth: Ref, weight: float, y: int, x: int) -> Any:
    gradient = 0.0
    if weight != 0:  # noqa: SIM102 - Quadrants may evaluate both operands of `and`
        if target_depth[y, x] != UNKNOWN_DEPTH:
            gradient = weight * _sign(image[DEPTH, y, x] - target_depth[y, x])
    return gradient

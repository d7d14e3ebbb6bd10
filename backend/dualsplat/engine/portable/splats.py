"""Per-splat kernel stages: projection, its gradient, and Adam."""

from typing import Any

import quadrants as qd

from dualsplat.engine.interface import NEAR_PLANE
from dualsplat.engine.maths import Number, Numbers, geometry, srgb
from dualsplat.engine.maths.descent import adam
from dualsplat.engine.maths.records import (
    CAMERA_COLUMNS,
    HEIGHT,
    INVERSE_DEPTH,
    LINEAR,
    LOG_OPACITY,
    QXX,
    QXY,
    QYY,
    RED,
    SCREEN_COLUMNS,
    WIDTH,
    X,
    Y,
)
from dualsplat.engine.portable.binning import BOTTOM, LEFT, RIGHT, TOP
from dualsplat.engine.portable.language import RATE_COUNT, Ref, inline, is_finite, kernel_stage, read_row
from dualsplat.engine.portable.sorting import DROPPED, GIVEN, KEPT, KEY, SPLAT, SortList
from dualsplat.engine.portable.tracing import traced
from dualsplat.engine.state import BANDS, COLOUR, GROUP, MEAN, OPACITY, QUATERNION, SCALE
from dualsplat_shared.splats.harmonics import CONSTANT

DEPTH_BITS = 32  # of a sort key. Positive floats have the order of their bit patterns
MAX_KEY = (1 << 31) - 1
# A row of `gradients`: the gradient of the table's first group, a flag that the splat is updated, and its SH basis.
IS_UPDATED, BASIS, GRADIENT_COLUMNS = GROUP - 1, GROUP, 2 * GROUP
BASE_COLUMNS = COLOUR + 3  # the columns of the first group that are in use
RATE_COLUMNS = (MEAN, SCALE, QUATERNION, OPACITY, COLOUR, GROUP)  # the first column of each field of `Rates`

_adam = traced(adam)
_to_linear = traced(srgb.to_linear)
_srgb_slope = traced(srgb.slope)
_basis = traced(lambda row, camera: geometry.basis(row[MEAN : MEAN + 3], camera))
_back_project = traced(lambda row, sums, camera: geometry.back_project(geometry.project(row, camera), sums, camera))


@traced
def _project(row: Numbers, camera: Numbers) -> tuple[Number, ...]:
    projected = geometry.project(row, camera)
    x, y, shape, log_opacity, _, radii = geometry.outline(projected, camera)
    return x, y, *shape, log_opacity, *radii, projected.depth, projected.inverse_depth


@inline
def _read_camera(record: Ref) -> Any:
    return qd.Vector([record[column] for column in qd.static(range(CAMERA_COLUMNS))])


@inline
def _get_pixel_range(center: float, radius: float, size: float) -> Any:
    """Return the first and last pixel, along one axis, whose center is within `radius` of `center`."""
    start, end = qd.math.clamp(center - radius + 0.5, 0, size), qd.math.clamp(center + radius + 0.5, 0, size)
    return qd.i32(start), qd.i32(end) - 1


@inline
def _compute_color(table: Ref, splat: int, row: Ref, camera: Ref, band_count: int) -> Any:
    color = qd.Vector([CONSTANT * table[splat, COLOUR + channel] + 0.5 for channel in qd.static(range(3))])
    if band_count:
        basis = _basis(row, camera)
        for channel in qd.static(range(3)):
            for band in qd.static(range(BANDS)):
                coefficient = table[splat, (channel + 1) * GROUP + band]  # unconditional, so that the loads overlap
                color[channel] += basis[band] * coefficient if band < band_count else 0.0
    for channel in qd.static(range(3)):
        color[channel] = max(color[channel], 0.0) if is_finite(color[channel]) else 0.0
        if camera[LINEAR] > 0:
            color[channel] = _to_linear(color[channel])
    return color


@kernel_stage
def project_splats(
    table: Ref,
    splat_count: Ref,
    band_count: Ref,
    camera_record: Ref,
    screen: Ref,  # [N, SCREEN_COLUMNS]: output, for the visible splats
    boxes: Ref,  # [N, 4]: likewise
    visible: SortList,  # output, keyed by depth
) -> None:
    qd.loop_config(name="project_splats")
    for splat in range(visible.items.shape[0]):
        if splat == 0:
            visible.lengths[GIVEN] = splat_count
        camera = _read_camera(camera_record)
        row = read_row(table, splat, COLOUR)
        x, y, xx, xy, yy, log_opacity, radius_x, radius_y, depth, inverse_depth = _project(row, camera)
        left, right = _get_pixel_range(x, radius_x, camera[WIDTH])
        top, bottom = _get_pixel_range(y, radius_y, camera[HEIGHT])
        is_valid = log_opacity > geometry.MIN_POWER and is_finite(x + y + xx + xy + yy + radius_x + radius_y + depth)
        is_in_frame = depth > NEAR_PLANE and left <= right and top <= bottom
        key = DROPPED
        if splat < splat_count and is_valid and xx < 0 and yy < 0 and is_in_frame:
            key = MAX_KEY - qd.bit_cast(inverse_depth, qd.i32)
            color = _compute_color(table, splat, row, camera, band_count)
            boxes[splat, LEFT], boxes[splat, RIGHT] = left, right
            boxes[splat, TOP], boxes[splat, BOTTOM] = top, bottom
            screen[splat, X], screen[splat, Y] = x, y
            screen[splat, QXX], screen[splat, QXY], screen[splat, QYY] = xx, xy, yy
            screen[splat, LOG_OPACITY] = log_opacity
            screen[splat, INVERSE_DEPTH] = inverse_depth
            for channel in qd.static(range(3)):
                screen[splat, RED + channel] = color[channel]
        visible.items[splat, KEY], visible.items[splat, SPLAT] = key, splat


@kernel_stage
def clear_gradients(grad_screen: Ref) -> None:
    qd.loop_config(name="clear_gradients")
    for index in qd.grouped(grad_screen):
        grad_screen[index] = 0.0


@inline
def _compute_color_gradient(screen: Ref, splat: int, sums: Ref, camera: Ref, channel: Ref) -> Any:
    """Return the gradient of a channel's constant SH term."""
    color = screen[splat, RED + channel]
    gradient = CONSTANT * sums[RED + channel]
    if camera[LINEAR] > 0:
        gradient /= _srgb_slope(color)
    return gradient if color > 0 else 0.0


@kernel_stage
def project_backward(
    table: Ref,
    camera_record: Ref,
    screen: Ref,
    grad_screen: Ref,
    visible: SortList,
    grad2d: Ref,  # [N]: accumulated into
    visible_count: Ref,  # [N]: accumulated into
    gradients: Ref,  # [N, GRADIENT_COLUMNS]: output, in the order of `visible`
) -> None:
    qd.loop_config(name="project_backward")
    for index in range(visible.lengths[KEPT]):
        splat = visible.items[index, SPLAT]
        sums = read_row(grad_screen, splat, SCREEN_COLUMNS)
        visible_count[splat] = visible_count[splat] + 1
        is_updated = 0.0
        if abs(sums).sum() != 0:
            camera = _read_camera(camera_record)
            row = read_row(table, splat, COLOUR)
            grad_row, grad2d_norm = _back_project(row, sums, camera)
            gradient = qd.Vector.zero(qd.f32, BASE_COLUMNS)
            for column in qd.static(range(COLOUR)):
                gradient[column] = grad_row[column]
            for channel in qd.static(range(3)):
                gradient[COLOUR + channel] = _compute_color_gradient(screen, splat, sums, camera, channel)
            if is_finite(gradient.norm_sqr() + grad2d_norm):
                is_updated = 1.0
                grad2d[splat] = grad2d[splat] + grad2d_norm
                basis = _basis(row, camera)
                for column in qd.static(range(BASE_COLUMNS)):
                    gradients[index, column] = gradient[column]
                for band in qd.static(range(BANDS)):
                    gradients[index, BASIS + band] = basis[band]
        gradients[index, IS_UPDATED] = is_updated


@kernel_stage
def step_adam(
    table: Ref, exp_avg: Ref, exp_avg_sq: Ref, band_count: Ref, rates: Ref, visible: SortList, gradients: Ref
) -> None:
    """GROUP threads per splat, one for each column of a group, so that memory accesses are coalesced."""
    qd.loop_config(name="step_adam")
    for index in range(visible.lengths[KEPT] * GROUP):
        item, lane = index // GROUP, index % GROUP
        splat = visible.items[item, SPLAT]
        if gradients[item, IS_UPDATED] > 0:
            if lane < BASE_COLUMNS:
                rate = 0.0
                for field in qd.static(range(RATE_COUNT - 1)):
                    rate = rates[field] if lane >= RATE_COLUMNS[field] else rate
                table[splat, lane], exp_avg[splat, lane], exp_avg_sq[splat, lane] = _adam(
                    table[splat, lane], exp_avg[splat, lane], exp_avg_sq[splat, lane], gradients[item, lane], rate
                )
            if lane < band_count:
                results = qd.Matrix.zero(qd.f32, 3, 3)  # stored after all loads, which lets the loads overlap
                for channel in qd.static(range(3)):
                    element = qd.Vector([splat, (channel + 1) * GROUP + lane])
                    gradient = gradients[item, BASIS + lane] * gradients[item, COLOUR + channel] * (1 / CONSTANT)
                    results[channel, 0], results[channel, 1], results[channel, 2] = _adam(
                        table[element], exp_avg[element], exp_avg_sq[element], gradient, rates[RATE_COUNT - 1]
                    )
                for channel in qd.static(range(3)):
                    element = qd.Vector([splat, (channel + 1) * GROUP + lane])
                    table[element], exp_avg[element], exp_avg_sq[element] = results[channel, :]

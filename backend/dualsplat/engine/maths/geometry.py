"""A splat's projection and its derivative. A 3-vector is a tuple."""

import math
from typing import NamedTuple

from dualsplat.engine.interface import FRUSTUM_MARGIN, MIN_ALPHA, NEAR_PLANE
from dualsplat.engine.maths import Number, Numbers, formula
from dualsplat.engine.maths.records import (
    CENTRE,
    CX,
    CY,
    DILATION,
    FX,
    FY,
    HEIGHT,
    INVERSE_DEPTH,
    POSE,
    SUM,
    SUM_X,
    SUM_XX,
    SUM_XY,
    SUM_Y,
    SUM_YY,
    WIDTH,
)
from dualsplat.engine.state import MEAN, OPACITY, QUATERNION, SCALE
from dualsplat_shared import rotations
from dualsplat_shared.splats import harmonics

MIN_POWER = math.log2(MIN_ALPHA)
FALLOFF = -0.5 * math.log2(math.e)  # log2(alpha) for each squared standard deviation

Vector = tuple[Number, Number, Number]

_rotation_rows = formula(rotations.rotation_rows)
_bands = formula(harmonics.bands)


class Projected(NamedTuple):
    mean: Vector
    unit: tuple[Number, Number, Number, Number]  # the quaternion, normalised
    inverse_norm: Number  # of the stored quaternion
    rotation: tuple[Vector, ...]  # by rows
    scale: Vector
    opacity: Number
    depth: Number
    inverse_depth: Number
    plane: tuple[Number, Number]  # x/z and y/z
    limited: tuple[Number, Number]  # the same, held near the frame
    jacobian: tuple[Vector, Vector]  # pixels per world unit, across and down
    axes: tuple[Vector, Vector]  # the three scaled axes in pixels, across and down
    covariance: Vector  # xx, xy, yy
    conic: Vector  # its inverse


class Outline(NamedTuple):
    x: Number
    y: Number
    shape: Vector  # QXX, QXY, QYY
    log_opacity: Number
    sigmas: Number  # how far out the splat shows, or NaN if it is too faint to show at all
    reach: tuple[Number, Number]  # the same in pixels, across and down


@formula
def dot(a: Vector, b: Vector) -> Number:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@formula
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@formula
def times(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@formula
def plus(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@formula
def mix(s: Number, a: Vector, t: Number, b: Vector) -> Vector:
    return s * a[0] + t * b[0], s * a[1] + t * b[1], s * a[2] + t * b[2]


@formula
def apply(rows: tuple[Vector, ...], a: Vector) -> Vector:
    return dot(rows[0], a), dot(rows[1], a), dot(rows[2], a)


@formula
def apply_transposed(rows: tuple[Vector, ...], a: Vector) -> Vector:
    return mix(1, mix(a[0], rows[0], a[1], rows[1]), a[2], rows[2])


@formula
def _numbers(record: Numbers, first: int) -> Vector:
    return record[first], record[first + 1], record[first + 2]


@formula
def _view_rows(camera: Numbers) -> tuple[Vector, Vector, Vector]:
    return _numbers(camera, POSE), _numbers(camera, POSE + 3), _numbers(camera, POSE + 6)


@formula
def _limit(plane: Number, focal: Number, centre: Number, size: Number) -> Number:
    return plane.clamp((-FRUSTUM_MARGIN * size - centre) / focal, ((1 + FRUSTUM_MARGIN) * size - centre) / focal)


@formula
def project(row: Numbers, camera: Numbers) -> Projected:
    """`row` is a splat's row of the table, as far as its opacity."""
    mean, log_scale = _numbers(row, MEAN), _numbers(row, SCALE)
    scale = log_scale[0].exp(), log_scale[1].exp(), log_scale[2].exp()
    w, (x, y, z) = row[QUATERNION], _numbers(row, QUATERNION + 1)
    inverse_norm = 1 / (w * w + x * x + y * y + z * z).sqrt()
    unit = w * inverse_norm, x * inverse_norm, y * inverse_norm, z * inverse_norm
    rotation = _rotation_rows(*unit)
    opacity = 1 / (1 + (0 - row[OPACITY]).exp())

    view = _view_rows(camera)
    local = plus(apply(view, mean), _numbers(camera, POSE + 9))
    inverse_depth = 1 / local[2].clamp_min(NEAR_PLANE)
    plane = local[0] * inverse_depth, local[1] * inverse_depth
    limited = (
        _limit(plane[0], camera[FX], camera[CX], camera[WIDTH]),
        _limit(plane[1], camera[FY], camera[CY], camera[HEIGHT]),
    )
    fx, fy = inverse_depth * camera[FX], inverse_depth * camera[FY]
    jacobian = mix(fx, view[0], 0 - fx * limited[0], view[2]), mix(fy, view[1], 0 - fy * limited[1], view[2])
    u, v = times(scale, apply_transposed(rotation, jacobian[0])), times(scale, apply_transposed(rotation, jacobian[1]))

    blur = camera[DILATION]
    xx, xy, yy = dot(u, u) + blur, dot(u, v), dot(v, v) + blur
    area = cross(u, v)  # xx yy - xy² would lose all its digits on a long, thin splat
    inverse = 1 / (dot(area, area) + blur * (xx + yy - blur))
    conic = yy * inverse, 0 - xy * inverse, xx * inverse
    pose = mean, unit, inverse_norm, rotation, scale, opacity
    return Projected(*pose, local[2], inverse_depth, plane, limited, jacobian, (u, v), (xx, xy, yy), conic)


@formula
def outline(p: Projected, camera: Numbers) -> Outline:
    x, y = p.plane[0] * camera[FX] + camera[CX], p.plane[1] * camera[FY] + camera[CY]
    (a, b, c), log_opacity = p.conic, p.opacity.log2()
    sigmas = ((MIN_POWER - log_opacity) * (1 / FALLOFF)).sqrt()
    reach = sigmas * p.covariance[0].sqrt(), sigmas * p.covariance[2].sqrt()
    return Outline(x, y, (FALLOFF * a, 2 * FALLOFF * b, FALLOFF * c), log_opacity, sigmas, reach)


@formula
def basis(mean: Vector, camera: Numbers) -> tuple[Number, ...]:
    """The 15 SH bands, as the camera sees a splat."""
    x, y, z = mix(1, mean, -1, _numbers(camera, CENTRE))
    inverse = 1 / (x * x + y * y + z * z).sqrt()
    return _bands(x * inverse, y * inverse, z * inverse)


@formula
def back_project(p: Projected, sums: Numbers, camera: Numbers) -> tuple[tuple[Number, ...], Number]:
    """From a splat's screen gradient to that of its row, as far as the opacity, and to its pull."""
    a, b, c = p.conic
    sum_x, sum_y = sums[SUM_X], sums[SUM_Y]
    by_x, by_y = a * sum_x + b * sum_y, b * sum_x + c * sum_y

    # Twice the gradient by the covariance is conic · moments · conic.
    xx, xy, yy = sums[SUM_XX], sums[SUM_XY], sums[SUM_YY]
    upper, lower = (a * xx + b * xy, a * xy + b * yy), (b * xx + c * xy, b * xy + c * yy)
    by_xx, by_xy, by_yy = upper[0] * a + upper[1] * b, upper[0] * b + upper[1] * c, lower[0] * b + lower[1] * c
    u, v = p.axes
    by_u, by_v = mix(by_xx, u, by_xy, v), mix(by_xy, u, by_yy, v)
    by_scale = plus(times(by_u, u), times(by_v, v))
    by_opacity = sums[SUM] * (1 - p.opacity)

    # A small turn of the splat turns the Jacobian's rows the other way, which gives a torque in the world.
    by_across, by_down = apply(p.rotation, times(by_u, p.scale)), apply(p.rotation, times(by_v, p.scale))
    torque = plus(cross(by_across, p.jacobian[0]), cross(by_down, p.jacobian[1]))
    w, axis, twice = p.unit[0], p.unit[1:], 2 * p.inverse_norm
    by_w, by_axis = 0 - twice * dot(torque, axis), mix(twice * w, torque, twice, cross(torque, axis))

    view, iz = _view_rows(camera), p.inverse_depth
    by_plane_x = camera[FX] * (by_x - _unless_limited(p, 0, iz * dot(by_across, view[2])))
    by_plane_y = camera[FY] * (by_y - _unless_limited(p, 1, iz * dot(by_down, view[2])))
    by_nearness = dot(by_across, p.jacobian[0]) + dot(by_down, p.jacobian[1]) + sums[INVERSE_DEPTH] * iz
    by_depth = 0 - iz * (by_nearness + by_plane_x * p.plane[0] + by_plane_y * p.plane[1])
    by_mean = apply_transposed(view, (by_plane_x * iz, by_plane_y * iz, by_depth))

    across, down = by_x * camera[WIDTH], by_y * camera[HEIGHT]
    return (*by_mean, *by_scale, by_w, *by_axis, by_opacity), 0.5 * (across * across + down * down).sqrt()


@formula
def _unless_limited(p: Projected, axis: int, gradient: Number) -> Number:
    return gradient.where(p.plane[axis] == p.limited[axis], 0)

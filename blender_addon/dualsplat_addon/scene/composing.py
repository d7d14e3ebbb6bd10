"""Fitting a splat into a scene: level ground and real scale."""

from typing import Any

import numpy as np
from mathutils import Matrix, Vector

from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.rotations import to_matrices
from dualsplat_shared.splats import Splats, transformed, with_degree

from . import splats, upright

SOLID = 0.3  # the least opacity of a splat that is part of a surface
FIRMER = 4  # times each opacity: a surface that was seen only at a slant is partly transparent from the front


def in_world(holder: Any, context: Any) -> Splats:
    return transformed(with_degree(splats.visible(holder, context), 0), np.array(holder.matrix_world))


def level(holder: Any, context: Any) -> None:
    """Turn and lift the whole capture until its ground is the XY plane."""
    world = in_world(holder, context)
    solid = world.means[world.opacities > SOLID]
    plane = upright.ground_plane(solid) if len(solid) > 10 else None
    if plane is None:
        raise DualSplatError("No ground was found. Turn the splat roughly upright, and try again.")
    normal, point = plane
    turn = Matrix(upright.turn_upright(normal)).to_4x4()
    _move_all(holder, Matrix.Translation((*point[:2], 0)) @ turn @ Matrix.Translation(-point))


def rescale(holder: Any, first: Vector, second: Vector, distance: float) -> None:
    """Scale the whole capture, about the origin so that level ground stays put, until two points are that far apart."""
    if not (measured := (second - first).length) or distance <= 0:
        raise DualSplatError("Pick two different points, and give a distance above zero.")
    _move_all(holder, Matrix.Scale(distance / measured, 4))


def _move_all(holder: Any, matrix: Matrix) -> None:
    while holder.parent:
        holder = holder.parent
    holder.matrix_world = matrix @ holder.matrix_world


def surface_point(world: Splats, origin: Vector, direction: Vector) -> Vector | None:
    """Where the splats along a ray have taken half of its light."""
    axes, scales = to_matrices(world.quaternions), np.exp(world.log_scales)
    start = np.einsum("ijn,ni->nj", axes, np.array(origin) - world.means) / scales
    along = np.einsum("ijn,i->nj", axes, np.array(direction)) / scales
    depths = -(start * along).sum(1) / np.square(along).sum(1)
    alphas = np.minimum(FIRMER * world.opacities, 1) * np.exp(-0.5 * np.square(start + depths[:, None] * along).sum(1))
    hits = np.flatnonzero((depths > 0) & (alphas > 1 / 255))
    hits = hits[np.argsort(depths[hits])]
    behind = hits[np.cumprod(1 - alphas[hits]) < 0.5]
    return origin + direction * float(depths[behind[0]]) if len(behind) else None

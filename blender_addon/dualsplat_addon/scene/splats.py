"""Splats as a point cloud. It holds two looks on the same points: Blender draws one, and export writes the other."""

import zlib
from typing import Any

import bpy
import numpy as np

from dualsplat_shared.arrays import Floats
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.rotations import normalised
from dualsplat_shared.splats import Splats, harmonics, to_logits, transformed

from . import clouds, display
from .affine_groups import are_fixed_points, find_affine_groups

NATIVE = "type" in bpy.types.PointCloud.bl_rna.properties  # from Blender 5.3
DRAWN, EXPORTED = "radiance", "export"  # the prefixes of the two looks' attributes
ANCHOR = "dualsplat:anchor"  # each point's position when its rotation, scale and SH were last right
BAKED = "dualsplat_baked"  # a property of the cloud: the product of the transforms applied to it
SIGNATURE = "dualsplat_signature"  # another: a checksum of its positions, as they came
TRANSPARENT_BOUNCES = 1024
GEOREFERENCE = "dualsplat_georeference"  # a property of the cloud: from the frame that it came in to the map's


def is_splat(holder: Any) -> bool:
    if not holder or holder.type != "POINTCLOUD":
        return False
    return all(name in holder.data.attributes for name in (f"{DRAWN}:base", "scale", "rotation"))


def make_data(name: str, splats: Splats, drawn: Splats | None = None) -> Any:
    """`drawn` is Blender's look, where it differs."""
    cloud = clouds.make_cloud(name, splats.means)
    if NATIVE:
        cloud.type = "GAUSSIAN_SPLAT"
    _write_shape(cloud, splats)
    write_look(cloud, DRAWN, drawn or splats)
    if drawn:
        write_look(cloud, EXPORTED, splats)
    return cloud


def show(holder: Any, scene: Any) -> None:
    """Give an object with splat data whatever it needs to be drawn."""
    if not NATIVE:
        display.add_display(holder, degree(holder.data))
    scene.cycles.transparent_max_bounces = max(scene.cycles.transparent_max_bounces, TRANSPARENT_BOUNCES)


def update_display(obj: Any) -> None:
    """Follow the SH degree of `obj`, which a join can raise."""
    if display.NAME in obj.modifiers:
        display.add_display(obj, degree(obj.data))


def degree(cloud: Any) -> int:
    return sum(f"{DRAWN}:sh_{harmonics.band_count(d) - 1}" in cloud.attributes for d in (1, 2, 3))


def read(cloud: Any, look: str = EXPORTED) -> Splats:
    """Return the splats of `cloud` with the colors and opacities of `look`, or the drawn ones where it has none."""
    base, sh = _read_look(cloud, look)
    # A join fills the attributes that one of the objects lacks with zeros. No real opacity is exactly zero.
    if look != DRAWN and (is_missing := ~base.any(1)).any():
        drawn_base, drawn_sh = _read_look(cloud, DRAWN)
        base[is_missing] = drawn_base[is_missing]
        sh[:, is_missing] = drawn_sh[:, is_missing]
    scales = np.log(np.maximum(clouds.read(cloud, "scale"), 1e-12))
    positions, rotations = clouds.read(cloud, "position"), clouds.read(cloud, "rotation")
    return Splats(positions, scales, rotations, to_logits(base[:, 3]), sh.transpose(1, 2, 0))


def _read_look(cloud: Any, look: str) -> tuple[Floats, Floats]:
    """Return the constant SH term with the opacity, [N, 4], and all SH terms, [K, N, 3]."""
    look = look if f"{look}:base" in cloud.attributes else DRAWN
    base = clouds.read(cloud, f"{look}:base")
    sh = np.zeros((1 + harmonics.band_count(degree(cloud)), len(base), 3), np.float32)
    sh[0] = base[:, :3]
    for band in range(len(sh) - 1):
        if f"{look}:sh_{band}" in cloud.attributes:
            sh[1 + band] = clouds.read(cloud, f"{look}:sh_{band}")
    return base, sh


def visible(holder: Any, context: Any) -> Splats:
    """In the object's own frame, after its crops and other modifiers."""
    if holder.mode == "EDIT":
        holder.update_from_editmode()
    settle(holder.data)
    drawing = holder.modifiers.get(display.NAME)
    shown = drawing and drawing.show_viewport
    try:
        if shown:
            drawing.show_viewport = False
        cloud = holder.evaluated_get(context.evaluated_depsgraph_get()).data
        if f"{DRAWN}:base" not in cloud.attributes or not len(cloud.points):
            raise DualSplatError(f"{holder.name} has no splats left after its modifiers.")
        return read(cloud)
    finally:
        if shown:
            drawing.show_viewport = True


def write_look(cloud: Any, look: str, splats: Splats) -> None:
    base = np.column_stack([splats.sh[:, :, 0], splats.opacities])
    clouds.write(cloud, f"{look}:base", "FLOAT4" if NATIVE else "FLOAT_COLOR", base)
    for band in range(1, splats.sh.shape[2]):
        clouds.write(cloud, f"{look}:sh_{band - 1}", "FLOAT_VECTOR", splats.sh[:, :, band])
    cloud.update_tag()


def _write_shape(cloud: Any, splats: Splats) -> None:
    scales = np.exp(splats.log_scales)
    clouds.write(cloud, "scale", "FLOAT_VECTOR", scales)
    clouds.write(cloud, "rotation", "QUATERNION", normalised(splats.quaternions))
    clouds.write(cloud, ANCHOR, "FLOAT_VECTOR", splats.means)
    clouds.write(cloud, "radius", "FLOAT", np.full(len(splats), np.median(scales[:: 1 + len(scales) // 1000])))


def settle(cloud: Any) -> None:
    """Transform rotations, scales and SH to match the positions, which Apply Transform and Join move alone."""
    if ANCHOR not in cloud.attributes:
        return
    anchors, positions = clouds.read(cloud, ANCHOR), clouds.read(cloud, "position")
    if np.array_equal(anchors, positions):
        return
    is_moved = (anchors != positions).any(1)
    moved = np.flatnonzero(is_moved)
    groups = [(moved[indices], matrix) for indices, matrix in find_affine_groups(anchors[moved], positions[moved])]
    if groups and len(groups[0][0]) > len(anchors) / 2 and are_fixed_points(anchors[~is_moved], groups[0][1]):
        # The whole cloud was transformed, including the points that were also moved individually.
        is_member = np.ones(len(anchors), bool)
        for indices, _ in groups[1:]:
            is_member[indices] = False
        groups[0] = np.flatnonzero(is_member), groups[0][1]
        set_matrix(cloud, BAKED, groups[0][1] @ baked(cloud))
    if groups:
        looks = {look: read(cloud, look) for look in (DRAWN, EXPORTED) if f"{look}:base" in cloud.attributes}
        for look, splats in looks.items():
            for indices, matrix in groups:
                part = transformed(splats[indices], matrix)
                for name in ("log_scales", "quaternions", "sh"):
                    getattr(splats, name)[indices] = getattr(part, name)
            write_look(cloud, look, splats)
        _write_shape(cloud, looks[DRAWN])
    clouds.write(cloud, ANCHOR, "FLOAT_VECTOR", positions)


def baked(cloud: Any) -> Floats:
    """[4, 4]: from the frame that the splats came in to the cloud's."""
    matrix = get_matrix(cloud, BAKED)
    return np.eye(4) if matrix is None else matrix


def get_matrix(cloud: Any, name: str) -> Floats | None:
    return np.array(cloud[name]).reshape(4, 4) if name in cloud else None


def set_matrix(cloud: Any, name: str, matrix: Floats | None) -> None:
    """Store `matrix` [4, 4] in float64 as the custom property `name`. None stores nothing."""
    if matrix is not None:
        cloud[name] = matrix.ravel().tolist()


def sign(cloud: Any) -> None:
    cloud[SIGNATURE] = _signature(cloud)


def untouched(cloud: Any) -> bool:
    """Whether its points are as they were at `sign`."""
    return bool(cloud.get(SIGNATURE) == _signature(cloud))


def _signature(cloud: Any) -> str:
    return f"{zlib.crc32(clouds.read(cloud, 'position').tobytes()):08x}"

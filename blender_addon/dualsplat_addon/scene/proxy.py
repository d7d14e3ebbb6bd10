"""A rough mesh of a splat's surfaces, to stand objects on and to catch their shadows."""

from typing import Any

import bpy
import numpy as np

from dualsplat_shared.arrays import Floats
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.splats import surface

from . import captures, clouds, composing, nodes
from .nodes import Socket, Tree

CATCHER = "DualSplat Shadow Catcher"
FACING = "facing"  # an attribute: the mean direction to the eyes that see a point
CASTS_RAYS = hasattr(bpy.types, "ShaderNodeRaycast")
SHADOW = 0.3  # of the light, that is left in a lamp's shadow


def make_proxy(holder: Any, context: Any, resolution: int) -> Any:
    """`resolution` is in cells across the bulk of the splat."""
    world = composing.in_world(holder, context)
    low, high = np.quantile(world.means, (0.03, 0.97), axis=0)
    cell, pad = float((high - low).max() / resolution), 0.1 * (high - low).max()
    cameras = _cameras(holder)
    points, facing = surface.surface_cells(world, cameras if len(cameras) else surface.eyes_around(world), cell)
    if not (near := ((points > low - pad) & (points < high + pad)).all(1)).any():
        raise DualSplatError(f"{holder.name} has no solid surface to make a mesh of.")

    mesh = bpy.data.meshes.new(f"{holder.name} Proxy")
    mesh.from_pydata(points[near], [], [])
    clouds.write(mesh, FACING, "FLOAT_VECTOR", facing[near])
    proxy = clouds.child(mesh.name, mesh, holder.users_collection[0], holder)
    proxy.matrix_parent_inverse = holder.matrix_world.inverted_safe()
    proxy.modifiers.new("Skin", "NODES").node_group = group = _skin(cell)
    skinned = bpy.data.meshes.new_from_object(proxy.evaluated_get(context.evaluated_depsgraph_get()))
    proxy.modifiers.clear()
    clouds.replace_data(proxy, skinned)
    bpy.data.node_groups.remove(group)
    skinned.materials.clear()
    skinned.materials.append(_catcher(_main_lamp(context.scene) if CASTS_RAYS else None))
    proxy.display_type, proxy.visible_shadow, holder.visible_shadow = "WIRE", False, False
    if CASTS_RAYS:
        holder.visible_raycast = False
    return proxy


def _cameras(holder: Any) -> Floats:
    """[n, 3]: where its capture's cameras are, if it has a capture."""
    photos = next((c.dualsplat.photos for c in captures.every() if c.dualsplat.root == holder.parent), ())
    return np.array([photo.camera.matrix_world.translation for photo in photos if photo.camera])


def _skin(cell: float) -> Any:
    """Wrap the points in a volume's surface, and then draw that in until it lies on them."""
    tree, inputs = nodes.geometry_group("Skin")
    points = tree.add("GeometryNodeMeshToPoints", inputs[0])[0]
    volume = _sized(tree, "GeometryNodePointsToVolume", points, cell, {"Radius": 1.3 * cell})
    mesh = tree.add("GeometryNodeVolumeToMesh", volume)[0]
    nearest = tree.add("GeometryNodeProximity", points, target_element="POINTS")["Position"]
    normal = tree.add("GeometryNodeInputNormal")[0]
    lift = normal * (0.3 * cell)  # so that its shadows fall in front of the splats
    smooth = tree.add("GeometryNodeBlurAttribute", nearest, 3, data_type="FLOAT_VECTOR")[0]
    # The far side goes, because Cycles loses the splats that lie close between two surfaces.
    index, stored = tree.add("GeometryNodeSampleNearest", points)[0], tree.attribute(FACING, "FLOAT_VECTOR")
    facing = tree.add("GeometryNodeSampleIndex", points, stored, index, data_type="FLOAT_VECTOR")[0]
    unseen = tree.vector("DOT_PRODUCT", facing, normal) * -1 > 0.05
    mesh = tree.add("GeometryNodeSetPosition", mesh, None, smooth, lift)[0]
    return tree.finish(tree.add("GeometryNodeDeleteGeometry", mesh, unseen, domain="FACE")[0])


def _sized(tree: Tree, kind: str, geometry: Socket, cell: float, named: dict[str, object]) -> Socket:
    """Blender 5 turned this node's mode from a setting into an input."""
    if bpy.app.version < (5, 0):
        return tree.add(kind, geometry, named=named | {"Voxel Size": cell}, resolution_mode="VOXEL_SIZE")[0]
    return tree.add(kind, geometry, named={"Resolution Mode": "Size", "Voxel Size": cell} | named)[0]


def _main_lamp(scene: Any) -> Any:
    """The strongest sun, or else the strongest other lamp."""
    lamps = (lamp for lamp in scene.objects if lamp.type == "LIGHT" and not lamp.hide_render)
    return max(lamps, key=lambda lamp: (lamp.data.type == "SUN", lamp.data.energy), default=None)


def _catcher(lamp: Any) -> Any:
    """Clear, and darker where other objects are near or hide the lamp. Cycles' own catcher would hide the splats."""
    material, tree = nodes.material(CATCHER)
    light = tree.add("ShaderNodeAmbientOcclusion", samples=4)["AO"]  # it sees only what casts shadows
    light *= light
    if lamp:
        sun, position = lamp.data.type == "SUN", tree.add("ShaderNodeNewGeometry")["Position"]
        towards = _following(tree, lamp, 2) if sun else _following(tree, lamp, 3) - position
        length = 1e4 if sun else tree.vector("LENGTH", towards)
        ray = tree.add("ShaderNodeRaycast", named={"Direction": tree.vector("NORMALIZE", towards), "Length": length})
        light *= (ray["Is Hit"] - ray["Self Hit"]) * (SHADOW - 1) + 1  # the place's own shadows are in the splat
    tree.add("ShaderNodeOutputMaterial", tree.add("ShaderNodeBsdfTransparent", light)[0])
    return material


def _following(tree: Tree, holder: Any, column: int) -> Socket:
    """A column of an object's world matrix, through drivers that need no Python."""
    vector = tree.add("ShaderNodeCombineXYZ")[0]
    for row, socket in enumerate(vector.output.node.inputs):
        driver = socket.driver_add("default_value").driver
        driver.type, target = "AVERAGE", driver.variables.new().targets[0]
        target.id, target.data_path = holder, f"matrix_world[{column}][{row}]"
    return vector

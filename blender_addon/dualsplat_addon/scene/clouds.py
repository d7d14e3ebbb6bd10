"""Point clouds and their attributes, as arrays."""

from typing import Any

import bpy
import numpy as np
from numpy.typing import NDArray

from dualsplat_shared.arrays import Floats

# For each type of attribute: the name of its value, its width, and its numpy type.
TYPES: dict[str, tuple[str, int, type]] = {
    "BOOLEAN": ("value", 1, np.bool_),
    "INT": ("value", 1, np.int32),
    "FLOAT": ("value", 1, np.float32),
    "FLOAT_VECTOR": ("vector", 3, np.float32),
    "FLOAT4": ("vector", 4, np.float32),
    "FLOAT_COLOR": ("color", 4, np.float32),
    "QUATERNION": ("value", 4, np.float32),
}


def make_cloud(name: str, positions: Floats) -> Any:
    if "resize" in bpy.types.PointCloud.bl_rna.functions:
        cloud = bpy.data.pointclouds.new(name)
        cloud.resize(len(positions))
    else:
        cloud = _converted(name, len(positions))
    write(cloud, "position", "FLOAT_VECTOR", positions)
    return cloud


def _converted(name: str, count: int) -> Any:
    """Blender 4.5 can size a point cloud only by converting a mesh."""
    mesh, scene = bpy.data.meshes.new(name), bpy.data.scenes.new(name)
    mesh.vertices.add(count)
    carrier = bpy.data.objects.new(name, mesh)
    scene.collection.objects.link(carrier)
    # In a scene of its own, so that the artist's selection and mode do not matter and do not change.
    chosen = {"active_object": carrier, "object": carrier, "selected_editable_objects": [carrier]}
    with bpy.context.temp_override(scene=scene, view_layer=scene.view_layers[0], **chosen):
        carrier.select_set(True)
        bpy.ops.object.convert(target="POINTCLOUD")
    cloud = carrier.data
    bpy.data.batch_remove([carrier, mesh, scene])
    return cloud


def write(data: Any, name: str, kind: str, values: NDArray[Any]) -> None:
    attribute = data.attributes.get(name) or data.attributes.new(name, kind, "POINT")
    key, _, dtype = TYPES[attribute.data_type]
    attribute.data.foreach_set(key, np.ascontiguousarray(values, dtype).ravel())


def read(data: Any, name: str) -> NDArray[Any]:
    attribute = data.attributes[name]
    key, width, dtype = TYPES[attribute.data_type]
    values: NDArray[Any] = np.empty((len(attribute.data), width), dtype)
    attribute.data.foreach_get(key, values.ravel())
    return values if width > 1 else values[:, 0]


def replace_data(holder: Any, data: Any) -> None:
    """Give an object other points, and free the old ones unless a duplicate uses them."""
    old, holder.data = holder.data, data
    if not old.users:
        bpy.data.batch_remove([old])


def child(name: str, data: Any, collection: Any, parent: Any) -> Any:
    made = bpy.data.objects.new(name, data)
    collection.objects.link(made)
    made.parent = parent
    return made


def delete(holder: Any) -> None:
    bpy.data.batch_remove([holder, holder.data] if holder.data and holder.data.users == 1 else [holder])

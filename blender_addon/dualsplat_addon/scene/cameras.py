"""A photo's camera, as a Blender camera."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import bpy
import numpy as np
from mathutils import Matrix

from dualsplat_shared.capture import Camera, Intrinsics, Lens

SENSOR = 36.0  # mm
FROM_BLENDER = np.diag([1.0, -1, -1, 1])  # a Blender camera looks along -Z, with Y up


def make_camera(name: str, photos: Path) -> Any:
    """Return a camera object with the photo `name`, below `photos`, as its background."""
    data = bpy.data.cameras.new(name)
    data.display_size, data.clip_start, data.clip_end, data.show_background_images = 0.2, 0.02, 10_000, True
    background = data.background_images.new()
    background.image = bpy.data.images.load(str(photos / name))  # reads nothing until it is drawn
    background.alpha, background.frame_method = 1.0, "STRETCH"
    return bpy.data.objects.new(name, data)


def set_calibration(obj: Any, camera: Camera, root_from_run: Matrix, unit: float) -> None:
    """Give `obj` the intrinsics and pose of `camera`.

    `unit` is a metre in the root's frame. The object is scaled by it, so that Blender's sizes are in metres.
    """
    intrinsics, data = camera.intrinsics, obj.data
    data.sensor_fit, data.sensor_width, data.lens = "HORIZONTAL", SENSOR, intrinsics.fx * SENSOR / intrinsics.width
    data.shift_x = 0.5 - intrinsics.cx / intrinsics.width
    data.shift_y = (intrinsics.cy - intrinsics.height / 2) / intrinsics.width * intrinsics.fx / intrinsics.fy
    obj.matrix_basis = root_from_run @ Matrix(np.linalg.inv(camera.camera_from_world) @ FROM_BLENDER)
    obj.scale = unit, unit, unit


def remember(photo: Any, inner: Intrinsics) -> None:
    photo.intrinsics = json.dumps(vars(inner) | {"lens": asdict(inner.lens) if inner.distorted else {}})


def intrinsics(photo: Any) -> Intrinsics:
    values = json.loads(photo.intrinsics)
    return Intrinsics(**values | {"lens": Lens(**values["lens"])})


def render_format(inner: Intrinsics) -> dict[str, float]:
    """Blender takes a camera's aspect from the scene. These are the scene's render settings that give this one's."""
    return {
        "resolution_x": inner.width,
        "resolution_y": inner.height,
        "pixel_aspect_x": max(1, inner.fy / inner.fx),
        "pixel_aspect_y": max(1, inner.fx / inner.fy),
    }

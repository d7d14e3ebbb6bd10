"""Painting marks with Blender's own brush, on a canvas that fills the camera's frame."""

from pathlib import Path
from typing import Any

import bpy
import numpy as np
from PIL import Image

from dualsplat_shared import marks, pictures
from dualsplat_shared.edits import Edits, marks_size
from dualsplat_shared.run import RunFolder

from . import cameras, clouds, viewing

CANVAS = "DualSplat Canvas"
PHOTO_OVER_CANVAS = 0.55  # its opacity


def canvas() -> Any:
    return bpy.data.objects.get(CANVAS)


def begin(context: Any, run: RunFolder, photo: Any) -> None:
    inner, camera = cameras.intrinsics(photo), photo.camera
    scratch = Path(bpy.app.tempdir, "dualsplat-canvas.png")
    Edits(run).import_painted_masks()
    initial_marks = pictures.read_marks(run.marks(photo.name), marks_size(inner.height, inner.width))
    Image.fromarray(marks.to_picture(initial_marks)[..., :3]).save(scratch)
    image = bpy.data.images.load(str(scratch))

    # Just beyond the near plane, so that nothing in the scene gets between it and the brush.
    corners = [
        corner * (2 * camera.data.clip_start / -corner.z) for corner in camera.data.view_frame(scene=context.scene)
    ]
    mesh = bpy.data.meshes.new(CANVAS)
    mesh.from_pydata(corners, [], [(3, 2, 1, 0)])
    mesh.uv_layers.new().uv.foreach_set("vector", (0, 1, 0, 0, 1, 0, 1, 1))
    plane = clouds.child(CANVAS, mesh, context.scene.collection, camera)
    plane.hide_render, plane["run"], plane["photo"], plane["image"] = True, str(run.root), photo.name, image
    plane["initial_marks"] = initial_marks.tobytes()

    if context.object and context.object.mode != "OBJECT":
        bpy.ops.object.mode_set(mode="OBJECT")
    context.view_layer.objects.active = plane
    paint = context.tool_settings.image_paint
    paint.mode, paint.canvas = "IMAGE", image
    bpy.ops.object.mode_set(mode="TEXTURE_PAINT")
    _set_photo_opacity(camera, PHOTO_OVER_CANVAS)


def dip(context: Any, mark: int) -> None:
    """Load the brush with a mark's colour."""
    paint = context.tool_settings.image_paint
    shared = getattr(paint, "unified_paint_settings", None) or context.tool_settings.unified_paint_settings
    for owner in filter(None, (shared, paint.brush)):
        owner.color = marks.COLOURS[mark, :3] / 255


def finish(context: Any) -> None:
    """Keep what was painted as one step that can be undone, and put the canvas away."""
    if not (plane := canvas()):
        return
    image = plane["image"]
    pixels = np.empty((image.size[1], image.size[0], 4), np.float32)
    image.pixels.foreach_get(pixels.ravel())
    painted_marks = marks.from_picture((pixels[::-1] * 255).round().astype(np.uint8))
    # Only what the brush changed is applied, so marks that another tool has made meanwhile stay.
    is_changed = painted_marks != np.frombuffer(plane["initial_marks"], np.uint8).reshape(painted_marks.shape)
    with Edits(RunFolder(Path(plane["run"]))).step() as step:
        for mark in np.unique(painted_marks[is_changed]).tolist():
            step.mark(plane["photo"], is_changed & (painted_marks == mark), mark)
    if plane.mode != "OBJECT":
        with context.temp_override(active_object=plane, object=plane):
            bpy.ops.object.mode_set(mode="OBJECT")
    _set_photo_opacity(plane.parent, 1.0)
    clouds.delete(plane)
    bpy.data.images.remove(image)
    viewing.forget()


def _set_photo_opacity(camera: Any, opacity: float) -> None:
    if camera and camera.data.background_images:
        camera.data.background_images[0].alpha = opacity

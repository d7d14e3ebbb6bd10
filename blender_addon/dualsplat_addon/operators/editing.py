"""The artist's say in the masks."""

from typing import Any

from bpy.props import EnumProperty, FloatProperty
from bpy_extras.view3d_utils import location_3d_to_region_2d

from dualsplat_shared import marks
from dualsplat_shared.edits import Edits
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.run import RunFolder

from ..backend import activities, jobs
from ..scene import captures, painting, places, viewing
from .base import Action, CaptureAction
from .cleaning import ResultAction
from .pointing import Pointing

MARKS = {"REMOVE": marks.REMOVE, "KEEP": marks.KEEP, "ERASE": marks.NO_OPINION}
REMOVE = ("REMOVE", "Remove", "Not part of the place")
KEEP = ("KEEP", "Keep", "Part of the place")
ERASE = ("ERASE", "Erase", "Leave it to the automatic mask")


def _photo(context: Any) -> tuple[Any, Any]:
    if seen := viewing.looked_through(context.scene):
        return seen
    raise DualSplatError("Look through one of the capture's cameras first.")


def _run(collection: Any) -> RunFolder:
    if run := places.run_of(captures.data(collection)):
        return run
    raise DualSplatError("This capture has no run yet. Press Clean.")


class DUALSPLAT_OT_click(Pointing, ResultAction):
    """Click on things in the photo. Each is outlined, here and in the other photos"""

    bl_idname, bl_label = "dualsplat.click", "Click"
    hint = "Click on a thing in the photo."

    mark: EnumProperty(items=[REMOVE, KEEP])
    x: FloatProperty(description="As a share of the photo's width")
    y: FloatProperty(description="As a share of the photo's height, from its top")

    def invoke(self, context: Any, event: Any) -> set[str]:
        painting.finish(context)
        try:
            collection, photo = _photo(context)
            jobs.prepare(collection, photo.name)
        except DualSplatError as error:
            self.report({"ERROR"}, str(error))
            return {"CANCELLED"}
        viewing.look_through(context, photo.camera)
        return super().invoke(context, event)

    def clicked(self, context: Any, region: Any, pixel: tuple[int, int]) -> bool:
        camera, view = context.scene.camera, region.data
        if view.view_perspective != "CAMERA":
            return True
        _, bottom_right, _, top_left = (
            location_3d_to_region_2d(region, view, camera.matrix_world @ corner)
            for corner in camera.data.view_frame(scene=context.scene)
        )
        self.x, self.y = ((pixel[axis] - top_left[axis]) / (bottom_right[axis] - top_left[axis]) for axis in (0, 1))
        if 0 <= self.x <= 1 and 0 <= self.y <= 1:
            self.execute(context)
        return False

    def act(self, context: Any) -> None:
        collection, photo = _photo(context)
        jobs.click(collection, photo.name, self.x, self.y, MARKS[self.mark])


class DUALSPLAT_OT_paint(ResultAction):
    """Paint on this photo with Blender's brush"""

    bl_idname, bl_label = "dualsplat.paint", "Paint"

    mark: EnumProperty(items=[REMOVE, KEEP, ERASE])

    def act(self, context: Any) -> None:
        collection, photo = _photo(context)
        if not painting.canvas():
            viewing.look_through(context, photo.camera)
            painting.begin(context, _run(collection), photo)
        painting.dip(context, MARKS[self.mark])


class DUALSPLAT_OT_finish_painting(Action):
    """Keep what you have painted"""

    bl_idname, bl_label = "dualsplat.finish_painting", "Done"

    def act(self, context: Any) -> None:
        painting.finish(context)


class DUALSPLAT_OT_undo_edit(CaptureAction):
    """Take back the last click or painting, in every photo that it reached"""

    bl_idname, bl_label = "dualsplat.undo_edit", "Undo Edit"

    def act(self, context: Any) -> str:
        painting.finish(context)
        collection = captures.active(context)
        activities.errors.pop(collection.session_uid, None)
        photos = Edits(_run(collection)).undo()
        return f"Took back the edit in {photos} photos." if photos else "There is no edit to take back."


CLASSES = (DUALSPLAT_OT_click, DUALSPLAT_OT_paint, DUALSPLAT_OT_finish_painting, DUALSPLAT_OT_undo_edit)

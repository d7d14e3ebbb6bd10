"""Bringing in captures, runs and splats."""

from pathlib import Path
from typing import Any

import bpy
from bpy.props import EnumProperty, StringProperty
from mathutils import Matrix

from dualsplat_shared.capture import needs_solving
from dualsplat_shared.run import RunFolder
from dualsplat_shared.splats import FORMATS, UP_AXES, read_georeference, read_splats

from .. import preferences
from ..backend import jobs, process
from ..scene import captures, clouds, overwrite_guard, results, splats
from .base import Action, select_only, show_colours

AXES = [(key, axes.label, axes.description) for key, axes in UP_AXES.items()]
FORMAT_AXES = ("auto", "By Format", "Y Up for SPZ, as its specification says, and Y Down for the other formats")


def resolve_axes(axes: str, path: Path) -> str:
    """Return `axes`, with FORMAT_AXES replaced by the key in UP_AXES for the format of `path`."""
    if axes != FORMAT_AXES[0]:
        return axes
    return "y_up" if path.suffix.lower() == ".spz" else "y_down"


class _FromFile(Action):
    bl_options = {"REGISTER", "UNDO"}

    def invoke(self, context: Any, event: Any) -> set[str]:
        if self.filepath:  # it was dropped
            return self.execute(context)
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}

    @property
    def path(self) -> Path:
        return Path(bpy.path.abspath(self.filepath)).absolute()


class DUALSPLAT_OT_import_capture(_FromFile):
    """Import a capture (its folder, a pose file, a video or a folder of photos), or a run that was made elsewhere"""

    bl_idname, bl_label = "dualsplat.import_capture", "Import Capture"

    filepath: StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE"})

    def act(self, context: Any) -> str:
        path = self.path
        folder = path if path.is_dir() else path.parent
        if RunFolder(folder).record.is_file():
            collection = results.open_run(context, folder)
        elif needs_solving(path):
            if preferences.current().where != "REMOTE":
                process.python()  # says so if there is no backend
            jobs.solve(captures.new_collection(context, path))
            return "Solving the cameras. The DualSplat tab of the sidebar shows the progress."
        else:
            collection = captures.import_capture(context, path)
        show_colours(context)
        for warning in collection.dualsplat.warnings.splitlines():
            self.report({"WARNING"}, warning)
        return f"Imported {len(collection.dualsplat.photos)} cameras."


class DUALSPLAT_OT_import_splat(_FromFile):
    """Import a Gaussian splat: PLY, compressed PLY, SPZ, .splat or SOG"""

    bl_idname, bl_label = "dualsplat.import_splat", "Import Splat"

    filepath: StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE"})
    filter_glob: StringProperty(default=";".join(f"*{extension}" for extension in FORMATS), options={"HIDDEN"})
    axes: EnumProperty(name="Axes", items=[FORMAT_AXES, *AXES])

    def act(self, context: Any) -> str:
        read = read_splats(self.path, warn=lambda text: self.report({"WARNING"}, text))
        georeference = read_georeference(self.path)
        overwrite_guard.forget_export(self.path)
        name = self.path.name.partition(".")[0]
        holder = clouds.child(name, splats.make_data(name, read), context.collection, None)
        holder.matrix_world = Matrix(UP_AXES[resolve_axes(self.axes, self.path)].from_blender.T)
        splats.set_matrix(holder.data, splats.GEOREFERENCE, georeference)
        splats.show(holder, context.scene)
        select_only(context, holder)
        if not splats.NATIVE:
            show_colours(context)
        return f"Imported {len(read):,} splats."


CLASSES = (DUALSPLAT_OT_import_capture, DUALSPLAT_OT_import_splat)

"""Writing splats, masks and cameras."""

from pathlib import Path
from typing import Any

import bpy
from bpy.props import BoolProperty, EnumProperty, IntProperty, StringProperty

from dualsplat_shared.splats import FORMATS

from ..scene import captures, exporting, overwrite_guard, results, splats
from .base import Action, CaptureAction, SplatAction, active_splat
from .importing import AXES, FORMAT_AXES, resolve_axes

FRAMES = [*AXES, (exporting.CAPTURE_FRAME, "As Captured", "The frame of the capture's own cameras")]


def _list_exported_objects(context: Any) -> list[Any]:
    """Return the visible splats that are selected, or else the panel's splat, or else all of them."""
    visible = [obj for obj in context.view_layer.objects if splats.is_splat(obj) and obj.visible_get()]
    visible = [obj for obj in visible if results.PREVIEW not in obj]
    selected = [obj for obj in visible if obj.select_get()]
    return selected or [obj for obj in visible if obj == active_splat(context)] or visible


class _Export:
    overwrite: BoolProperty(
        name="Overwrite",
        description="Also replace files that are not earlier exports. Those of a capture or a run are never replaced",
        options={"SKIP_SAVE"},
    )


class DUALSPLAT_OT_export_splat(_Export, SplatAction):
    """Write the selected splats as one file, with their crops, deletions and transforms baked in"""

    bl_idname, bl_label = "dualsplat.export_splat", "Export Splat"

    filepath: StringProperty(subtype="FILE_PATH")
    format: EnumProperty(name="Format", items=[(key, kind.label, key) for key, kind in FORMATS.items()])
    axes: EnumProperty(name="Axes", items=[FORMAT_AXES, *FRAMES])
    degree: IntProperty(
        name="SH Degree", description="How finely colours change with the view", default=3, min=0, max=3
    )
    count: IntProperty(name="At Most", description="Splats. The least visible go first. 0 keeps all", min=0)
    total: IntProperty(options={"HIDDEN", "SKIP_SAVE"})

    def invoke(self, context: Any, event: Any) -> set[str]:
        objects = _list_exported_objects(context)
        self.filepath = self.filepath or f"{bpy.path.clean_name(active_splat(context).name)}{self.format}"
        self.total = sum(len(splats.visible(obj, context)) for obj in objects)
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}

    def check(self, context: Any) -> bool:
        """Keep the name's ending on the chosen format."""
        before = self.filepath
        self.filepath = before[: len(before) - len(self._ending())] + self.format
        return bool(self.filepath != before)

    def draw(self, context: Any) -> None:
        self.layout.use_property_split, self.layout.use_property_decorate = True, False
        for name in ("format", "axes", "degree", "count", "overwrite"):
            self.layout.prop(self, name)
        count = min(self.count or self.total, self.total)
        size = FORMATS[self.format].estimated_bytes(count, self.degree)
        self.layout.label(text=f"{count:,} splats, about {size / 1e6:.1f} MB")
        if not self.overwrite and overwrite_guard.list_foreign_files(exporting.list_splat_paths(self._get_path())):
            self.layout.label(text="This file exists: tick Overwrite", icon="ERROR")

    def act(self, context: Any) -> str:
        path = self._get_path()
        objects = _list_exported_objects(context)
        axes = resolve_axes(self.axes, path)
        count = exporting.export_splats(objects, context, path, axes, self.degree, self.count, self.overwrite)
        return f"Wrote {count:,} splats to {path.name}: {path.stat().st_size / 1e6:.1f} MB."

    def _get_path(self) -> Path:
        return Path(bpy.path.abspath(self.filepath if self._ending() else self.filepath + self.format))

    def _ending(self) -> str:
        return max((ending for ending in FORMATS if self.filepath.lower().endswith(ending)), key=len, default="")


class _ToFolder(_Export, Action):
    def invoke(self, context: Any, event: Any) -> set[str]:
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}

    @property
    def folder(self) -> Path:
        return Path(bpy.path.abspath(self.directory))


class DUALSPLAT_OT_export_masks(_ToFolder, CaptureAction):
    """Write a mask for each photo, with your marks, for another trainer"""

    bl_idname, bl_label = "dualsplat.export_masks", "Export Masks"

    directory: StringProperty(subtype="DIR_PATH")
    style: EnumProperty(name="For", items=[(key, *words) for key, words in exporting.MASK_STYLES.items()])

    def act(self, context: Any) -> str:
        count = exporting.export_masks(captures.active(context), self.folder, self.style, self.overwrite)
        return f"Wrote {count} masks."


class DUALSPLAT_OT_export_cameras(_ToFolder, CaptureAction):
    """Write the cameras as a COLMAP model, in the same frame as a splat that is exported with these axes"""

    bl_idname, bl_label = "dualsplat.export_cameras", "Export Cameras"

    directory: StringProperty(subtype="DIR_PATH")
    axes: EnumProperty(name="Axes", items=FRAMES)

    def act(self, context: Any) -> str:
        context.view_layer.update()
        exporting.export_cameras(captures.active(context), self.folder, self.axes, self.overwrite)
        return f"Wrote the cameras to {self.folder}."


CLASSES = (DUALSPLAT_OT_export_splat, DUALSPLAT_OT_export_masks, DUALSPLAT_OT_export_cameras)

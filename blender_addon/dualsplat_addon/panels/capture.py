"""Importing and cleaning."""

import os
from typing import Any

from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.plan import GPU_CORES, Plan, duration

from .. import preferences
from ..backend import activities
from ..operators.cleaning import has_result
from ..scene import cameras, captures
from .parts import Panel, paragraph, status
from .setup import draw_setup


def estimate(stored: Any) -> str:
    chosen = preferences.current()
    gpu = chosen.engine != "cpu" and chosen.found_engine != "cpu" and (chosen.found_engine or chosen.where == "REMOTE")
    try:
        settings, inner = captures.settings(stored), cameras.intrinsics(stored.photos[0])
    except DualSplatError as error:
        return str(error)
    plan = Plan.make(settings, len(stored.photos) - len(settings.leave_out), (inner.width, inner.height), bool(gpu))
    seconds = sum(plan.seconds(settings, GPU_CORES if gpu else os.cpu_count() or 1).values())
    return f"{plan.photos} photos at {plan.side} px: roughly {duration(round(seconds, -1))}"


class DUALSPLAT_PT_capture(Panel):
    bl_label = "Capture"

    def draw(self, context: Any) -> None:
        layout, collection = self.layout, captures.active(context)
        if len(captures.every()) > 1:
            layout.prop(context.scene.dualsplat, "capture", text="")
        layout.operator("dualsplat.import_capture", icon="IMPORT")
        if not collection:
            return
        stored, key = collection.dualsplat, collection.session_uid
        if status(layout, context, key):
            paragraph(layout, context, preferences.current().found_device, "MEMORY")
        elif stored.photos:
            layout.row().prop(stored, "preset", expand=True)
            paragraph(layout, context, estimate(stored), "TIME")
            row = layout.row()
            row.scale_y = 1.6
            row.operator("dualsplat.clean", icon="SHADERFX")
            if has_result(context):
                row = layout.row(align=True)
                row.operator("dualsplat.report", icon="FILE_TEXT")
                row.operator("dualsplat.load_result", text="Reload", icon="FILE_REFRESH")
        else:
            layout.operator("dualsplat.clean", text="Solve Cameras", icon="CAMERA_DATA")
        for warning in activities.running[key].notices if activities.busy(key) else stored.warnings.splitlines():
            paragraph(layout, context, warning, "INFO")


class DUALSPLAT_PT_options(Panel):
    bl_label, bl_parent_id, bl_options = "Options", "DUALSPLAT_PT_capture", {"DEFAULT_CLOSED"}

    def draw(self, context: Any) -> None:
        if collection := captures.active(context):
            column = self.layout.column()
            column.use_property_split, column.use_property_decorate = True, False
            for name in ("side", "steps", "splats", "masks", "plain", "outlive"):
                column.prop(collection.dualsplat, name)
        draw_setup(self.layout.box(), context)


CLASSES = (DUALSPLAT_PT_capture, DUALSPLAT_PT_options)

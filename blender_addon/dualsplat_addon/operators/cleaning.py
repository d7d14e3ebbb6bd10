"""Cleaning a capture, and looking at the result."""

from typing import Any

import bpy
from bpy.props import IntProperty

from dualsplat_shared.tasks import Clean, Update

from ..backend import jobs
from ..scene import captures, painting, places, results, viewing
from .base import Action, CaptureAction


def has_result(context: Any) -> bool:
    collection = captures.active(context)
    run = collection and places.run_of(collection.dualsplat)
    return bool(run and run.splat.is_file())


class ResultAction(CaptureAction):
    @classmethod
    def poll(cls, context: Any) -> bool:
        return super().poll(context) and has_result(context)


class DUALSPLAT_OT_clean(CaptureAction):
    """Find the passers-by, and train a splat without them. A run that was stopped goes on where it was"""

    bl_idname, bl_label = "dualsplat.clean", "Clean"

    def invoke(self, context: Any, event: Any) -> Any:
        if not has_result(context):
            return self.execute(context)
        message = "This trains the splat anew. Your marks on the photos are kept."
        return context.window_manager.invoke_confirm(self, event, message=message, confirm_text="Clean Again")

    def act(self, context: Any) -> None:
        painting.finish(context)
        collection = captures.active(context)
        if collection.dualsplat.photos:
            jobs.train(collection, Clean(captures.settings(collection.dualsplat, overwrite=True)))
        else:
            jobs.solve(collection)


class DUALSPLAT_OT_update(ResultAction):
    """Retrain the present splat with your marks, and fill in what was behind"""

    bl_idname, bl_label = "dualsplat.update", "Update"

    def act(self, context: Any) -> None:
        painting.finish(context)
        collection = captures.active(context)
        jobs.train(collection, Update(captures.settings(collection.dualsplat)))


class DUALSPLAT_OT_load_result(ResultAction):
    """Read the splat from the run folder again"""

    bl_idname, bl_label, bl_options = "dualsplat.load_result", "Reload Result", {"UNDO"}

    def act(self, context: Any) -> None:
        results.load(captures.active(context), context.scene)


class DUALSPLAT_OT_report(ResultAction):
    """Open the run's report: each photo beside its mask and its clean render"""

    bl_idname, bl_label = "dualsplat.report", "Report"

    def act(self, context: Any) -> None:
        if run := places.run_of(captures.active(context).dualsplat):
            bpy.ops.wm.url_open(url=run.report.as_uri())


class DUALSPLAT_OT_step(Action):
    """Look through the next or the previous camera of the list (Page Down, Page Up)"""

    bl_idname, bl_label = "dualsplat.step", "Next Photo"

    by: IntProperty(default=1)

    @classmethod
    def poll(cls, context: Any) -> bool:
        collection = captures.active(context)
        return bool(collection and collection.dualsplat.photos)

    def act(self, context: Any) -> None:
        stored, seen = captures.active(context).dualsplat, viewing.looked_through(context.scene)
        order = captures.in_order(stored, context.scene.dualsplat.order)
        here = stored.photos.find(seen[1].name) if seen and seen[0].dualsplat == stored else -1
        stored.chosen = order[(order.index(here) + self.by) % len(order) if here >= 0 else 0]


CLASSES = (DUALSPLAT_OT_clean, DUALSPLAT_OT_update, DUALSPLAT_OT_load_result, DUALSPLAT_OT_report, DUALSPLAT_OT_step)

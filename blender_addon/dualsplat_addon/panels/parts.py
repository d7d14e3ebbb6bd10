"""What several panels draw."""

import textwrap
from typing import Any

import bpy

from dualsplat_shared.plan import duration

from ..backend import activities

CHARACTER_WIDTH = 6.6  # pixels, on average


class Panel(bpy.types.Panel):
    bl_space_type, bl_region_type, bl_category = "VIEW_3D", "UI", "DualSplat"


def paragraph(layout: Any, context: Any, text: str, icon: str = "NONE") -> None:
    """A label does not wrap by itself."""
    width = (context.region.width if context.region else 400) / (context.preferences.system.ui_scale or 1) - 70
    column = layout.column(align=True)
    for number, line in enumerate(textwrap.wrap(text, max(20, int(width / CHARACTER_WIDTH)))):
        column.label(text=line, icon=icon if not number else "NONE" if icon == "NONE" else "BLANK1", translate=False)


def status(layout: Any, context: Any, key: int) -> bool:
    """Draw an activity's progress, or why the last one failed. Returns whether one is running."""
    if error := activities.errors.get(key):
        box = layout.box()
        paragraph(box, context, error, "ERROR")
        box.operator("dualsplat.log", icon="TEXT")
    if not activities.busy(key):
        return False
    activity = activities.running[key]
    paragraph(layout, context, activity.title)
    left = "" if activity.seconds_left is None else f", about {duration(activity.seconds_left)} left"
    row = layout.row(align=True)
    row.progress(factor=activity.share, text=f"{activity.share:.0%}{left}")
    row.operator("dualsplat.cancel", text="", icon="X").key = key
    return True

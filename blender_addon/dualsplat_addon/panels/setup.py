"""The set-up, which the preferences show too."""

from typing import Any

from dualsplat_shared import platforms

from .. import preferences
from ..backend import activities, installer, process
from .parts import Panel, paragraph, status


def is_ready() -> bool:
    chosen = preferences.current()
    if activities.SETUP in activities.running:
        return False
    if chosen.where == "OWN":
        return process.find_installed_python() is not None
    return bool(chosen.code if chosen.where == "REMOTE" else chosen.found_engine)


def draw_setup(layout: Any, context: Any) -> None:
    chosen = preferences.current()
    layout.prop(chosen, "where", text="")
    if status(layout, context, activities.SETUP):
        return
    if chosen.where == "REMOTE":
        layout.prop(chosen, "code", text="Code")
    elif chosen.where == "EXISTING":
        layout.prop(chosen, "existing", text="")
        layout.operator("dualsplat.check")
    elif reason := platforms.get_unsupported_reason():
        paragraph(layout, context, f"{reason} Another computer can do the cleaning.", "INFO")
        layout.prop_enum(chosen, "where", "REMOTE")
        return
    elif process.find_installed_python():
        row = layout.row(align=True)
        row.operator("dualsplat.check")
        row.operator("dualsplat.install", text="Reinstall")
    else:
        gigabytes = installer.get_download_gigabytes()
        paragraph(layout, context, f"Cleaning needs a backend: a download of about {gigabytes:g} GB.")
        layout.operator("dualsplat.install", icon="IMPORT")
        return
    if chosen.found_engine:
        layout.prop(chosen, "engine")
        paragraph(
            layout,
            context,
            f"Trains with {chosen.found_engine}: {chosen.found_device}. {chosen.found_reason}",
            "CHECKMARK",
        )


class DUALSPLAT_PT_setup(Panel):
    bl_label = "Set-up"

    @classmethod
    def poll(cls, context: Any) -> bool:
        return not is_ready()

    def draw(self, context: Any) -> None:
        draw_setup(self.layout, context)


CLASSES = (DUALSPLAT_PT_setup,)

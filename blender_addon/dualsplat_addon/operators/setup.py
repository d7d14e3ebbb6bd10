"""Getting a backend."""

from typing import Any

import bpy
from bpy.props import IntProperty

from dualsplat_shared import platforms
from dualsplat_shared.errors import DualSplatError

from ..backend import activities, installer, process
from .base import Action


class DUALSPLAT_OT_install(Action):
    """Download and install the backend, which does the cleaning, into a folder of its own"""

    bl_idname, bl_label = "dualsplat.install", "Install Backend"

    def invoke(self, context: Any, event: Any) -> Any:
        if platforms.get_unsupported_reason():
            return self.execute(context)
        size = f"This downloads about {installer.get_download_gigabytes():g} GB. You can go on working meanwhile."
        return context.window_manager.invoke_confirm(self, event, message=size, confirm_text="Install")

    def act(self, context: Any) -> None:
        process.check_system_supported()
        if not bpy.app.online_access:
            raise DualSplatError("Blender is offline. Allow online access in Preferences > System.")
        if any(map(activities.busy, activities.running)):
            raise DualSplatError("A job is running. Wait for it, or cancel it.")
        process.close_all()
        activities.start(activities.SETUP, activities.Activity(installer.install_backend()))


class DUALSPLAT_OT_check(Action):
    """Take a real training step, and say which engine will be used"""

    bl_idname, bl_label = "dualsplat.check", "Check"

    def act(self, context: Any) -> None:
        activities.start(activities.SETUP, activities.Activity(installer.check_backend()))


class DUALSPLAT_OT_cancel(Action):
    """Stop. A run goes on from here when you press Clean again"""

    bl_idname, bl_label, bl_options = "dualsplat.cancel", "Cancel", {"INTERNAL"}

    key: IntProperty(default=-1, options={"HIDDEN", "SKIP_SAVE"})

    def act(self, context: Any) -> None:
        for key in [self.key] if self.key >= 0 else list(activities.running):
            activities.cancel(key)


class DUALSPLAT_OT_log(Action):
    """Open the backend's log"""

    bl_idname, bl_label = "dualsplat.log", "Show Log"

    def act(self, context: Any) -> None:
        process.log_path().touch()
        bpy.ops.wm.path_open(filepath=str(process.log_path()))


CLASSES = (DUALSPLAT_OT_install, DUALSPLAT_OT_check, DUALSPLAT_OT_cancel, DUALSPLAT_OT_log)

"""The ways in from outside the sidebar: the File menu, drag and drop, and keys."""

from typing import Any

import bpy

from dualsplat_shared.capture.names import VIDEO_SUFFIXES
from dualsplat_shared.splats import FORMATS

KEYS = {"PAGE_DOWN": 1, "PAGE_UP": -1}

_keys: list[tuple[Any, Any]] = []


class _Drop:
    @classmethod
    def poll_drop(cls, context: Any) -> bool:
        return bool(context.area and context.area.type == "VIEW_3D")


class DUALSPLAT_FH_capture(_Drop, bpy.types.FileHandler):
    bl_label = "DualSplat Capture"
    bl_import_operator = "dualsplat.import_capture"
    bl_file_extensions = ";".join((".bin", ".txt", ".json", ".xml", ".sfm", *VIDEO_SUFFIXES))


class DUALSPLAT_FH_splat(_Drop, bpy.types.FileHandler):
    bl_label = "Gaussian Splat (DualSplat)"
    bl_import_operator = "dualsplat.import_splat"
    bl_file_extensions = ";".join(extension for extension in FORMATS if extension.count(".") == 1)


def _imports(menu: Any, context: Any) -> None:
    menu.layout.operator("dualsplat.import_capture", text="Capture or Run (DualSplat)")
    menu.layout.operator("dualsplat.import_splat", text="Gaussian Splat (DualSplat)")


def _exports(menu: Any, context: Any) -> None:
    menu.layout.operator("dualsplat.export_splat", text="Gaussian Splat (DualSplat)")


CLASSES = (DUALSPLAT_FH_capture, DUALSPLAT_FH_splat)


def register() -> None:
    bpy.types.TOPBAR_MT_file_import.append(_imports)
    bpy.types.TOPBAR_MT_file_export.append(_exports)
    if configuration := bpy.context.window_manager.keyconfigs.addon:
        keymap = configuration.keymaps.new(name="3D View", space_type="VIEW_3D")
        for key, by in KEYS.items():
            item = keymap.keymap_items.new("dualsplat.step", key, "PRESS", repeat=True)
            item.properties.by = by
            _keys.append((keymap, item))


def unregister() -> None:
    while _keys:
        keymap, item = _keys.pop()
        keymap.keymap_items.remove(item)
    bpy.types.TOPBAR_MT_file_import.remove(_imports)
    bpy.types.TOPBAR_MT_file_export.remove(_exports)

"""DualSplat for Blender. Licensed GPL-3.0-or-later, as Blender requires of an add-on."""

import bpy

from . import handlers, menus, operators, panels, preferences, properties

_register_classes, _unregister_classes = bpy.utils.register_classes_factory(
    (*properties.CLASSES, *preferences.CLASSES, *operators.CLASSES, *panels.CLASSES, *menus.CLASSES)
)


def register() -> None:
    _register_classes()
    for part in (properties, menus, handlers):
        part.register()


def unregister() -> None:
    for part in (handlers, menus, properties):
        part.unregister()
    _unregister_classes()

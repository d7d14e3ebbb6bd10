"""Which backend to use."""

from pathlib import Path
from typing import Any

import bpy
from bpy.props import EnumProperty, StringProperty

from dualsplat_shared.files import write_secret

from .properties import SETTINGS


def user_folder() -> Path:
    return Path(bpy.utils.extension_path_user(__package__, create=True))


def current() -> Any:
    return bpy.context.preferences.addons[__package__].preferences


def _read_code(_: object) -> str:
    path = user_folder() / "pairing-code"
    return path.read_text() if path.is_file() else ""


def _write_code(_: object, code: str) -> None:
    write_secret(user_folder() / "pairing-code", code)


class Preferences(bpy.types.AddonPreferences):
    bl_idname = __package__

    where: EnumProperty(
        name="Backend",
        items=[
            ("OWN", "This Computer", "A backend that the add-on installs for itself"),
            ("EXISTING", "Existing Install", "A Python environment that has DualSplat already"),
            ("REMOTE", "Another Computer", "A machine that runs `dualsplat serve --listen`"),
        ],
    )
    existing: StringProperty(name="Environment", description="Its folder, or its Python", subtype="FILE_PATH")
    # Preferences are saved as a .blend file too, so the code is kept in a private file of its own.
    code: StringProperty(
        name="Pairing Code",
        description="From `dualsplat pair` on the other machine",
        subtype="PASSWORD",
        get=_read_code,
        set=_write_code,
    )
    engine: EnumProperty(name="Engine", items=[(name, name.title(), "") for name in SETTINGS["engine"]["choices"]])
    found_engine: StringProperty(description="What the backend last said that it trains with")
    found_device: StringProperty()
    found_reason: StringProperty()

    def draw(self, context: Any) -> None:
        from .panels.setup import draw_setup

        draw_setup(self.layout, context)


CLASSES = (Preferences,)

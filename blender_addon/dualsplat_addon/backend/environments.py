"""The directories of the backend that the add-on installs.

Each install creates a new environment, which becomes the active one only after it has passed its check. An install
that fails or is interrupted therefore leaves the previous backend usable.
"""

import secrets
from pathlib import Path

import bpy
from platformdirs import user_data_path

from dualsplat_shared.files import write_text

from .. import preferences


def get_root() -> Path:
    """The extension's user directory is too deep: torch's files would exceed Windows' limit of 259 characters."""
    major, minor, _ = bpy.app.version
    return user_data_path("dualsplat", appauthor=False) / f"{major}.{minor}"


def get_active() -> Path | None:
    pointer = get_root() / "active"
    return get_root() / pointer.read_text() if pointer.is_file() else None


def generate_path() -> Path:
    return get_root() / f"env-{secrets.token_hex(3)}"


def activate(environment: Path) -> None:
    write_text(get_root() / "active", environment.name)


def list_inactive() -> list[Path]:
    """Return the environments of incomplete and replaced installs. Release 0.1.0's is in the extension's directory."""
    active = get_active()
    inactive = [path for path in get_root().glob("env-*") if path != active]
    return [*inactive, *preferences.user_folder().glob("environment")] if active else inactive

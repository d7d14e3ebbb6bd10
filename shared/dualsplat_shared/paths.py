"""Paths in stored files and in shared text: relative to the project, and valid Unicode."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dualsplat_shared.errors import DualSplatError

PATH_START = r"""(?<![^\s'"(\[=])"""
ABSOLUTE_DIRECTORY = re.compile(PATH_START + r"(?:[A-Za-z]:)?(?:[\\/]+[^\s\\/]+)+[\\/]+")


def make_absolute(path: Path | str) -> Path:
    """Unlike `Path.resolve`, this keeps symbolic links, so a linked directory keeps its siblings."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def list_locations(path: Path, base_directory: Path) -> list[str]:
    """Return the stored form of `path`: relative to `base_directory`, and then absolute."""
    with suppress(ValueError):  # on another drive
        return [Path(os.path.relpath(path, base_directory)).as_posix(), str(make_absolute(path))]
    return [str(make_absolute(path))]


def resolve_locations(locations: list[str], base_directory: Path) -> Path:
    """Return the first of `locations` that exists, or else the first."""
    paths = [make_absolute(base_directory / location) for location in locations]
    return next((path for path in paths if path.exists()), paths[0])


def check_path_encoding(paths: Iterable[Path]) -> None:
    """Refuse a path with undecodable bytes: run.json, COLMAP models and the solver all require UTF-8."""
    for path in map(make_absolute, paths):
        try:
            str(path).encode()
        except UnicodeEncodeError:
            printable_path = os.fsencode(path).decode(errors="backslashreplace")
            raise DualSplatError(f"The path {printable_path} is not valid UTF-8. Rename it.") from None


def strip_directories(text: str, known_paths: Iterable[Path]) -> str:
    """Remove the directory of each absolute path in `text`. Those above `known_paths` may contain spaces."""
    parents = {
        str(parent) for path in (*known_paths, Path.home()) for parent in make_absolute(path).parents if parent.name
    }
    for parent in sorted(parents | {str(Path.home())}, key=len, reverse=True):
        text = re.sub(PATH_START + re.escape(parent) + r"[\\/]", "", text)
    return ABSOLUTE_DIRECTORY.sub("", text).encode(errors="backslashreplace").decode()

"""A directory of solved cameras: the manifest of what it was solved from, and its replacement by a new solve."""

import json
import shutil
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from dualsplat_shared.capture.names import SOLVED_STAMP
from dualsplat_shared.files import move_path, write_text

MANIFEST_FORMAT = 2
SOLUTION_DIRECTORIES = ("images", "sparse", "masks")
ENOUGH_POINTS = 20  # with fewer, points are triangulated


@dataclass(frozen=True)
class SolutionManifest:
    """solved-from.json. It marks a directory as written by DualSplat."""

    warnings: list[str]
    inputs: dict[str, str] = field(default_factory=dict)  # SHA-256 by name of photo or video
    masks: dict[str, str] = field(default_factory=dict)  # SHA-256 by name of the user's mask file
    key: str = ""  # format 1 only, in place of `inputs` and `masks`: a hash of paths, sizes and modification times
    format: int = 1


def read_manifest(directory: Path) -> SolutionManifest | None:
    """Return None if the manifest is missing or damaged, or the solve is incomplete."""
    with suppress(OSError, ValueError, TypeError):
        manifest = SolutionManifest(**json.loads((directory / SOLVED_STAMP).read_bytes()))
        if (type(manifest.warnings), type(manifest.inputs), type(manifest.masks)) == (list, dict, dict):
            return manifest
    return None


def write_manifest(directory: Path, manifest: SolutionManifest) -> None:
    write_text(directory / SOLVED_STAMP, json.dumps(asdict(manifest), indent=1))


def commit_solution(staging_directory: Path, directory: Path) -> None:
    """Move the solve in `staging_directory`, if it is complete, into `directory`. Repeatable after an interruption."""
    if not (staging_directory / SOLVED_STAMP).is_file():
        return
    write_text(directory / SOLVED_STAMP, "{}")  # incomplete, while old and new files are mixed
    replaced_directory = staging_directory / ".replaced"
    if not replaced_directory.is_dir():
        for name in SOLUTION_DIRECTORIES:
            (staging_directory / name).mkdir(exist_ok=True)  # from here on, a missing one has been moved
        replaced_directory.mkdir()
    for name in SOLUTION_DIRECTORIES:
        if (staging_directory / name).is_dir():
            if (directory / name).exists():
                move_path(directory / name, replaced_directory / name)
            if any((staging_directory / name).iterdir()):
                move_path(staging_directory / name, directory / name)
    move_path(staging_directory / SOLVED_STAMP, directory / SOLVED_STAMP)
    shutil.rmtree(staging_directory)

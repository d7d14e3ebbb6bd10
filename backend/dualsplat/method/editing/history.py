"""The splat that an update starts from, and earlier splats that it can restore without training.

Every update starts from the base: the splat of the last Clean, or one that the user has put in its place. So a
reverted edit leaves no trace in the result.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from dualsplat_shared.capture import Camera
from dualsplat_shared.edits import Edits
from dualsplat_shared.files import copy_file, hash_file
from dualsplat_shared.run import Record, RunFolder

TRAINING_SETTINGS = ("preset", "side", "steps", "splats")
CACHED_SPLAT_COUNT = 3  # results of earlier updates, in work/updates


def compute_splat_key(record: Record, names: list[str], marks_paths: Mapping[str, Path]) -> str:
    """Hash what distinguishes the splats of one base. It is stored in run.json, so it excludes the version."""
    inputs = {
        "settings": [record.settings.get(name) for name in TRAINING_SETTINGS],
        "photos": names,
        "masks": record.mask_digests,
        "marks": {name: hash_file(path) for name, path in marks_paths.items()},
    }
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:16]


def find_format_1_marks(
    run: RunFolder, record: Record, cameras: list[Camera], user_masks: Mapping[str, Path]
) -> dict[str, Path] | None:
    """Return the marks that a format 1 splat was trained with, or None if they or `user_masks` have changed since."""
    if {camera.name for camera in cameras} != record.masked.keys():
        return None
    marks_paths = {}
    for camera in cameras:
        path, is_exact = Edits(run).find_applied_marks(camera, user_masks.get(camera.name), record)
        if not is_exact:
            return None
        if path:
            marks_paths[camera.name] = path
    return marks_paths


@dataclass(frozen=True)
class SavedSplat:
    path: Path
    digest: str
    key: str  # from `compute_splat_key`; empty if unknown


@dataclass(frozen=True)
class SplatHistory:
    base: SavedSplat
    current: SavedSplat
    cache_directory: Path

    @classmethod
    def read(cls, run: RunFolder, record: Record) -> Self:
        base = current = SavedSplat(run.splat, hash_file(run.splat), record.splat_key)
        has_base = run.base_splat.is_file() and hash_file(run.base_splat) == record.base_digest
        if has_base and current.digest == record.splat_digest:
            base = SavedSplat(run.base_splat, record.base_digest, record.base_key)
        return cls(base, current, run.work / "updates")

    def find_splat(self, key: str) -> Path | None:
        """Return the file of a splat that was made from this base with `key`."""
        for splat in (self.base, self.current):
            if splat.key == key:
                return splat.path
        paths = self.cache_directory.glob(self._format_cache_name(key, "*"))
        return next((path for path in paths if path.name == self._format_cache_name(key, hash_file(path))), None)

    def cache_current_splat(self) -> None:
        if self.current.key not in ("", self.base.key):
            name = self._format_cache_name(self.current.key, self.current.digest)
            copy_file(self.current.path, self.cache_directory / name)
        paths = sorted(self.cache_directory.glob("*.ply"), key=lambda path: path.stat().st_mtime_ns)
        for path in paths[:-CACHED_SPLAT_COUNT]:
            path.unlink()

    def _format_cache_name(self, key: str, digest: str) -> str:
        return f"{self.base.digest[:8]}-{key}-{digest[:8]}.ply"

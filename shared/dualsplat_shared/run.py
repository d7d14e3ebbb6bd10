"""The run folder: where its files are, and what run.json holds. docs/run-folder.md describes it."""

import hashlib
import json
import math
import os
import re
import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

from dualsplat_shared import __version__
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.files import write_text
from dualsplat_shared.paths import list_locations, make_absolute, resolve_locations
from dualsplat_shared.settings import PATH_SETTINGS, Settings

FORMAT = 2


class DamagedRecordError(DualSplatError):
    """run.json exists, but is not a valid record."""


@dataclass
class Record:
    """run.json."""

    settings: dict[str, Any]
    capture: list[str] = field(default_factory=list)  # where to look for it: from this folder, and as it was
    origin: list[float] = field(default_factory=lambda: [0.0] * 3)  # add it to a position for the capture's coordinates
    finished: bool = False
    side: int = 0
    engine: str = ""
    device: str = ""
    models: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)  # by stage
    losses: dict[str, list[float]] = field(default_factory=dict)  # by stage, evenly spaced over its steps
    splats: int = 0
    sky: list[float] = field(default_factory=list)  # the centre and radius of a sphere, outside which splats are sky
    masked: dict[str, float] = field(default_factory=dict)  # by photo: the share of its pixels
    doubt: dict[str, float] = field(default_factory=dict)  # by photo: the share where mask and render disagree
    checksums: dict[str, int] = field(default_factory=dict)  # by photo: the CRC-32 of its mask file as written
    blind_spots: list[float] = field(default_factory=list)  # x, y and z of each point that every photo had masked
    paths: dict[str, list[str]] = field(default_factory=dict)  # by setting in PATH_SETTINGS: like `capture`
    photo_digests: dict[str, str] = field(default_factory=dict)  # by photo: SHA-256
    thumbnails: dict[str, str] = field(default_factory=dict)  # by photo: see dualsplat.identity
    mask_digests: dict[str, str] = field(default_factory=dict)  # by photo: SHA-256 of the user's mask
    splat_digest: str = ""  # SHA-256 of splat.ply as written
    splat_key: str = ""  # hash of the edits, masks and settings of splat.ply; empty if unknown
    base_digest: str = ""  # the same two for base.ply, which exists after an update
    base_key: str = ""
    format: int = FORMAT
    version: str = __version__

    def list_changed_photos(self, digests: Mapping[str, str]) -> list[str]:
        """Return the names in `digests` for which this record has another digest."""
        return [name for name, digest in digests.items() if self.photo_digests.get(name, digest) != digest]


class RunFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.record, self.report = root / "run.json", root / "report.html"
        self.splat, self.blender_look = root / "splat.ply", root / "blender.ply"
        self.base_splat = root / "base.ply"  # what updates start from, once there has been one
        self.masks, self.edits, self.cameras = root / "masks", root / "edits", root / "cameras"
        self.automatic_masks = root / "found"
        self.renders = root / "renders"
        self.baselines = root / ".baselines"
        self.poses = root / "poses"  # a capture, where the cameras had to be solved
        self.work = root / "work"
        self.checkpoints = self.work / "checkpoints"
        self.digest_cache = self.work / "digests.json"
        self.lock = root / ".lock"
        self._identity = root / ".dualsplat"  # marks the folder as ours before it has a record

    @property
    def staging(self) -> "RunFolder":
        """Where results are written before `commit_results` moves them into the run."""
        return RunFolder(self.root / ".staging")

    @property
    def outputs(self) -> list[Path]:
        """The files and directories that a run replaces."""
        files = [self.splat, self.blender_look, self.base_splat, self.report]
        return [*files, self.masks, self.automatic_masks, self.renders, self.cameras]

    def mask(self, photo: str) -> Path:
        return self.masks / f"{photo}.png"

    def get_baseline_path(self, photo: str) -> Path:
        """The copy of a file in masks/ that painting on it is compared with."""
        return self.baselines / f"{photo}.png"

    def found(self, photo: str) -> Path:
        """The automatic mask, in the undistorted view and without the artist's say."""
        return self.automatic_masks / f"{photo}.png"

    def marks(self, photo: str) -> Path:
        return self.edits / f"{photo}.png"

    def render(self, photo: str) -> Path:
        return self.renders / f"{photo}.jpg"

    def edited(self, photos: Iterable[str]) -> dict[str, Path]:
        return {photo: self.marks(photo) for photo in photos if self.marks(photo).is_file()}

    def finished(self) -> bool:
        return self.record.is_file() and self.read().finished

    def check_free(self, overwrite: bool) -> None:
        """Refuse a directory with files that are not a run's, and one with results unless `overwrite` is set."""
        record = self.read_if_valid()
        is_run = record or self._identity.exists() or (self.record.exists() and self.automatic_masks.is_dir())
        if not is_run and not is_unused_directory(self.root):
            raise DualSplatError(f"{self.root} is in use and is not a run folder. Choose a new or empty folder.")
        if overwrite:
            return
        if self.finished():
            raise DualSplatError(f"{self.root} holds a finished run. Use --overwrite, or choose another folder.")
        if not record and (output := next(filter(Path.exists, self.outputs), None)):
            raise DualSplatError(f"{output} would be replaced. Use --overwrite, or choose another directory.")

    def check_not_output(self, input_path: Path) -> None:
        """Refuse an input that lies where the run writes."""
        for output in (*self.outputs, self.edits, self.work):
            if input_path.resolve().is_relative_to(output.resolve()):
                raise DualSplatError(f"{input_path} cannot be an input, as the run writes {output}. Copy it elsewhere.")

    def identity(self) -> str:
        """Return a random name that a move keeps and a copy changes. The call marks the directory as a run."""
        if not (self._identity.is_file() and re.fullmatch(b"[0-9a-f]{32}", self._identity.read_bytes())):
            write_text(self._identity, secrets.token_hex(16))
        return hashlib.sha256(self._identity.read_bytes() + b"%d" % self._identity.stat().st_ino).hexdigest()[:32]

    def set_input_paths(self, record: Record, source: Path, settings: Settings) -> None:
        """Store `settings` and the locations of the capture, the masks and the models in `record`."""
        record.settings = asdict(settings.make_paths_absolute())
        record.paths = {name: list_locations(path, self.root) for name, path in settings.get_paths().items()}
        record.capture = list_locations(source, self.root)

    def source(self, record: Record) -> Path:
        if record.capture and (path := resolve_locations(record.capture, self.root)).exists():
            return path
        locations = " or ".join(dict.fromkeys(str(make_absolute(self.root / path)) for path in record.capture))
        raise DualSplatError(f"The capture of {self.root} is gone from {locations or 'it'}. Put it back.")

    def resolve_settings(self, record: Record) -> Settings:
        """Return the run's settings, with the paths at which its masks and models are now."""
        paths = {name: str(resolve_locations(paths, self.root)) for name, paths in record.paths.items() if paths}
        return Settings.from_values(record.settings | paths)

    def read(self) -> Record:
        try:
            values = json.loads(self.record.read_bytes())
            if values["format"] > FORMAT:
                raise DualSplatError(f"{self.record} was written by a newer DualSplat. Upgrade to open it.")
            if _is_valid(record := Record(**values)):
                return _migrate_format_1(record) if record.format == 1 else record
        except OSError as error:
            raise DualSplatError(f"{self.root} is not a run folder: {self.record}: {error.strerror}.") from None
        except (ValueError, KeyError, TypeError, RecursionError):
            pass
        raise DamagedRecordError(
            f"{self.record} is damaged, or is not DualSplat's. Clean with --overwrite to replace it; edits are kept."
        )

    def read_if_valid(self) -> Record | None:
        """Return None if run.json is missing or damaged. A newer format is still an error."""
        with suppress(DamagedRecordError):
            return self.read() if self.record.is_file() else None
        return None

    def write(self, record: Record) -> None:
        write_text(self.record, json.dumps(asdict(record), indent=1, ensure_ascii=False) + "\n")


def is_unused_directory(path: Path) -> bool:
    """Return whether `path` is missing, or a directory with only hidden entries."""
    return not path.exists() or (path.is_dir() and all(entry.name.startswith(".") for entry in path.iterdir()))


def _is_valid(record: Record) -> bool:
    """Check the types and the settings, and that no photo name leads out of the run directory."""
    if not all(_has_type(getattr(record, key), annotation) for key, annotation in get_type_hints(Record).items()):
        return False
    try:
        Settings.from_values(record.settings)
    except DualSplatError:
        return False
    names = map(Path, {*record.masked, *record.photo_digests})
    if any(name.anchor or ".." in name.parts for name in names):
        return False
    has_valid_origin = len(record.origin) == 3 and all(map(math.isfinite, record.origin))
    return has_valid_origin and record.thumbnails.keys() == record.photo_digests.keys()


def _has_type(value: Any, annotation: Any) -> bool:
    if container := get_origin(annotation):
        item_type = get_args(annotation)[-1]
        return type(value) is container and all(
            _has_type(item, item_type) for item in (value.values() if container is dict else value)
        )
    return annotation is Any or isinstance(value, (int, float) if annotation is float else annotation)


def _migrate_format_1(record: Record) -> Record:
    """Format 1 has only absolute paths for PATH_SETTINGS. They are assumed to have moved with the capture."""
    for name in PATH_SETTINGS:
        if (path := record.settings.get(name)) and len(record.capture) == 2:
            with suppress(ValueError):  # on another drive
                relative_path = os.path.normpath(Path(record.capture[0], os.path.relpath(path, record.capture[1])))
                record.paths[name] = [Path(relative_path).as_posix(), path]
    record.format = FORMAT
    return record

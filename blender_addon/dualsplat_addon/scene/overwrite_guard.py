"""Which files an export may replace: those that an export wrote, others on request, and a capture's or run's never."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dualsplat_shared.capture.names import BY_PRODUCTS, PHOTO_SUFFIXES, VIDEO_SUFFIXES, is_mask, some
from dualsplat_shared.capture.sources import MODEL_PLACES, PHOTO_PLACES, POSE_SUFFIXES
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.files import stamp, write_text

from .. import preferences
from . import captures, places

SOURCE_SUFFIXES = (*PHOTO_SUFFIXES, *VIDEO_SUFFIXES, *POSE_SUFFIXES, ".bin", ".txt")


@contextmanager
def guard_export(paths: Sequence[Path], overwrite: bool) -> Iterator[None]:
    """Check `paths` before an export writes any of them, and record those that it has written.

    Raise DualSplatError if one is a file of a capture or a run or, without `overwrite`, any file that is not an
    unchanged export.
    """
    paths = [path.resolve() for path in paths]
    foreign_paths = list_foreign_files(paths)
    for collection in captures.every():
        if protected := _list_protected_files(collection.dualsplat, foreign_paths):
            raise DualSplatError(
                f"{protected[0]} belongs to the capture {collection.name} or to its run, and is never replaced. "
                "Export to another location."
            )
    if foreign_paths and not overwrite:
        raise DualSplatError(
            f"Nothing was exported, because it would replace {some([path.name for path in foreign_paths])} in "
            f"{foreign_paths[0].parent}. Export to another location, or tick Overwrite."
        )
    old_signatures = _get_signatures(paths)
    try:
        yield
    finally:
        written = {name: value for name, value in _get_signatures(paths).items() if value != old_signatures.get(name)}
        _write_log(_read_log() | written)


def list_foreign_files(paths: Sequence[Path]) -> list[Path]:
    """Return those of the resolved `paths` that exist and are not unchanged exports."""
    log = _read_log()
    return [Path(name) for name, signature in _get_signatures(paths).items() if log.get(name) != signature]


def forget_export(path: Path) -> None:
    """Stop treating `path` as an export, because it has become a source."""
    if (log := _read_log()).pop(str(path.resolve()), None):
        _write_log(log)


def check_mask_paths(paths: Sequence[Path]) -> None:
    """Raise DualSplatError if a new image at one of `paths` would be read as a photo, a mask or an edit."""
    paths = [path.resolve() for path in paths]
    for collection in captures.every():
        props = collection.dualsplat
        photo_directories = _list_source_paths(props)
        reserved_directories = _list_run_directories(props)
        if masks := places.get_masks_path(props):
            reserved_directories.append(masks.resolve())
        for path in paths:
            is_photo = any(_is_listed_as_photo(path, directory) for directory in photo_directories)
            if is_photo or any(map(path.is_relative_to, reserved_directories)):
                raise DualSplatError(
                    f"{collection.name} would read the masks in {path.parent} as its own files. "
                    'Export them to another directory, such as a new one named "masks".'
                )


def check_model_directory(directory: Path) -> None:
    """Raise DualSplatError if a COLMAP model in `directory` would be read as the poses of a capture or a run."""
    directory = directory.resolve()
    model_parent = directory.parent if directory.name[:1].isdigit() else directory
    for collection in captures.every():
        roots = _list_source_paths(collection.dualsplat)
        roots += [root.parent for root in roots if root.name.lower() in PHOTO_PLACES]
        is_searched = any(root / name in (directory, model_parent) for root in roots for name in MODEL_PLACES)
        if is_searched or any(map(directory.is_relative_to, _list_run_directories(collection.dualsplat))):
            raise DualSplatError(
                f"{collection.name} would read a model in {directory} as its own poses. Export to another directory."
            )


def _is_listed_as_photo(path: Path, directory: Path) -> bool:
    if is_mask(path.name) or not path.is_relative_to(directory):
        return False
    return not any(map(BY_PRODUCTS.fullmatch, path.relative_to(directory).parent.parts))


def _list_protected_files(props: Any, paths: list[Path]) -> list[Path]:
    run = places.run_of(props)
    sources = _list_source_paths(props)
    return [
        path
        for path in paths
        if (run and path.is_relative_to(run.root.resolve()))
        or (path.suffix.lower() in SOURCE_SUFFIXES and any(map(path.is_relative_to, sources)))
    ]


def _list_source_paths(props: Any) -> list[Path]:
    """Return the capture's video or directory, and the directory of its photos."""
    paths = [places.resolve(place).resolve() for place in (props.source, props.photo_folder) if place.absolute]
    return [path.parent if path.is_file() and path.suffix.lower() not in VIDEO_SUFFIXES else path for path in paths]


def _list_run_directories(props: Any) -> list[Path]:
    run = places.run_of(props)
    return [path.resolve() for path in (*run.outputs, run.edits, run.poses, run.work)] if run else []


def _get_signatures(paths: Sequence[Path]) -> dict[str, list[int]]:
    return {str(path): list(stamp(path)) for path in paths if path.exists()}


def _get_log_path() -> Path:
    return preferences.user_folder() / "exports.json"


def _read_log() -> dict[str, list[int]]:
    """Return the size and modification time of each exported file, by path."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(_get_log_path().read_bytes()))
    return {}


def _write_log(log: dict[str, list[int]]) -> None:
    write_text(_get_log_path(), json.dumps({name: value for name, value in log.items() if Path(name).exists()}))

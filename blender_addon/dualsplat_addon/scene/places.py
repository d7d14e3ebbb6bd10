"""Paths that survive moving the project folder, and moving the .blend file alone."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import bpy

from dualsplat_shared.run import RunFolder


def resolve(place: Any, blend_path: str | None = None) -> Path:
    """Return the relative path, from `blend_path` or the open file, unless only the absolute one exists."""
    absolute_path = Path(place.absolute)
    if place.relative and (blend_path := blend_path or bpy.data.filepath):
        path = Path(os.path.normpath(Path(blend_path).parent / place.relative))
        if path.exists() or not absolute_path.exists():
            return path
    return absolute_path


def assign(place: Any, path: Path, blend_path: str | None = None) -> None:
    place.absolute = str(path)
    place.relative = make_relative(path, blend_path or bpy.data.filepath)


def make_relative(path: Path, blend_path: str) -> str:
    """Return `path` relative to the directory of `blend_path`, or "" for an unsaved file or another drive."""
    if blend_path:
        with suppress(ValueError):
            return Path(os.path.relpath(path, Path(blend_path).parent)).as_posix()
    return ""


def rebase(props: Any, old_blend_path: str, new_blend_path: str) -> None:
    """Make the relative paths of a capture start from `new_blend_path`."""
    for place in (props.source, props.photo_folder, props.run, props.masks_path):
        if place.absolute:
            path = resolve(place, old_blend_path)
            place.relative = make_relative(path, new_blend_path)
            if path.exists():  # else the absolute path may be on a drive that is not mounted
                place.absolute = str(path)


def get_masks_path(props: Any) -> Path | None:
    return Path(os.path.normpath(bpy.path.abspath(props.masks))) if props.masks else None


def store_masks_path(props: Any) -> None:
    """Copy `props.masks`, which is a text field, to `props.masks_path`. Call before saving."""
    if masks := get_masks_path(props):
        assign(props.masks_path, masks)
    else:
        props.masks_path.absolute = ""


def restore_masks_path(props: Any) -> None:
    """Point `props.masks` at the masks' present location. Call after loading or saving."""
    if not props.masks:
        return
    if not props.masks_path.absolute:  # the file predates the property: assume that the masks moved with the capture
        if props.masks.startswith("//") or not props.source.relative:
            return
        props.masks_path.absolute = props.masks
        with suppress(ValueError):  # on another drive
            props.masks_path.relative = f"{props.source.relative}/{os.path.relpath(props.masks, props.source.absolute)}"
    if (masks := resolve(props.masks_path)).exists() and masks != get_masks_path(props):
        props.masks = str(masks)


def run_of(capture: Any) -> RunFolder | None:
    return RunFolder(resolve(capture.run)) if capture.run.absolute else None


def get_solved_directory(props: Any) -> Path | None:
    """Return the run's directory of solved poses if the capture's cameras come from there."""
    run = run_of(props)
    return run.poses if run and resolve(props.photo_folder).is_relative_to(run.poses) else None


def new_run(name: str, beside: Path) -> Path:
    """A folder that does not exist yet: next to the .blend file or, before that is saved, next to `beside`."""
    parent, stem = Path(bpy.data.filepath).parent if bpy.data.filepath else beside.parent, bpy.path.clean_name(name)
    names = (f"{stem}-run" if number == 1 else f"{stem}-run-{number}" for number in range(1, 10_000))
    return next(parent / name for name in names if not (parent / name).exists())

"""Putting a capture together from whichever of its folders or files the user picked."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from dualsplat_shared.capture.camera import Capture
from dualsplat_shared.capture.names import (
    BY_PRODUCTS,
    PHOTO_SUFFIXES,
    bare,
    describe_skipped,
    describe_unsupported,
    is_mask,
    list_files,
    match,
    some,
)
from dualsplat_shared.capture.sources import PHOTO_PLACES, find_footage, find_poses, photo_places, picked, read_models
from dualsplat_shared.errors import DualSplatError

PHOTO_LEVELS_UP = 3  # from colmap/sparse/0 to the capture's own folder
FAR_FROM_ORIGIN = 1000  # in capture sizes; farther out, float32 positions lose visible detail
MAP_COORDINATES = 1e5  # as far out as this, a wide survey loses it too, at a hundredth of that ratio

Listing = tuple[Path, list[str]]  # a folder, and the photos below it


def read_capture(path: Path) -> Capture:
    """Read the cameras and points. The photos are found, but not opened."""
    path = picked(path)
    models = {name: (source, model) for source in find_poses(path) for name, model in read_models(source).items()}
    if not models:
        find_footage(path)  # has the better message if there is not even footage
        raise DualSplatError(f"{path} comes with no camera poses. `dualsplat clean` solves them.")
    chosen = max(models, key=lambda name: (len(models[name][1].cameras), len(models[name][1].points)))
    source, model = models[chosen]
    if not model.cameras:
        raise DualSplatError(f"The model in {source} places no photos. Solve the cameras again.")
    warnings = list(model.warnings)
    if len(models) > 1:
        listing = ", ".join(f"{name} places {len(other.cameras)}" for name, (_, other) in models.items())
        warnings.append(f"Of several models ({listing}), the largest was used: {chosen}.")
    names = [camera.name for camera in model.cameras]
    (photos, files), found = _find_photos(source, names)
    posed = set(map(bare, found.values()))
    unused = [file for file in files if bare(file) not in posed and not is_mask(file)]
    if model.unaligned:
        summary = f"{model.unaligned} of {model.unaligned + len(names)} cameras were skipped"
        named = some(unused) if 0 < len(unused) <= model.unaligned else "them"
        warnings.append(f"{summary}: {source.name} has no pose for {named}.")
    if missing := set(names) - found.keys():
        summary = f"{len(missing)} of {len(names)} poses were skipped"
        warnings.append(f"{summary}: no photo in {photos.name} for {some(missing)}.")
    if len(unused) > model.unaligned:
        warnings.append(f"{len(unused)} photos in {photos.name} have no pose and were not used: {some(unused)}.")
    if photos.name.lower() in PHOTO_PLACES:  # other directories may hold a project's textures and depth maps
        warnings += describe_unsupported(photos) + _describe_unposed_originals(photos, files)
    cameras = [replace(camera, name=found[camera.name]) for camera in model.cameras if camera.name in found]
    cameras.sort(key=lambda camera: camera.name)
    return _near_origin(Capture(cameras, photos, model.points, model.colours, warnings=tuple(warnings)))


def _describe_unposed_originals(photos: Path, files: list[str]) -> list[str]:
    """Return a warning about photos beside the directory `photos` that `files` lacks.

    COLMAP's undistorter copies only the photos that it has placed, as from input/ to images/.
    """
    stems = set(map(bare, files))
    others = [
        place for place in photo_places(photos.parent) if place != photos and not BY_PRODUCTS.fullmatch(place.name)
    ]
    names = [f"{place.name}/{name}" for place in others for name in list_files(place) if bare(name) not in stems]
    return describe_skipped([name for name in names if not is_mask(name)], "with no pose")


def _find_photos(source: Path, names: list[str]) -> tuple[Listing, dict[str, str]]:
    """The best folder at the nearest level that has any of the photos, and the file there for each name."""
    home = source if source.is_dir() else source.parent
    for root in (home, *home.parents[:PHOTO_LEVELS_UP]):
        best: Listing = (root, [])
        fits: dict[str, list[str]] = {}
        for listing in _listings(root, source, names):
            if len(here := match(names, listing[1])) > len(fits):
                best, fits = listing, here
            if len(fits) == len(names):
                break
        if fits:
            return best, _one_each(source, best[0], names, fits)
    raise DualSplatError(
        f"None of the photos that {source} names, such as {names[0]}, was found. Put them "
        f"({' '.join(PHOTO_SUFFIXES)}) in a folder called images, beside {'sparse' if source.is_dir() else 'it'}."
    )


def _listings(root: Path, source: Path, names: list[str]) -> Iterator[Listing]:
    folders = {PurePosixPath(name).parent for name in names}
    if source.is_file() and (common := _common_folder(folders)).parts:
        # These formats give paths from the pose file, or from the root of a disk that the photos may have left.
        below = {folder.relative_to(common) for folder in folders}
        for place in (root / common, root / common.name):
            yield _named_folders(Path(os.path.normpath(place)), below)
    for place in photo_places(root):
        yield place, list_files(place)
    # Above the model there may be other captures with the same names, so no subfolder is searched on chance.
    at_home = root == (source if source.is_dir() else source.parent)
    yield (root, list_files(root)) if at_home else _named_folders(root, folders)


def _common_folder(folders: set[PurePosixPath]) -> PurePosixPath:
    first = min(folders)
    shared = (folder for folder in (first, *first.parents) if all(other.is_relative_to(folder) for other in folders))
    return next(shared, PurePosixPath())


def _named_folders(root: Path, folders: set[PurePosixPath]) -> Listing:
    inside = [folder for folder in folders if not folder.is_absolute() and ".." not in folder.parts]
    return root, [(folder / file).as_posix() for folder in inside for file in list_files(root / folder, depth=0)]


def _one_each(source: Path, photos: Path, names: list[str], fits: dict[str, list[str]]) -> dict[str, str]:
    for name, files in fits.items():
        if len(files) > 1:
            raise DualSplatError(f"{source} names {name}, which could be {some(files)} in {photos}. Keep only one.")
    found = {name: files[0] for name, files in fits.items()}
    file, uses = Counter(found[name] for name in names if name in found).most_common(1)[0]
    if uses > 1:
        raise DualSplatError(f"{source} has two poses for {photos / file}. Delete the wrong one.")
    return found


def _near_origin(capture: Capture) -> Capture:
    centres = np.array([camera.centre for camera in capture.cameras])
    middle, size = np.median(centres, axis=0), np.ptp(centres, axis=0).max()
    distance = np.abs(middle).max()
    far = distance > FAR_FROM_ORIGIN * size > 0 or distance > max(MAP_COORDINATES, FAR_FROM_ORIGIN / 100 * size)
    return capture.with_origin(middle.round()) if far else capture

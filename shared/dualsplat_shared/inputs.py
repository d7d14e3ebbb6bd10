"""Which of the user's files a run reads. Only these are hashed and uploaded."""

import re
from pathlib import Path

from dualsplat_shared import photos
from dualsplat_shared.capture import Capture
from dualsplat_shared.capture.names import VIDEO_SUFFIXES, bare, list_files
from dualsplat_shared.capture.sources import Footage
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.files import hash_file
from dualsplat_shared.paths import make_absolute
from dualsplat_shared.solution import read_manifest

SINGLE_MASK_NAME = "all.png"  # the name of a mask file that applies to all photos
VIDEO_FRAME_STEM = re.compile(r"(.*/)?\d{5,}")
PANORAMA_FACE_NAME = re.compile(r".*\.(front|right|back|left|up|down)\.jpg")


def list_footage_files(footage: Footage, masks: Path | None) -> dict[str, Path]:
    """Return the photos and videos by name, without a mask directory that lies among them."""
    files = {name: footage.root / name for name in footage.photos + footage.videos}
    if masks and not footage.root.is_relative_to(masks := make_absolute(masks)):
        return {name: path for name, path in files.items() if not path.is_relative_to(masks)}
    return files


def list_mask_files(masks: Path | None, names: list[str]) -> dict[str, Path]:
    """Return, by name below `masks`, the files that can apply to the photos in `names` or to the videos' frames."""
    if masks is None:
        return {}
    if masks.is_file():
        return {SINGLE_MASK_NAME: masks}
    paths = set(photos.match_masks(names, masks).values())
    candidates = list_files(masks, (".png",))
    if any(name.lower().endswith(VIDEO_SUFFIXES) for name in names):
        paths.update(masks / name for name in candidates if VIDEO_FRAME_STEM.fullmatch(bare(name)))
    if not paths and len(candidates) == 1:  # it applies to every panorama
        paths.add(masks / candidates[0])
    return {path.relative_to(masks).as_posix(): path for path in sorted(paths)}


def find_user_masks(capture: Capture, masks: Path) -> dict[str, Path]:
    """Return the user's mask for each photo that has one. The solver cuts a panorama's mask into its cube faces."""
    names = [camera.name for camera in capture.cameras]
    user_masks = photos.match_masks(names, masks)
    face_names = [name for name in names if PANORAMA_FACE_NAME.fullmatch(name)]
    if face_names and (manifest := read_manifest(capture.photos.parent)):
        face_masks = capture.photos.parent / "masks"
        if masks.is_file() or not user_masks.keys() & face_names:
            digests = {name: hash_file(path) for name, path in list_mask_files(masks, list(manifest.inputs)).items()}
            if not face_masks.is_dir() or (manifest.inputs and digests != manifest.masks):
                raise DualSplatError(f"{masks} has changed since the panoramas were cut into faces. Clean again.")
            user_masks |= photos.match_masks(face_names, face_masks)
    if not user_masks:
        raise photos.no_masks(masks, names[0])
    return user_masks

"""What the user picked: a capture with pose files, or footage whose cameras are still to be solved."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from dualsplat_shared.capture import colmap, meshroom, metashape, transforms
from dualsplat_shared.capture.model import FormatError, Model, reading
from dualsplat_shared.capture.names import (
    PHOTO_SUFFIXES,
    VIDEO_SUFFIXES,
    bare,
    describe_skipped,
    describe_unsupported,
    is_mask,
    list_files,
)
from dualsplat_shared.errors import DualSplatError

MODEL_PLACES = ("sparse", "colmap/sparse", ".", "colmap")
PHOTO_PLACES = ("images", "images_2", "images_4", "images_8", "photos", "input", "frames")
POSE_SUFFIXES = (".json", ".sfm", ".xml")
TRANSFORMS = ("transforms.json", "transforms_train.json")
REALITYSCAN_MARKS = {".xmp": b"capturingreality.com", ".csv": b"#name,x,y,"}
HEAD_BYTES = 2048  # enough of a file to tell which tool wrote it


@dataclass(frozen=True)
class Footage:
    root: Path
    photos: list[str]  # paths below `root`
    videos: list[str]
    warnings: tuple[str, ...] = ()  # they name the media files that were skipped


def picked(path: Path) -> Path:
    path = Path(os.path.abspath(path))  # noqa: PTH100 - `resolve` would leave a linked folder's neighbours behind
    if not path.exists():
        raise DualSplatError(f"{path} does not exist.")
    return path


def photo_places(folder: Path) -> list[Path]:
    """The subfolders that tools keep photos in, the likeliest first."""
    try:
        children = {child.name.lower(): Path(child) for child in os.scandir(folder) if child.is_dir()}
    except OSError:
        return []
    return [children[name] for name in PHOTO_PLACES if name in children]


def find_poses(path: Path) -> list[Path]:
    """The pose files, or the folders of COLMAP models, that belong to what was picked."""
    suffix = path.suffix.lower() if path.is_file() else ""
    if suffix in VIDEO_SUFFIXES:
        return []
    if suffix in REALITYSCAN_MARKS:
        raise _realityscan(path)
    folder = path if path.is_dir() else path.parent
    if suffix in POSE_SUFFIXES and (suffix != ".json" or _is_pose_json(path) or not colmap.is_model(folder)):
        return [path]
    roots = (folder, folder.parent) if folder.name.lower() in PHOTO_PLACES else (folder,)
    for root in (*roots, *photo_places(folder)):
        for place in (root / name for name in MODEL_PLACES):
            if found := [model for model in (place, *sorted(place.glob("[0-9]*"))) if colmap.is_model(model)]:
                return found
        if found := _pose_files(root):
            return found
    for place in (*roots, *photo_places(folder)):
        for name in list_files(place, tuple(REALITYSCAN_MARKS), depth=0):
            if REALITYSCAN_MARKS[name[-4:].lower()] in _head(place / name):
                raise _realityscan(place / name)
    return []


def _head(path: Path) -> bytes:
    with reading(path), path.open("rb") as file:
        return file.read(HEAD_BYTES)


def _is_pose_json(path: Path) -> bool:
    return path.name.lower().startswith(("transforms", "sfm"))


def _pose_files(folder: Path) -> list[Path]:
    files = {name.lower(): folder / name for name in list_files(folder, POSE_SUFFIXES, depth=0)}
    for name in TRANSFORMS:
        if name in files:
            return [files[name]]
    return [
        path
        for name, path in files.items()
        if name.endswith((".sfm", "sfm.json", "cameras.xml")) or (name.endswith(".xml") and b"<chunk" in _head(path))
    ]


def _realityscan(path: Path) -> DualSplatError:
    return DualSplatError(
        f"{path} cannot be used: RealityScan's CSV and XMP files are not read. In RealityScan, export the "
        "registration in the COLMAP format. Or move these files away, to have the cameras solved from the photos."
    )


def read_models(path: Path) -> dict[str, Model]:
    """The models in one of the paths that `find_poses` gave, by names fit for a message."""
    if path.is_dir():
        return {f"{path.parent.name}/{path.name}": Model(*colmap.read_model(path))}
    with reading(path):
        if path.suffix.lower() == ".xml":
            models = metashape.read_models(ElementTree.parse(path).getroot())
            return {f"{path.name} {name}": model for name, model in models.items()}
        document = json.loads(path.read_bytes())
        if not isinstance(document, dict) or not document.keys() & {"frames", "views"}:
            raise FormatError('it has neither the "frames" of a transforms.json nor the "views" of a Meshroom file')
        return {path.name: (transforms if "frames" in document else meshroom).read_model(document)}


def find_footage(path: Path) -> Footage | None:
    """The videos and photos to solve cameras from. None for a capture that has poses."""
    path = picked(path)
    if find_poses(path):
        return None
    if path.is_file() and path.suffix.lower() in VIDEO_SUFFIXES:
        return Footage(path.parent, [], [path.name])
    if path.is_file() and path.suffix.lower() not in PHOTO_SUFFIXES:
        raise DualSplatError(
            f"{path} is not a kind of file that DualSplat reads. Give a video ({' '.join(VIDEO_SUFFIXES)}), "
            "a folder of photos, a COLMAP model, a transforms.json, a Metashape .xml or a Meshroom .sfm."
        )
    for root in (*photo_places(path)[:1], path) if path.is_dir() else (path.parent,):
        photos = [name for name in list_files(root) if not is_mask(name)]
        stills = set(map(bare, photos))  # an iPhone saves a Live Photo as a photo and a clip of the same name
        clips = list_files(root, VIDEO_SUFFIXES)
        videos = [name for name in clips if bare(name.rpartition(".")[0]) not in stills]
        if photos or videos:
            warnings = describe_skipped(set(clips) - set(videos), "of Live Photo video")
            warnings += _describe_unused_media(path if path.is_dir() else root, root)
            return Footage(root, photos, videos, tuple(warnings))
    message = f"{path} holds no video, no photos ({' '.join(PHOTO_SUFFIXES)}) and no pose file."
    raise DualSplatError(" ".join([message, *describe_unsupported(path)]))


def _describe_unused_media(directory: Path, footage_root: Path) -> list[str]:
    """Return warnings about the media below `directory` that are unsupported or outside `footage_root`."""
    names = [name for name in list_files(directory, PHOTO_SUFFIXES + VIDEO_SUFFIXES) if not is_mask(name)]
    outside = [name for name in names if not (directory / name).is_relative_to(footage_root)]
    return describe_skipped(outside, f"outside {footage_root.name}/") + describe_unsupported(directory)


def needs_solving(path: Path) -> bool:
    """True for videos or photos that come with no poses. For bad input it is false, and `read_capture` says why."""
    try:
        return find_footage(path) is not None
    except DualSplatError:
        return False

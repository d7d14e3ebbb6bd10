"""Bringing footage into the solved capture as ordinary upright photos, each with its mask."""

import math
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import ExifTags, Image

from dualsplat.poses import panorama, video
from dualsplat.poses.folder import SolvedFolder
from dualsplat.poses.shots import THREADS, Report, Shot, Trust, check_limit, each, part
from dualsplat_shared import metadata, photos
from dualsplat_shared.arrays import Bools
from dualsplat_shared.capture import Intrinsics
from dualsplat_shared.capture.names import list_files
from dualsplat_shared.capture.sources import Footage

FRAMES_PER_SECOND = 3
FEWEST_FRAMES, MOST_FRAMES = 50, 300  # from all the videos together
PANORAMA_WORTH = 3  # in ordinary frames
FOCAL_GUESS = 1.0  # in longer sides, for a photo that does not say
FILM_DIAGONAL = math.hypot(36, 24)  # millimetres
BLENDER_LACKS = (".heic", ".heif")


@dataclass(frozen=True)
class Source:
    """A photo, or a frame of a video, on its way into the capture."""

    name: str
    device: str
    spherical: bool
    film_focal: float = 0.0  # millimetres, on 35 mm film


def gather(footage: Footage, solved: SolvedFolder, masks: Path | None, report: Report) -> tuple[list[Shot], list[str]]:
    """Write the photos and selected frames of `footage` to `solved`. Return them, and warnings about skipped input."""
    names = [name for name in footage.photos if not (masks and _is_within(footage.root / name, masks, footage.root))]
    check_limit(len(names), footage.root)
    split = len(names) / (len(names) + MOST_FRAMES * bool(footage.videos) or 1)
    taken = each(lambda name: _take_photo(footage.root, name, solved), names, part(report, 0, split))
    warnings = list(footage.warnings)
    taken += _take_videos(footage, solved, part(report, split, 1), warnings)
    check_limit(sum(len(shots) for _, shots in taken), footage.root)
    if masks:
        return _with_masks(taken, solved, masks, warnings), warnings
    return [shot for _, shots in taken for shot in shots], warnings


def _is_within(photo: Path, masks: Path, root: Path) -> bool:
    """Masks kept among the footage are not photos."""
    return photo.is_relative_to(masks) and not root.is_relative_to(masks)


def copy_photo(root: Path, name: str, solved: SolvedFolder, upright: bool = False) -> str:
    """Copy a photo without private metadata, as a JPEG if Blender cannot load it or it is rotated. Return its name."""
    with photos.opened(root / name) as image:
        turned = upright and photos.orientation(image) != photos.AS_STORED
        if turned or name.lower().endswith(BLENDER_LACKS):
            name += "" if name.lower().endswith((".jpg", ".jpeg")) else ".jpg"
            _save(photos.decode_upright(image), solved.photos / name)
            return name
    metadata.copy_without_metadata(root / name, solved.photos / name)
    return name


def _save(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if image.mode == "1":
        image.save(path, "PNG")
    else:
        image.save(path, "JPEG", quality=95, subsampling=0, comment=b"")  # Pillow would copy the source's


def _take_photo(root: Path, name: str, solved: SolvedFolder) -> tuple[Source, list[Shot]]:
    with photos.opened(root / name) as image:
        size, exif, tags = photos.upright_size(image), image.getexif(), ExifTags.Base
        optics = exif.get_ifd(ExifTags.IFD.Exif)
        film = optics.get(tags.FocalLengthIn35mmFilm)
        film_focal = float(film) if isinstance(film, int) else 0.0
        device = str((size, exif.get(tags.Make), exif.get(tags.Model), optics.get(tags.FocalLength), film_focal))
        if size[0] == 2 * size[1]:
            whole = photos.decode_upright(image)
            if panorama.is_spherical(*size, np.asarray(whole.convert("L"), np.float32)):
                return _take_image(Source(name, device, spherical=True), whole, solved)
        image.draft(None, (1, 1))
        photos.decode_upright(image)  # so that a damaged photo is named by its own path, not by its copy's
    source = Source(copy_photo(root, name, solved, upright=True), device, False, film_focal)
    return source, [_flat_shot(source, *size)]


def _flat_shot(source: Source, width: int, height: int) -> Shot:
    focal = source.film_focal / FILM_DIAGONAL * math.hypot(width, height) or FOCAL_GUESS * max(width, height)
    intrinsics = Intrinsics(width, height, focal, focal, width / 2, height / 2)
    return Shot(source.name, intrinsics, source.device, Trust.EXIF if source.film_focal else Trust.GUESS)


def _take_image(source: Source, image: Image.Image, solved: SolvedFolder) -> tuple[Source, list[Shot]]:
    if not source.spherical:
        _save(image, solved.photos / source.name)
        return source, [_flat_shot(source, *image.size)]
    camera, shots = panorama.face_camera(image.width), []
    for face, (side, view) in enumerate(zip(panorama.FACES, panorama.cut(np.asarray(image)), strict=True)):
        shot = Shot(f"{source.name}.{side}.jpg", camera, source.device, Trust.EXACT, source.name, face)
        _save(Image.fromarray(view), solved.photos / shot.name)
        shots.append(shot)
    return source, shots


def _take_videos(
    footage: Footage, solved: SolvedFolder, report: Report, warnings: list[str]
) -> list[tuple[Source, list[Shot]]]:
    names, taken = footage.videos, []
    turns = [part(report, n / len(names) / 2, (n + 1) / len(names) / 2) for n in range(2 * len(names))]
    surveys = [video.survey(footage.root / name, turn) for name, turn in zip(names, turns, strict=False)]
    seconds, frames = sum(survey.seconds for survey in surveys), sum(len(survey.change) for survey in surveys)
    total = min(max(seconds * FRAMES_PER_SECOND, FEWEST_FRAMES), MOST_FRAMES)
    for name, survey, turn in zip(names, surveys, turns[len(names) :], strict=True):
        warnings += (f"{name} {problem}." for problem in survey.problems)
        share = survey.seconds / seconds if seconds else len(survey.change) / frames
        count = math.ceil(total * share / (PANORAMA_WORTH if survey.spherical else 1))
        numbers = video.choose(survey, count) if count < len(survey.change) else list(range(len(survey.change)))
        folder = PurePosixPath(name if len(names) > 1 or footage.photos else "")
        stream = (
            (Source(str(folder / f"{number:05}.jpg"), f"{name} {image.size}", survey.spherical), image)
            for number, image in video.extract(footage.root / name, numbers, turn)
        )
        while batch := list(islice(stream, THREADS)):
            taken += each(lambda frame: _take_image(*frame, solved), batch, lambda _: None)
    return taken


def _with_masks(
    taken: list[tuple[Source, list[Shot]]], solved: SolvedFolder, masks: Path, warnings: list[str]
) -> list[Shot]:
    found = photos.match_masks([source.name for source, _ in taken], masks)
    if not found and len(lone := list_files(masks, (".png",))) == 1:  # of whoever holds the 360 camera
        found = {source.name: masks / lone[0] for source, _ in taken if source.spherical}
    if not found:
        raise photos.no_masks(masks, taken[0][0].name)
    warnings += photos.describe_unused_masks(masks, found)
    masked: list[Shot] = []
    newest: dict[tuple[Path, Intrinsics], list[Bools]] = {}
    for source, shots in taken:
        if source.name not in found:
            masked += shots
            continue
        if (key := (found[source.name], shots[0].intrinsics)) not in newest:
            newest = {key: _hidden(*key, source.spherical)}
        for shot, hidden in zip(shots, newest[key], strict=True):
            masked.append(replace(shot, mask=solved.masks / f"{shot.name}.png"))
            _save(Image.fromarray(~hidden), solved.masks / f"{shot.name}.png")
    return masked


def _hidden(mask: Path, camera: Intrinsics, spherical: bool) -> list[Bools]:
    if not spherical:
        return [photos.read_mask(mask, camera)]
    whole = photos.read_mask(mask, camera.resized(4 * camera.width, 2 * camera.height))
    return [view > 0 for view in panorama.cut(whole.astype(np.float32))]

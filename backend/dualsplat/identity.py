"""Whether a capture is the one that a run's splat and edits belong to.

A photo is identified by its SHA-256. If that differs, a thumbnail of its undistorted view tells a photo that was
saved again or graded from a different one.
"""

import base64
from collections.abc import Mapping

import numpy as np
import torch
from PIL import Image

from dualsplat.maps import resize
from dualsplat.poses.comparison import list_changed_cameras
from dualsplat.training.views import View, Views
from dualsplat_shared import photos, pictures
from dualsplat_shared.arrays import Floats
from dualsplat_shared.capture import colmap
from dualsplat_shared.capture.names import some
from dualsplat_shared.edits import read_cameras
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.plan import LOOK_SIDE
from dualsplat_shared.run import Record, RunFolder

THUMBNAIL_SIZE = (16, 16)
MAX_LEVEL_DIFFERENCE = 6  # of 255, in any thumbnail pixel, between two encodings of one image
MIN_CORRELATION = 0.98  # between the thumbnails of two gradings of one image
MIN_RENDER_CORRELATION = 0.8  # between the thumbnails of a photo and of its clean render
MIN_COMPARED_FRACTION = 0.1


def make_thumbnail(view: View) -> str:
    """Return the view's gray levels at THUMBNAIL_SIZE, in base 64."""
    levels = resize(view.photo.cpu(), THUMBNAIL_SIZE).mean(0).round().byte()
    return base64.b64encode(levels.numpy().tobytes()).decode()


def check_photos_match_splat(run: RunFolder, record: Record, thumbnails: Mapping[str, str]) -> None:
    """`thumbnails` are those of the changed photos."""
    if names := [name for name, text in thumbnails.items() if not _is_same_image(record.thumbnails[name], text)]:
        raise DualSplatError(
            f"{run.root} was trained on other images than the present {some(names)}. "
            "Restore those photos, or clean again with --overwrite."
        )


def check_photos_match_edits(run: RunFolder, record: Record, thumbnails: Mapping[str, str]) -> None:
    """`thumbnails` are those of the changed photos."""
    names = run.edited(thumbnails)
    _refuse_edits(run, [name for name in names if not _is_same_view(record.thumbnails[name], thumbnails[name])])


def check_unidentified_edits(run: RunFolder, record: Record, views: Views) -> None:
    """Check marks that `record` has no digest for, as in format 1: by their camera, or else by their clean render."""
    indices = {camera.name: index for index, camera in enumerate(views.capture.cameras)}
    names = [name for name in run.edited(indices.keys() - record.photo_digests.keys()) if run.render(name).is_file()]
    if not names or not colmap.is_model(run.cameras):
        return
    moved_names = set(list_changed_cameras(read_cameras(run).values(), views.capture.cameras)).intersection(names)
    _refuse_edits(run, [name for name in moved_names if not _matches_render(run, views.get(indices[name], LOOK_SIDE))])


def _refuse_edits(run: RunFolder, names: list[str]) -> None:
    if names:
        raise DualSplatError(
            f"The marks in {run.edits} were made on other images than the present {some(names)}. "
            f"Clean into another directory, or move {some([f'{name}.png' for name in names])} out of edits/."
        )


def _matches_render(run: RunFolder, view: View) -> bool:
    """Compare only the unmasked thumbnail pixels. With too few of those, nothing contradicts the marks."""
    name = view.camera.name
    with photos.opened(run.render(name)) as image:
        render = np.asarray(image.convert("L").resize(THUMBNAIL_SIZE, Image.Resampling.BILINEAR)).ravel()
    is_compared = np.ones(render.shape, bool)
    if run.mask(name).is_file():
        is_compared = resize(torch.from_numpy(pictures.read_mask(run.mask(name))), THUMBNAIL_SIZE).numpy().ravel() < 0.1
    if is_compared.mean() < MIN_COMPARED_FRACTION:
        return True
    return (
        _correlate(render[is_compared], _decode_thumbnail(make_thumbnail(view))[is_compared]) >= MIN_RENDER_CORRELATION
    )


def merge_photo_identities(record: Record, earlier_record: Record) -> None:
    """Keep in `record` the identities of earlier photos that were not renamed, since their edits stay."""
    current_digests = set(record.photo_digests.values())
    for name, digest in earlier_record.photo_digests.items():
        if name not in record.photo_digests and digest not in current_digests:
            record.photo_digests[name] = digest
            record.thumbnails[name] = earlier_record.thumbnails[name]


def _decode_thumbnail(text: str) -> Floats:
    return np.frombuffer(base64.b64decode(text), np.uint8).astype(np.float64)


def _is_same_image(first: str, second: str) -> bool:
    return bool(np.abs(_decode_thumbnail(first) - _decode_thumbnail(second)).max() <= MAX_LEVEL_DIFFERENCE)


def _is_same_view(first: str, second: str) -> bool:
    return _is_same_image(first, second) or _correlate(*map(_decode_thumbnail, (first, second))) >= MIN_CORRELATION


def _correlate(first: Floats, second: Floats) -> float:
    """Return NaN if either image is uniform."""
    with np.errstate(invalid="ignore"):
        return float(np.corrcoef(first, second)[0, 1])

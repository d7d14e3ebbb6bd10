"""Fitting a capture's cameras to its photos, which may be smaller than those it was solved from, or turned."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from dualsplat_shared import photos
from dualsplat_shared.capture import Camera, Capture
from dualsplat_shared.errors import DualSplatError

WITNESSES = 5  # photos that are asked whether the solver turned them
WITNESS_SIDE = 160  # pixels
CLEARLY = 0.05  # more correlation with the points' colours


def fitted(capture: Capture) -> Capture:
    """Each camera gets its photo's size. Only headers are read, unless they leave open which way is up."""
    with ThreadPoolExecutor() as pool:
        fits = list(pool.map(lambda camera: _fit(camera, capture.photos), capture.cameras))
    asked = [camera for camera, ambiguous in fits if ambiguous]
    asked = asked[:: 1 + len(asked) // WITNESSES]
    lead = sum(_likeness(_upright(camera), capture) - _likeness(camera, capture) for camera in asked)
    turned = lead > CLEARLY * len(asked)
    cameras = [_upright(camera) if turned and ambiguous else camera for camera, ambiguous in fits]
    return replace(capture, cameras=cameras)


def _fit(camera: Camera, folder: Path) -> tuple[Camera, bool]:
    """Also whether the photo has an EXIF turn that leaves its shape as it is."""
    path, inner = folder / camera.name, camera.intrinsics
    with photos.opened(path) as image:
        stored, upright = image.size, photos.upright_size(image)
        ambiguous = stored == upright and photos.orientation(image) != photos.AS_STORED
    width, height = stored if photos.same_shape(stored, inner) else upright
    if not photos.same_shape((width, height), inner):
        raise DualSplatError(
            f"{path} is {width}x{height}, but its camera is {inner.width}x{inner.height}. "
            "Were the poses solved from other files?"
        )
    return replace(camera, intrinsics=inner.resized(width, height)), ambiguous


def _upright(camera: Camera) -> Camera:
    return replace(camera, intrinsics=replace(camera.intrinsics, upright=True))


def _likeness(camera: Camera, capture: Capture) -> float:
    """The correlation of the points' colours with the photo's at their places."""
    small = camera.within(WITNESS_SIDE)
    indices, rows, columns, _ = small.locate(capture.points)
    if not len(indices):
        return 0.0
    there = photos.read_photo(capture.photos / camera.name, small.intrinsics)[rows, columns]
    ours, theirs = (colours - colours.mean(0) for colours in (there, capture.colours[indices]))
    return float((ours * theirs).sum() / (np.linalg.norm(ours) * np.linalg.norm(theirs) + 1e-9))

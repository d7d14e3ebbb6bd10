"""The PNG files of a run folder: masks, and the artist's marks."""

from pathlib import Path

import numpy as np
from PIL import Image

from dualsplat_shared import marks
from dualsplat_shared.arrays import Bools, Bytes, Integers
from dualsplat_shared.files import replacing
from dualsplat_shared.photos import MASK_THRESHOLD, flatten_alpha, opened, to_eight_bits

Size = tuple[int, int]  # height and width


def write_mask(path: Path, transient: Bools) -> None:
    _write(path, Image.fromarray(~transient * np.uint8(255)))


def read_mask(path: Path) -> Bools:
    with opened(path) as picture:
        return np.asarray(flatten_alpha(to_eight_bits(picture), "white").convert("L")) < MASK_THRESHOLD


def write_marks(path: Path, values: Integers) -> None:
    _write(path, Image.fromarray(marks.to_picture(values)))


def read_marks(path: Path, size: Size) -> Integers:
    """A photo with no file has no marks."""
    if not path.is_file():
        return np.full(size, marks.NO_OPINION, np.uint8)
    with opened(path) as picture:
        values = marks.from_picture(np.asarray(picture.convert("RGBA")))
    return np.array(Image.fromarray(values).resize(size[::-1], Image.Resampling.NEAREST))


def size_of(path: Path) -> Size:
    with opened(path) as picture:
        return picture.height, picture.width


def thresholded(levels: Bytes, size: Size) -> Bools:
    """Where a grey picture is nearer to white than to black, once it has that size."""
    return np.asarray(Image.fromarray(levels).resize(size[::-1], Image.Resampling.BILINEAR)) > 127


def resized(mask: Bools, size: Size) -> Bools:
    return thresholded(mask * np.uint8(255), size)


def _write(path: Path, picture: Image.Image) -> None:
    with replacing(path) as file:
        picture.save(file, "PNG", compress_level=2)

"""The artist's marks on a photo. They are stored as a picture of its undistorted view, which any brush can paint."""

import numpy as np

from dualsplat_shared.arrays import Bytes, Integers

NO_OPINION, REMOVE, KEEP = range(3)
COLOURS = np.array([(0, 0, 0, 0), (255, 0, 0, 255), (0, 255, 0, 255)], np.uint8)  # by mark


def from_picture(rgba: Bytes) -> Integers:
    """[H, W, 4] -> [H, W]. A brush has soft edges, so whatever is mostly red or mostly green counts."""
    red, green, _, alpha = np.moveaxis(rgba.astype(np.int16), 2, 0)
    marks = np.select([red - green > 64, green - red > 64], [REMOVE, KEEP], NO_OPINION)
    return np.where(alpha >= 128, marks, NO_OPINION).astype(np.uint8)


def to_picture(marks: Integers) -> Bytes:
    return COLOURS[marks]

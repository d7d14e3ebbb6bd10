"""The first splats, made from the SfM points."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree
from torch import Tensor

from dualsplat_shared.arrays import Bools, Bytes, Floats, Integers
from dualsplat_shared.capture import Capture
from dualsplat_shared.splats import Splats, harmonics

NEIGHBOURS = 3
MIN_POINTS = NEIGHBOURS + 1


def extent(capture: Capture) -> float:
    """The scene's size as 3DGS measures it: a little more than the radius of the cameras' path."""
    centres = np.array([camera.centre for camera in capture.cameras])
    radius = 1.1 * np.linalg.norm(centres - centres.mean(0), axis=1).max()
    # Cameras that hardly move say nothing of the scene's size.
    return float(max(radius, 0.1 * np.median(np.linalg.norm(capture.points - centres.mean(0), axis=1))))


def seed(points: Floats, colours: Bytes, opacity: float, size: float = 1.0) -> Splats:
    """A round splat on each point, reaching that share of the way to its neighbours."""
    spacing = size * _spacing(points)
    log_scales = np.log(spacing.clip(1e-3 * spacing.mean() + 1e-12))[:, None].repeat(3, axis=1)
    upright, logits = np.tile([1.0, 0, 0, 0], (len(points), 1)), np.full(len(points), np.log(opacity / (1 - opacity)))
    return Splats(points, log_scales, upright, logits, (colours[:, :, None] / 255 - 0.5) / harmonics.CONSTANT)


def thinned(capture: Capture, indices: Integers, count: int) -> Integers:
    """At most `count` of those points. They go first where they are most crowded, as the cameras see them."""
    if len(indices) <= count:
        return indices
    points = capture.points[indices]
    distances = KDTree([camera.centre for camera in capture.cameras]).query(points, workers=-1)[0]
    room = _spacing(points) / (distances + 1e-12)
    return np.sort(indices[np.argsort(np.random.default_rng(0).random(len(points)) / (room + 1e-12))[:count]])


def _spacing(points: Floats) -> Floats:
    distances = KDTree(points).query(points, NEIGHBOURS + 1, workers=-1)[0][:, 1:]
    spacing: Floats = np.sqrt(np.square(distances).mean(1))
    return spacing


def masked_points(capture: Capture, masks: Iterable[Tensor], share: float = 0.5) -> Bools:
    """[N]: the points that are inside the masks in over that share of their photos. Each photo has one [h, w]."""
    inside, seen = np.zeros((2, len(capture.points)))
    for camera, mask in zip(capture.cameras, masks, strict=True):
        sized = replace(camera, intrinsics=camera.intrinsics.resized(mask.shape[1], mask.shape[0]))
        indices, rows, columns, _ = sized.locate(capture.points)
        inside[indices] += mask.cpu().numpy()[rows, columns]
        seen[indices] += 1
    masked: Bools = inside > share * seen
    return masked

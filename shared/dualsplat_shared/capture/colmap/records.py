"""What a COLMAP model's three files hold, whichever way they are encoded."""

from collections import defaultdict
from dataclasses import asdict
from typing import NamedTuple

import numpy as np

from dualsplat_shared.arrays import Bytes, Floats, Integers
from dualsplat_shared.capture.camera import Camera, Capture, Intrinsics
from dualsplat_shared.capture.lens import Lens
from dualsplat_shared.capture.model import FormatError, checked_intrinsics, unknown_lens
from dualsplat_shared.rotations import to_quaternion

# Every lens model, in the order of COLMAP's ids, with its parameters. None marks one that we cannot undo.
LENS_MODELS = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "fx fy cx cy",
    "SIMPLE_RADIAL": "f cx cy k1",
    "RADIAL": "f cx cy k1 k2",
    "OPENCV": "fx fy cx cy k1 k2 p1 p2",
    "OPENCV_FISHEYE": "fx fy cx cy k1 k2 k3 k4",
    "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6",
    "FOV": None,
    "SIMPLE_RADIAL_FISHEYE": "f cx cy k1",
    "RADIAL_FISHEYE": "f cx cy k1 k2",
    "THIN_PRISM_FISHEYE": None,
    "RAD_TAN_THIN_PRISM_FISHEYE": None,
    "SIMPLE_DIVISION": None,
    "DIVISION": None,
    "SIMPLE_FISHEYE": "f cx cy",
    "FISHEYE": "fx fy cx cy",
    "EUCM": None,
    "EQUIRECTANGULAR": None,
}


class Pose(NamedTuple):
    name: str
    camera_id: int
    values: Floats  # [7]: the quaternion and translation of camera_from_world
    point_ids: Integers  # one for each keypoint; -1 where it sees no point


class Points(NamedTuple):
    ids: Integers  # [N]
    positions: Floats  # [N, 3]
    colours: Bytes  # [N, 3]


class Records(NamedTuple):
    """A model to write. The id of a camera or a pose is its index plus 1."""

    cameras: list[Intrinsics]
    poses: list[Pose]
    keypoints: list[Floats]  # by pose: [K, 2] pixels, one for each of its `point_ids`
    points: Points
    tracks: dict[int, list[int]]  # by point id: an image id and a keypoint index for each observation


def parameter_names(model: str) -> list[str]:
    names = LENS_MODELS.get(model)
    if names is None:
        raise unknown_lens(model, "Run `colmap image_undistorter` and use its output, or give the photos alone")
    return names.split()


def make_intrinsics(model: str, width: int, height: int, parameters: list[float]) -> Intrinsics:
    names = parameter_names(model)
    if len(parameters) != len(names):
        raise FormatError(f"a {model} camera has {len(names)} parameters, not {len(parameters)}")
    values = dict(zip(names, parameters, strict=True))
    fx, fy = (values.pop("f"),) * 2 if "f" in values else (values.pop("fx"), values.pop("fy"))
    cx, cy = values.pop("cx"), values.pop("cy")
    return checked_intrinsics(width, height, fx, fy, cx, cy, Lens(**values, fisheye="FISHEYE" in model))


def to_parameters(camera: Intrinsics) -> tuple[str, list[float]]:
    """Return the name of the simplest COLMAP model for `camera`, and its parameters."""
    lens = camera.lens
    if lens.fisheye:
        model = "OPENCV_FISHEYE"
    elif any((lens.k3, lens.k4, lens.k5, lens.k6)):
        model = "FULL_OPENCV"
    else:
        model = "OPENCV" if camera.distorted else "PINHOLE"
    values = asdict(camera) | asdict(lens)
    return model, [values[name] for name in parameter_names(model)]


def to_records(capture: Capture, tracks: bool) -> Records:
    """Return what the files of a model of `capture` hold. Without `tracks`, no image has keypoints."""
    camera_ids = {camera: n for n, camera in enumerate(dict.fromkeys(c.intrinsics for c in capture.cameras), 1)}
    poses, keypoints, point_tracks = [], [], defaultdict[int, list[int]](list)
    for image_id, camera in enumerate(capture.cameras, 1):
        seen = camera.seen if tracks else camera.seen[:0]
        values = np.array([*to_quaternion(camera.camera_from_world[:3, :3]), *camera.camera_from_world[:3, 3]])
        poses.append(Pose(camera.name, camera_ids[camera.intrinsics], values, seen + 1))
        keypoints.append(_project_keypoints(camera, capture.points[seen]))
        for keypoint_index, point_index in enumerate(seen.tolist()):
            point_tracks[point_index + 1] += (image_id, keypoint_index)
    points = Points(np.arange(1, len(capture.points) + 1), capture.points, capture.colours)
    return Records(list(camera_ids), poses, keypoints, points, dict(point_tracks))


def _project_keypoints(camera: Camera, points: Floats) -> Floats:
    """Return where `points` [N, 3] are in the distorted image, [N, 2]. A capture does not keep its keypoints."""
    intrinsics = camera.intrinsics
    focal, center = (intrinsics.fx, intrinsics.fy), (intrinsics.cx, intrinsics.cy)
    x, y = ((camera.project(points)[0] - center) / focal).T
    pixels: Floats = np.column_stack(intrinsics.lens.distort(x, y)) * focal + center
    return pixels

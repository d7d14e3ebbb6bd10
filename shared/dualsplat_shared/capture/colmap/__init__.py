"""COLMAP models, binary and text."""

from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import TypeVar

import numpy as np

from dualsplat_shared import georeference
from dualsplat_shared.arrays import Bytes, Floats
from dualsplat_shared.capture.camera import Camera, Capture, Intrinsics
from dualsplat_shared.capture.colmap import binary, text
from dualsplat_shared.capture.colmap.records import Points, Pose, to_records
from dualsplat_shared.capture.limits import MAX_COORDINATE
from dualsplat_shared.capture.model import reading
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.rotations import to_matrix

__all__ = ["is_model", "list_model_paths", "read_model", "write_model"]

ENCODINGS = {".bin": binary, ".txt": text}
FILES = ("cameras", "images", "points3D")

T = TypeVar("T")


def is_model(folder: Path) -> bool:
    """True for part of a model too, so that the missing file gets named."""
    return any((folder / f"{stem}{suffix}").is_file() for stem in FILES for suffix in ENCODINGS)


def read_model(folder: Path) -> tuple[list[Camera], Floats, Bytes]:
    """The cameras in order of name, and the points' positions and colours."""
    suffix = max(ENCODINGS, key=lambda suffix: sum((folder / f"{stem}{suffix}").is_file() for stem in FILES))
    encoding, (cameras_path, poses_path, points_path) = ENCODINGS[suffix], (folder / f"{s}{suffix}" for s in FILES)
    intrinsics = _read(encoding.read_cameras, cameras_path)
    if encoding is binary and (folder / "cameras.txt").is_file():
        intrinsics = _read(lambda path: text.add_extra_terms(intrinsics, path), folder / "cameras.txt")
    points = _read(encoding.read_points, points_path)
    # A solver can leave a few points at infinity.
    order = np.argsort(points.ids)
    points = Points(*(column[order[(np.abs(points.positions[order]) < MAX_COORDINATE).all(1)]] for column in points))
    cameras = {}
    for pose in _read(encoding.read_poses, poses_path):
        if pose.camera_id not in intrinsics:
            raise DualSplatError(f"{cameras_path} lacks camera {pose.camera_id}, which {pose.name} uses.")
        camera = _place(pose, intrinsics[pose.camera_id], points, poses_path)
        if camera.name in cameras:
            raise DualSplatError(f"{poses_path} has two poses for {camera.name}. Delete the wrong one.")
        cameras[camera.name] = camera
    return [cameras[name] for name in sorted(cameras)], points.positions, points.colours


def write_model(capture: Capture, directory: Path, tracks: bool = False, map_from_model: Floats | None = None) -> None:
    """Write the cameras, with their source lenses, and the points as text. With `tracks`, write keypoints too.

    COLMAP's text reader ends an image name at whitespace. A capture with such a name also gets the binary files,
    which COLMAP prefers. origin.json gets the georeference `map_from_model`, by default that of `capture.origin`.
    """
    records = to_records(capture, tracks)
    text.write_records(records, directory)
    if any(character.isspace() for pose in records.poses for character in pose.name):
        binary.write_records(records, directory)
    else:  # those of the model that this one replaces would take precedence
        for stem in FILES:
            (directory / f"{stem}.bin").unlink(missing_ok=True)
    if map_from_model is None:
        map_from_model = georeference.from_origin(capture.origin)
    georeference.write_sidecar(directory / georeference.SIDECAR_NAME, map_from_model)


def list_model_paths(directory: Path) -> list[Path]:
    """Return the paths that `write_model` may replace or delete."""
    names = [f"{stem}{suffix}" for stem in FILES for suffix in ENCODINGS]
    return [directory / name for name in (*names, georeference.SIDECAR_NAME)]


def _read(reader: Callable[[Path], T], path: Path) -> T:
    with reading(path):
        return reader(path)


def _place(pose: Pose, intrinsics: Intrinsics, points: Points, path: Path) -> Camera:
    name = PureWindowsPath(pose.name)  # takes both kinds of slash
    if name.anchor or ".." in name.parts or not name.parts:
        raise DualSplatError(f"{path} names the photo {pose.name!r}, which is not inside the photo folder.")
    if not (np.abs(pose.values) < MAX_COORDINATE).all() or np.linalg.norm(pose.values[:4]) < 1e-6:
        raise DualSplatError(f"{path} has an impossible pose for {pose.name}. Solve the cameras again.")
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = to_matrix(pose.values[:4]), pose.values[4:]
    ids = np.unique(pose.point_ids[pose.point_ids >= 0])
    at = np.searchsorted(points.ids, ids)
    known = at < len(points.ids)
    seen = at[known][points.ids[at[known]] == ids[known]]
    return Camera(name.as_posix(), intrinsics, matrix, seen.astype(np.int32))

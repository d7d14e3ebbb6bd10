"""COLMAP's .txt files."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dualsplat_shared.capture.camera import Intrinsics
from dualsplat_shared.capture.colmap.records import (
    Points,
    Pose,
    Records,
    make_intrinsics,
    parameter_names,
    to_parameters,
)
from dualsplat_shared.capture.limits import MAX_PHOTOS, MAX_POINTS
from dualsplat_shared.capture.model import FormatError, check_count
from dualsplat_shared.files import write_text

POSE_FIELDS = 10
POINT_FIELDS = 8
# Lens terms that COLMAP's model lacks are kept in comments, which COLMAP skips.
EXTRA_TERMS = ("p1", "p2", "r8", "skew")
EXTRA_TERM = re.compile(rf"^# camera (\d+) also has ({'|'.join(EXTRA_TERMS)}) (-?\d[\d.e+-]*)\s*$", re.MULTILINE)


def read_cameras(path: Path) -> dict[int, Intrinsics]:
    cameras = {}

    def read(line: str) -> None:
        camera_id, model, width, height, *parameters = line.split()
        cameras[int(camera_id)] = make_intrinsics(model, int(width), int(height), [float(p) for p in parameters])

    _read_lines(path, read, lambda: len(cameras), MAX_PHOTOS)
    return add_extra_terms(cameras, path)


def add_extra_terms(cameras: dict[int, Intrinsics], path: Path) -> dict[int, Intrinsics]:
    """Return `cameras` with the lens terms in the comments of the cameras.txt at `path`."""
    cameras = dict(cameras)
    for camera_id, term, value in EXTRA_TERM.findall(path.read_text(encoding="utf-8-sig", errors="replace")):
        if camera := cameras.get(int(camera_id)):
            terms: dict[str, Any] = {term: float(value)}
            cameras[int(camera_id)] = replace(camera, lens=replace(camera.lens, **terms))
    return cameras


def read_poses(path: Path) -> list[Pose]:
    poses: list[Pose] = []

    def read(line: str) -> None:
        # The line of keypoints may be blank or missing, so lines are told apart by their content.
        fields = line.split()
        if poses and len(fields) % 3 == 0 and re.fullmatch(r"-1|\d+", fields[-1]):
            poses[-1] = poses[-1]._replace(point_ids=np.array(fields[2::3], np.int64))
        else:
            _, qw, qx, qy, qz, x, y, z, camera_id, name = line.split(maxsplit=POSE_FIELDS - 1)
            poses.append(Pose(name, int(camera_id), np.array([qw, qx, qy, qz, x, y, z], float), np.zeros(0, np.int64)))

    _read_lines(path, read, lambda: len(poses), MAX_PHOTOS)
    return poses


def read_points(path: Path) -> Points:
    rows = []

    def read(line: str) -> None:
        point_id, x, y, z, red, green, blue, _ = line.split(maxsplit=POINT_FIELDS)[:POINT_FIELDS]
        rows.append((int(point_id), (float(x), float(y), float(z)), (int(red), int(green), int(blue))))

    _read_lines(path, read, lambda: len(rows), MAX_POINTS)
    points = np.array(rows, [("id", "i8"), ("position", "f8", 3), ("colour", "u1", 3)])
    return Points(points["id"].copy(), points["position"].copy(), points["colour"].copy())


def _read_lines(path: Path, read: Callable[[str], None], records: Callable[[], int], limit: int) -> None:
    """Pass each line that holds data to `read`. `records` says how many records that has made."""
    text = path.read_text(encoding="utf-8-sig")
    header = re.search(r"^# Number of \w+: (\d+)", text[:1000], re.MULTILINE)
    stated = check_count(int(header[1]) if header else 0, limit, "entries")
    for number, raw in enumerate(text.split("\n"), 1):
        if (line := raw.strip()) and not line.startswith("#"):
            try:
                read(line)
            except FormatError:
                raise
            except ValueError:
                raise FormatError(f"line {number} is cut short or is not in COLMAP's form: {line[:80]!r}") from None
    # People delete lines and leave the count in the header, so only a missing last newline proves a cut.
    if check_count(records(), limit, "entries") < stated and not text.endswith("\n"):
        raise FormatError(f"it ends after {records()} of its {stated} entries. Copy or export the model again")


def write_records(records: Records, directory: Path) -> None:
    write_text(directory / "cameras.txt", "".join(_describe(*entry) for entry in enumerate(records.cameras, 1)))
    lines = []
    for image_id, (pose, pixels) in enumerate(zip(records.poses, records.keypoints, strict=True), 1):
        keypoints = zip(pixels.tolist(), pose.point_ids.tolist(), strict=True)
        lines.append(_line(image_id, *pose.values, pose.camera_id, pose.name))
        lines.append(_line(*(f"{u:.2f} {v:.2f} {point_id}" for (u, v), point_id in keypoints)))
    write_text(directory / "images.txt", "".join(lines))
    points = zip(*(column.tolist() for column in records.points), strict=True)
    lines = [_line(n, *position, *color, 0, *records.tracks.get(n, ())) for n, position, color in points]
    write_text(directory / "points3D.txt", "".join(lines))


def _describe(camera_id: int, camera: Intrinsics) -> str:
    model, parameters = to_parameters(camera)
    terms = [term for term in EXTRA_TERMS if getattr(camera.lens, term) and term not in parameter_names(model)]
    comments = "".join(_line("# camera", camera_id, "also has", term, getattr(camera.lens, term)) for term in terms)
    return _line(camera_id, model, camera.width, camera.height, *parameters) + comments


def _line(*fields: object) -> str:
    return " ".join(map(str, fields)) + "\n"

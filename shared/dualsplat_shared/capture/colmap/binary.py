"""COLMAP's .bin files. Nothing is allocated on the word of a header: the bytes must be there first."""

import struct
from pathlib import Path
from typing import Any

import numpy as np

from dualsplat_shared.capture.camera import Intrinsics
from dualsplat_shared.capture.colmap.records import (
    LENS_MODELS,
    Points,
    Pose,
    Records,
    make_intrinsics,
    parameter_names,
    to_parameters,
)
from dualsplat_shared.capture.limits import MAX_PHOTOS, MAX_POINTS
from dualsplat_shared.capture.model import FormatError, check_count
from dualsplat_shared.files import replacing

KEYPOINT = np.dtype([("pixel", "<f8", 2), ("point_id", "<i8")])
POINT = np.dtype([("id", "<i8"), ("position", "<f8", 3), ("colour", "u1", 3), ("error", "<f8"), ("track", "<u8")])
TRACK_ENTRY_BYTES = 8
CUT_SHORT = "it ends too early. Copy or export the model again"


class Cursor:
    def __init__(self, path: Path) -> None:
        self.data, self.at = path.read_bytes(), 0

    def take(self, size: int) -> bytes:
        if size > len(self.data) - self.at:
            raise FormatError(CUT_SHORT)
        self.at += size
        return self.data[self.at - size : self.at]

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def count(self) -> int:
        return int.from_bytes(self.take(8), "little")

    def name(self) -> str:
        end = self.data.find(0, self.at)
        if end < 0:
            raise FormatError(CUT_SHORT)
        return self.take(end + 1 - self.at)[:-1].decode()


def read_cameras(path: Path) -> dict[int, Intrinsics]:
    file, cameras = Cursor(path), {}
    for _ in range(check_count(file.count(), MAX_PHOTOS, "cameras")):
        camera_id, model_id, width, height = file.unpack("<IIQQ")
        model = dict(enumerate(LENS_MODELS)).get(model_id, f"number {model_id}")
        parameters = file.unpack(f"<{len(parameter_names(model))}d")
        cameras[camera_id] = make_intrinsics(model, width, height, list(parameters))
    return cameras


def read_poses(path: Path) -> list[Pose]:
    file, poses = Cursor(path), []
    for _ in range(check_count(file.count(), MAX_PHOTOS, "photos")):
        _, *values, camera_id = file.unpack("<I7dI")
        name = file.name()
        keypoints = np.frombuffer(file.take(file.count() * KEYPOINT.itemsize), KEYPOINT)
        poses.append(Pose(name, camera_id, np.array(values), keypoints["point_id"]))
    return poses


def read_points(path: Path) -> Points:
    file, heads = Cursor(path), bytearray()
    count = check_count(file.count(), MAX_POINTS, "points")
    data, at, size = file.data, file.at, POINT.itemsize
    for _ in range(count):  # without the cursor's calls, which would double the time for a large model
        head = data[at : at + size]
        at += size + int.from_bytes(head[-8:], "little") * TRACK_ENTRY_BYTES
        if at > len(data):
            raise FormatError(CUT_SHORT)
        heads += head
    points = np.frombuffer(heads, POINT)
    return Points(points["id"].copy(), points["position"].copy(), points["colour"].copy())


def write_records(records: Records, directory: Path) -> None:
    with replacing(directory / "cameras.bin") as file:
        file.write(struct.pack("<Q", len(records.cameras)))
        for camera_id, camera in enumerate(records.cameras, 1):
            model, parameters = to_parameters(camera)
            file.write(struct.pack("<IIQQ", camera_id, list(LENS_MODELS).index(model), camera.width, camera.height))
            file.write(np.array(parameters, "<f8").tobytes())
    with replacing(directory / "images.bin") as file:
        file.write(struct.pack("<Q", len(records.poses)))
        for image_id, (pose, pixels) in enumerate(zip(records.poses, records.keypoints, strict=True), 1):
            keypoints = np.empty(len(pixels), KEYPOINT)
            keypoints["pixel"] = pixels
            keypoints["point_id"] = pose.point_ids
            file.write(struct.pack("<I7dI", image_id, *pose.values, pose.camera_id) + pose.name.encode() + b"\0")
            file.write(struct.pack("<Q", len(keypoints)) + keypoints.tobytes())
    with replacing(directory / "points3D.bin") as file:
        file.write(struct.pack("<Q", len(records.points.ids)))
        for point_id, position, color in zip(*(column.tolist() for column in records.points), strict=True):
            track = records.tracks.get(point_id, [])
            file.write(struct.pack(f"<q3d3BdQ{len(track)}I", point_id, *position, *color, 0, len(track) // 2, *track))

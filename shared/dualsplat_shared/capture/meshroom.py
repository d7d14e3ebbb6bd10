"""The .sfm files of Meshroom and AliceVision: JSON in which every number is a string."""

from dataclasses import replace
from typing import Any

import numpy as np

from dualsplat_shared.arrays import Floats
from dualsplat_shared.capture.camera import Intrinsics
from dualsplat_shared.capture.lens import Lens
from dualsplat_shared.capture.limits import MAX_COORDINATE, MAX_PHOTOS, MAX_POINTS
from dualsplat_shared.capture.model import (
    FormatError,
    Model,
    check_count,
    checked_intrinsics,
    make_camera,
    unknown_lens,
)

# By `distortionType` or, in files without one, by `type`: the terms in `distortionParams`.
LENS_TERMS = {
    **dict.fromkeys(("none", "pinhole"), ""),
    **dict.fromkeys(("radialk1", "radial1"), "k1"),
    **dict.fromkeys(("radialk3", "radial3"), "k1 k2 k3"),
    **dict.fromkeys(("fisheye", "fisheye4"), "k1 k2 k3 k4"),
    "brown": "k1 k2 k3 p1 p2",
}


def read_model(document: dict[str, Any]) -> Model:
    views, landmarks = document["views"], document.get("structure") or []
    check_count(len(views), MAX_PHOTOS, "photos")
    check_count(len(landmarks), MAX_POINTS, "points")
    version = tuple(map(int, document["version"]))
    lenses = {entry["intrinsicId"]: entry for entry in document.get("intrinsics") or []}
    poses = {entry["poseId"]: _matrix(entry["pose"]["transform"]) for entry in document.get("poses") or []}
    rigs = {rig["rigId"]: rig["subPoses"] for rig in document.get("rigs") or []}
    seen: dict[str, list[int]] = {}
    for index, landmark in enumerate(landmarks):
        for observation in landmark.get("observations") or []:
            seen.setdefault(observation["observationId"], []).append(index)
    cameras = []
    for view in views:
        if view.get("poseId") in poses and view.get("intrinsicId") in lenses:
            pose = poses[view["poseId"]]
            if "rigId" in view and str(view.get("isPoseIndependant")).lower() in ("false", "0"):
                pose = pose @ _matrix(rigs[view["rigId"]][int(view["subPoseId"])]["pose"])
            camera = make_camera(
                view["path"], _intrinsics(lenses[view["intrinsicId"]], version), pose[:3, :3], pose[:3, 3]
            )
            cameras.append(replace(camera, seen=np.array(seen.get(view["viewId"], []), np.int32)))
    points = np.array([landmark["X"] for landmark in landmarks], float).reshape(len(landmarks), 3)
    colours = np.array([landmark["color"] for landmark in landmarks], float).reshape(len(landmarks), 3)
    if not (np.abs(points) < MAX_COORDINATE).all():
        raise FormatError("one of its points has an impossible position")
    return Model(cameras, points, colours.astype(np.uint8), unaligned=len(views) - len(cameras))


def _matrix(transform: dict[str, Any]) -> Floats:
    """[4, 4] world_from_camera. The file holds the inverse rotation column by column, which comes to the same."""
    matrix = np.eye(4)
    matrix[:3, :3] = np.array(transform["rotation"], float).reshape(3, 3)
    matrix[:3, 3] = np.array(transform["center"], float).reshape(3)
    return matrix


def _intrinsics(entry: dict[str, Any], version: tuple[int, ...]) -> Intrinsics:
    width, height = float(entry["width"]), float(entry["height"])
    if "pxFocalLength" in entry:
        fx, fy = np.broadcast_to(np.array(entry["pxFocalLength"], float), 2).tolist()
    else:
        fx = fy = float(entry["focalLength"]) / float(entry["sensorWidth"]) * width
        pixel_ratio = float(entry.get("pixelRatio", 1))
        if version >= (1, 2, 11):  # `focalLength` is the vertical one from this version, and the horizontal before
            fx /= pixel_ratio
        else:
            fy *= pixel_ratio if version >= (1, 2, 5) else 1 / pixel_ratio
    cx, cy = map(float, entry["principalPoint"])
    if version >= (1, 2, 1):
        cx, cy = cx + width / 2, cy + height / 2
    # AliceVision has pixel centres at whole numbers.
    return checked_intrinsics(width, height, fx, fy, cx + 0.5, cy + 0.5, _lens(entry))


def _lens(entry: dict[str, Any]) -> Lens:
    kind = entry.get("distortionType", entry["type"])
    for name in (entry["type"], kind, entry.get("undistortionType", "none")):
        if name not in LENS_TERMS:
            raise unknown_lens(name)
    names, values = LENS_TERMS[kind].split(), entry.get("distortionParams") or []
    if len(values) != len(names):
        raise FormatError(f"a {kind} lens has {len(names)} distortion parameters, not {len(values)}")
    return Lens(**dict(zip(names, map(float, values), strict=True)), fisheye=kind.startswith("fisheye"))

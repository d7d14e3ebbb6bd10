"""transforms.json, as nerfstudio and instant-ngp write it."""

import math
from typing import Any

import numpy as np

from dualsplat_shared.capture.camera import Intrinsics
from dualsplat_shared.capture.lens import Lens
from dualsplat_shared.capture.limits import MAX_PHOTOS
from dualsplat_shared.capture.model import (
    FormatError,
    Model,
    check_count,
    checked_intrinsics,
    make_camera,
    unknown_lens,
)

FROM_OPENGL = (1, -1, -1)  # its cameras have y up and z backward
PLAIN_LENSES = ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL")
FISHEYE_LENSES = ("OPENCV_FISHEYE", "SIMPLE_RADIAL_FISHEYE", "RADIAL_FISHEYE")
NGP_OTHER_LENSES = ("latlong", "equirectangular", "orthographic", "ftheta_p0")


def read_model(document: dict[str, Any]) -> Model:
    frames, cameras = document["frames"], []
    check_count(len(frames), MAX_PHOTOS, "photos")
    for frame in frames:
        if frame.get("transform_matrix") is not None:
            name, matrix = frame["file_path"], np.array(frame["transform_matrix"], float)
            if matrix.shape not in ((4, 4), (3, 4)) or not np.allclose(matrix[3:], (0, 0, 0, 1), atol=1e-4):
                raise FormatError(f"the transform_matrix of {name} must be four rows of four, the last 0 0 0 1")
            cameras.append(
                make_camera(name, _intrinsics(document | frame), matrix[:3, :3] * FROM_OPENGL, matrix[:3, 3])
            )
    masked = any("mask_path" in frame for frame in frames)
    warnings = ("The pose file names masks. They are used only if you give their folder as your masks.",) * masked
    return Model(cameras, unaligned=len(frames) - len(cameras), warnings=warnings)


def _intrinsics(values: dict[str, Any]) -> Intrinsics:
    if "w" not in values or "h" not in values:
        raise FormatError('it does not give the size of the photos. Add "w" and "h", in pixels')
    width, height = float(values["w"]), float(values["h"])
    fx, fy = _focal(values, "x", width), _focal(values, "y", height)
    if fx is None and fy is None:
        raise FormatError('it gives no focal length. Add "fl_x", in pixels')
    cx, cy = float(values.get("cx", width / 2)), float(values.get("cy", height / 2))
    return checked_intrinsics(width, height, fx or fy or 0, fy or fx or 0, cx, cy, _lens(values))


def _focal(values: dict[str, Any], axis: str, side: float) -> float | None:
    if f"fl_{axis}" in values:
        return float(values[f"fl_{axis}"])
    if f"camera_angle_{axis}" in values:
        return side / 2 / math.tan(float(values[f"camera_angle_{axis}"]) / 2)
    return None


def _lens(values: dict[str, Any]) -> Lens:
    model = next((name for name in NGP_OTHER_LENSES if values.get(name)), values.get("camera_model", "OPENCV"))
    if model not in PLAIN_LENSES + FISHEYE_LENSES:
        raise unknown_lens(model, "Give the photos without this file to have their cameras solved")
    listed = values.get("distortion_params") or [values.get(name, 0) for name in ("k1", "k2", "k3", "k4", "p1", "p2")]
    k1, k2, k3, k4, p1, p2 = map(float, listed)
    return Lens.polynomial(k1, k2, k3, k4, p1, p2, fisheye=model in FISHEYE_LENSES or bool(values.get("is_fisheye")))

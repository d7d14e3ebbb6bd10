"""Comparing two sets of cameras, within the precision of a model that was saved as text."""

from collections.abc import Iterable
from dataclasses import astuple

import numpy as np

from dualsplat_shared.arrays import Floats
from dualsplat_shared.capture import Camera

POSITION_TOLERANCE = 1e-4  # relative to the extent of the cameras
PARAMETER_TOLERANCE = 1e-4  # of rotation matrices, lens coefficients, and intrinsics relative to the image size


def list_changed_cameras(expected_cameras: Iterable[Camera], actual_cameras: Iterable[Camera]) -> list[str]:
    """Return the names that both sets have, with another pose or other intrinsics."""
    expected_by_name = {camera.name: camera for camera in expected_cameras}
    extent = np.ptp([camera.centre for camera in expected_by_name.values()], axis=0).max()

    def is_changed(expected: Camera, actual: Camera) -> bool:
        distance = np.abs(expected.centre - actual.centre).max()
        difference = np.abs(_flatten_parameters(expected) - _flatten_parameters(actual)).max()
        return bool(distance > POSITION_TOLERANCE * extent + 1e-9 or difference > PARAMETER_TOLERANCE)

    return [
        camera.name
        for camera in actual_cameras
        if camera.name in expected_by_name and is_changed(expected_by_name[camera.name], camera)
    ]


def _flatten_parameters(camera: Camera) -> Floats:
    """Return the rotation and the intrinsics, independent of the image size."""
    intrinsics = camera.intrinsics.resized(1, 1)
    return np.concatenate([camera.camera_from_world[:3, :3].flat, intrinsics.matrix.flat, astuple(intrinsics.lens)])

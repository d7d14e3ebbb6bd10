"""Following a new solve of a capture's footage, which is in another coordinate frame than the last.

The root keeps its frame, so that the user's scene stays in place. The run is mapped into it.
"""

from typing import Any

import numpy as np
from mathutils import Matrix

from dualsplat_shared.arrays import Floats
from dualsplat_shared.capture import read_capture

from . import cameras, captures, places, upright

POSE_TOLERANCE = 1e-4  # relative to the spread of the cameras


def get_root_from_run(props: Any) -> Floats:
    """Return the similarity [4, 4] from the run's coordinates to the root's."""
    return np.reshape(np.array(props.root_from_run, float), (4, 4))


def follow_solve(collection: Any) -> None:
    """Update the cameras and points of `collection` if its run has solved the footage again."""
    props = collection.dualsplat
    directory = places.get_solved_directory(props)
    if not (directory and directory.is_dir() and props.root):
        return
    capture = read_capture(directory)
    objects = {photo.name: photo.camera for photo in props.photos if photo.camera}
    common = [camera for camera in capture.cameras if camera.name in objects]
    if len(common) < 2:
        root_from_run = np.linalg.inv(np.array(props.root.matrix_world)) @ upright.placement(capture)
    else:
        old_poses = np.array([objects[camera.name].matrix_basis for camera in common]) @ cameras.FROM_BLENDER
        new_poses = np.linalg.inv([camera.camera_from_world for camera in common])
        errors = np.linalg.norm((get_root_from_run(props) @ new_poses - old_poses)[:, :3, 3], axis=1)
        if np.median(errors) <= POSE_TOLERANCE * old_poses[:, :3, 3].std(0).max():
            return
        root_from_run = _fit_similarity(new_poses, old_poses)
    props.root_from_run = root_from_run.ravel()
    captures.set_cameras_and_points(collection, capture, Matrix(root_from_run))


def _fit_similarity(source_poses: Floats, target_poses: Floats) -> Floats:
    """Return the similarity [4, 4] between two sets of world_from_camera matrices [N, 4, 4].

    The rotation is fitted to the orientations, because the positions of a straight path leave it open.
    """
    left, _, right = np.linalg.svd(np.einsum("nij,nkj->ik", target_poses[:, :3, :3], source_poses[:, :3, :3]))
    rotation = left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
    source_centers, target_centers = source_poses[:, :3, 3], target_poses[:, :3, 3]
    matrix = np.eye(4)
    matrix[:3, :3] = rotation * np.sqrt(target_centers.var(0).sum() / source_centers.var(0).sum())
    matrix[:3, 3] = target_centers.mean(0) - matrix[:3, :3] @ source_centers.mean(0)
    return matrix

"""Standing a capture up. Solvers leave it at any angle and any size."""

import numpy as np

from dualsplat_shared.arrays import Floats
from dualsplat_shared.capture import Capture

WORKABLE = (0.3, 300.0)  # the distances from camera to subject that could be metres
RESCALED = 5.0  # metres: that distance, in a capture whose own is outside the range
LEVEL = np.cos(np.radians(10))  # a capture that is nearly Z up comes from a tool that knew about gravity


def placement(capture: Capture) -> Floats:
    """[4, 4]: from the capture's frame to Blender's, with the ground at the origin."""
    centres = np.array([camera.centre for camera in capture.cameras])
    points = capture.points[:: 1 + len(capture.points) // 20_000] if len(capture.points) else centres
    distance = np.median(np.linalg.norm(points - centres[np.arange(len(points)) % len(centres)], axis=1))
    metric = capture.origin.any() or not distance or WORKABLE[0] <= distance <= WORKABLE[1]
    matrix = np.eye(4)
    up = capture.up
    matrix[:3, :3] = turn_upright(np.eye(3)[2] if up[2] > LEVEL else up) * (1 if metric else RESCALED / distance)
    placed = points @ matrix[:3, :3].T
    matrix[:3, 3] = -np.array([*np.median(placed[:, :2], axis=0), np.quantile(placed[:, 2], 0.05)])
    return matrix


def turn_upright(up: Floats) -> Floats:
    """[3, 3]: a rotation that takes `up` to +Z, and keeps the X axis as far as it can."""
    x = np.eye(3)[0 if abs(up[0]) < 0.9 else 1]
    x = x - up * (x @ up)
    x /= np.linalg.norm(x)
    return np.array([x, np.cross(up, x), up])


def ground_plane(points: Floats) -> tuple[Floats, Floats] | None:
    """The normal and a point of the roughly level plane that most points [N, 3] lie on."""
    random = np.random.default_rng(0)
    points = points[random.integers(len(points), size=20_000)]
    thickness = 0.01 * np.median(np.linalg.norm(points - np.median(points, axis=0), axis=1))
    low = points[points[:, 2] <= np.quantile(points[:, 2], 0.6)]
    a, b, c = low[random.integers(len(low), size=(3, 600))]
    normals = np.cross(b - a, c - a)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30
    level = np.abs(normals[:, 2]) > np.cos(np.radians(35))
    if not level.any():
        return None
    near = np.abs(points @ normals[level].T - (a * normals).sum(1)[level]) < thickness
    ground = points[near[:, near.sum(0).argmax()]]
    normal = np.linalg.eigh(np.cov(ground.T))[1][:, 0]
    return normal * np.sign(normal[2]), ground.mean(0)

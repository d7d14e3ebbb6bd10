"""Cameras and captures. Axes are OpenCV's: x right, y down, z forward. Pixel centres lie at +0.5."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from dualsplat_shared.arrays import Bytes, Floats, Integers
from dualsplat_shared.capture.lens import Lens


@dataclass(frozen=True)
class Intrinsics:
    """A camera's size, focal lengths and centre in pixels. Without `lens` it is the undistorted camera."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    lens: Lens = field(default_factory=Lens)
    upright: bool = False  # it sees its photo after an EXIF turn that leaves the shape as it is

    @property
    def distorted(self) -> bool:
        return self.lens != Lens()

    @property
    def matrix(self) -> Floats:
        """[3, 3]: from the camera's frame to undistorted pixels, times depth."""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], float)

    def resized(self, width: int, height: int) -> Self:
        x, y = width / self.width, height / self.height
        return replace(self, width=width, height=height, fx=self.fx * x, fy=self.fy * y, cx=self.cx * x, cy=self.cy * y)

    def within(self, side: int) -> Self:
        """Shrunk, if need be, until the longer side is `side`."""
        scale = min(1.0, side / max(self.width, self.height))
        return self.resized(max(1, round(self.width * scale)), max(1, round(self.height * scale)))


@dataclass(frozen=True, eq=False)
class Camera:
    name: str  # the photo's path below the photo folder, with forward slashes
    intrinsics: Intrinsics
    camera_from_world: Floats  # [4, 4]
    seen: Integers = field(default_factory=lambda: np.zeros(0, np.int32))  # the SfM points tracked in this photo

    @property
    def centre(self) -> Floats:
        return -self.camera_from_world[:3, :3].T @ self.camera_from_world[:3, 3]

    def within(self, side: int) -> Self:
        return replace(self, intrinsics=self.intrinsics.within(side))

    def shifted(self, offset: Floats) -> Self:
        """The same camera after `offset` is added to every world position."""
        pose = self.camera_from_world.copy()
        pose[:3, 3] -= pose[:3, :3] @ offset
        return replace(self, camera_from_world=pose)

    def project(self, points: Floats) -> tuple[Floats, Floats]:
        """World points [N, 3] -> undistorted pixels [N, 2] and depths [N]."""
        pose, inner = self.camera_from_world, self.intrinsics
        x, y, z = pose[:3, :3] @ points.T + pose[:3, 3:]  # by rows, since numpy is slow along a short last axis
        nearness = 1 / np.maximum(z, 1e-12)
        return np.array([x * nearness * inner.fx + inner.cx, y * nearness * inner.fy + inner.cy]).T, z

    def in_frame(self, points: Floats) -> tuple[Integers, Integers, Integers, Floats]:
        """Of any points [N, 3], those inside the frame: their indices, rows, columns and depths."""
        pixels, depths = self.project(points)
        (x, y), inner = pixels.T, self.intrinsics
        inside = np.flatnonzero((depths > 0) & (x >= 0) & (x < inner.width) & (y >= 0) & (y < inner.height))
        return inside, y[inside].astype(np.int64), x[inside].astype(np.int64), depths[inside]

    def locate(self, points: Floats) -> tuple[Integers, Integers, Integers, Floats]:
        """Likewise, those of the capture's points that this photo tracks. In a model with no tracks, all count."""
        if not len(self.seen):
            return self.in_frame(points)
        inside, rows, columns, depths = self.in_frame(points[self.seen])
        return self.seen[inside], rows, columns, depths


@dataclass(frozen=True, eq=False)
class Capture:
    cameras: list[Camera]
    photos: Path  # the folder that the cameras' names are relative to
    points: Floats  # [N, 3]
    colours: Bytes  # [N, 3]
    origin: Floats = field(default_factory=lambda: np.zeros(3))  # add it to a position for the source's coordinates
    warnings: tuple[str, ...] = ()

    @property
    def track_lengths(self) -> Integers:
        """[N]: how many photos track each point."""
        return np.bincount(np.concatenate([camera.seen for camera in self.cameras]), minlength=len(self.points))

    @property
    def up(self) -> Floats:
        """People tilt a camera but seldom roll it, so up is square to every camera's right."""
        rotations = np.array([camera.camera_from_world[:3, :3] for camera in self.cameras])
        rights, tops = rotations[:, 0], -rotations[:, 1].mean(0)
        # Where all cameras face one way that leaves the tilt open, and their own tops decide it.
        up: Floats = np.linalg.solve(rights.T @ rights / len(rights) + 0.02 * np.eye(3), tops)
        return up / length if (length := np.linalg.norm(up)) > 1e-6 else np.array([0.0, 0, 1])

    def with_origin(self, origin: Floats) -> Self:
        offset = self.origin - origin
        cameras = [camera.shifted(offset) for camera in self.cameras]
        return replace(self, cameras=cameras, points=self.points + offset, origin=origin)

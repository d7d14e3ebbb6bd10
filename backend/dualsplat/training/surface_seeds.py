"""Seeds for blank walls and ceilings. They have no SfM points, and without seeds they train as fog.

A wall stands where the floor and the furniture end: at the range of the farthest SfM point in its compass direction.
"""

from collections.abc import Mapping

import numpy as np

from dualsplat.training.views import Views
from dualsplat_shared.arrays import Bools, Bytes, Floats
from dualsplat_shared.plan import LOOK_SIDE

MAX_SOURCE_VIEWS = 60
SAMPLES_PER_VIEW = 300  # over the whole image; it is also the density of the seeds that each view sees
AZIMUTH_BIN_COUNT = 72
MAX_DISTANCE_FACTOR = 1.3  # times the horizontal range. Steeper rays meet a ceiling
MIN_AGREEMENT = 0.4  # of the views that frame a seed, that show a blank surface there


def seed_blank_surfaces(
    views: Views, masks: Mapping[int, Bools], center: Floats, radius: float
) -> tuple[Floats, Bytes]:
    """Return points [N, 3] and their colors for the blank surfaces in `masks`, by view index, at LOOK_SIDE.

    All of them are within `radius` of `center`.
    """
    capture, generator = views.capture, np.random.default_rng(0)
    scene_points = capture.points[np.linalg.norm(capture.points - center, axis=1) < radius]
    ground_axes = np.linalg.svd(capture.up[None])[2][1:]  # [2, 3], perpendicular to up
    point_batches, color_batches = [np.zeros((0, 3))], [np.zeros((0, 3), np.uint8)]
    for index in list(masks)[:: 1 + len(masks) // MAX_SOURCE_VIEWS]:
        view = views.get(index, LOOK_SIDE)
        camera = view.camera
        pixels = generator.integers(view.size, size=(SAMPLES_PER_VIEW, 2))
        rows, columns = pixels[masks[index][tuple(pixels.T)]].T
        world_from_pixel = np.linalg.inv(camera.intrinsics.matrix @ camera.camera_from_world[:3, :3])
        rays = np.column_stack([columns + 0.5, rows + 0.5, np.ones(len(rows))]) @ world_from_pixel.T
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        distances = _estimate_distances(rays @ ground_axes.T, (scene_points - camera.centre) @ ground_axes.T)
        point_batches.append((camera.centre + rays * distances[:, None])[distances > 0])
        color_batches.append(view.photo.cpu().numpy()[:, rows, columns].T[distances > 0])
    points, colors = np.concatenate(point_batches), np.concatenate(color_batches)

    framed_counts, blank_counts = np.zeros((2, len(points)))
    for index, camera in enumerate(capture.cameras):
        indices, rows, columns, _ = camera.within(LOOK_SIDE).in_frame(points)
        framed_counts[indices] += 1
        if index in masks:
            blank_counts[indices] += masks[index][rows, columns]
    is_kept = (blank_counts > MIN_AGREEMENT * framed_counts) & (np.linalg.norm(points - center, axis=1) < radius)
    # Each source view that shows a spot has sampled it.
    is_kept &= generator.random(len(points)) * blank_counts < 1 + len(masks) // MAX_SOURCE_VIEWS
    return points[is_kept], colors[is_kept]


def _estimate_distances(rays: Floats, offsets: Floats) -> Floats:
    """Return the distance [N] along each ray to the surface, or 0 if no point lies in its direction.

    `rays` [N, 2] are unit vectors and `offsets` [M, 2] go from the camera to the points, both projected on the ground.
    """
    ray_bins, point_bins = (
        np.floor(np.arctan2(*vectors.T) / (2 * np.pi) * AZIMUTH_BIN_COUNT).astype(int) for vectors in (rays, offsets)
    )
    ranges = np.zeros(AZIMUTH_BIN_COUNT)
    np.maximum.at(ranges, point_bins, np.linalg.norm(offsets, axis=1))
    distances: Floats = ranges[ray_bins] / np.maximum(np.linalg.norm(rays, axis=1), 1 / MAX_DISTANCE_FACTOR)
    return distances

"""Recovering the transforms that Blender has applied to the positions of a point cloud.

Apply Transform moves every point by one affine map. Join moves each joined object's points by a map of its own.
"""

from collections.abc import Iterator

import numpy as np

from dualsplat_shared.arrays import Bools, Floats, Integers

TEST_POINT_COUNT = 1024  # points on which each hypothesis is scored
HYPOTHESIS_COUNT = 200
SAMPLE_SIZE = 5
MIN_GROUP_SIZE = 8
RELATIVE_TOLERANCE = 1e-4
MAX_CONDITION = 1e6  # beyond it, the points are coplanar or the map flattens them


def find_affine_groups(before: Floats, after: Floats) -> Iterator[tuple[Integers, Floats]]:
    """Yield the indices of each group of points that one map took from `before` to `after`, [N, 3], and its matrix.

    This is sequential RANSAC. Points that were moved individually are in no group.
    """
    generator = np.random.default_rng(0)
    remaining = np.arange(len(before))
    while len(remaining) >= MIN_GROUP_SIZE:
        test_indices = remaining[np.unique(np.linspace(0, len(remaining) - 1, TEST_POINT_COUNT).astype(int))]
        matrix = _fit_largest_group(before[test_indices].astype(float), after[test_indices].astype(float), generator)
        if matrix is None:
            return
        is_inlier = _find_inliers(before[remaining] @ matrix[:3, :3].T + matrix[:3, 3], after[remaining])
        if is_inlier.sum() < MIN_GROUP_SIZE:
            return
        yield remaining[is_inlier], matrix
        remaining = remaining[~is_inlier]


def are_fixed_points(points: Floats, matrix: Floats) -> bool:
    """Return whether `matrix` [4, 4] leaves all of `points` [N, 3] in place."""
    return np.allclose(points @ matrix[:3, :3].T + matrix[:3, 3], points, RELATIVE_TOLERANCE, RELATIVE_TOLERANCE)


def _fit_largest_group(before: Floats, after: Floats, generator: np.random.Generator) -> Floats | None:
    # The points of a joined object are consecutive, so each sample comes from a range of indices of random length.
    lengths = np.geomspace(SAMPLE_SIZE, len(before), HYPOTHESIS_COUNT).astype(int)
    starts = generator.integers(len(before) - lengths + 1)
    samples = starts[:, None] + (np.linspace(0, 1, SAMPLE_SIZE) * (lengths[:, None] - 1)).astype(int)
    homogeneous = np.column_stack([before, np.ones(len(before))])
    hypotheses = np.linalg.pinv(homogeneous[samples]) @ after[samples]
    is_inlier = max(_find_inliers(homogeneous @ hypotheses, after), key=np.sum)
    if is_inlier.sum() < MIN_GROUP_SIZE:
        return None
    for points in (before[is_inlier], after[is_inlier]):
        extents = np.linalg.svd(points - points.mean(0), compute_uv=False)
        if extents[2] * MAX_CONDITION <= extents[0]:
            return None
    return np.vstack([np.linalg.lstsq(homogeneous[is_inlier], after[is_inlier], rcond=None)[0].T, [0, 0, 0, 1]])


def _find_inliers(predicted: Floats, actual: Floats) -> Bools:
    distances = np.linalg.norm(actual, axis=-1)
    is_inlier: Bools = np.linalg.norm(predicted - actual, axis=-1) < RELATIVE_TOLERANCE * np.maximum(
        distances, np.median(distances)
    )
    return is_inlier

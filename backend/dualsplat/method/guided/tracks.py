"""Lingering figures. SfM puts points on whoever stands still, but other photos see straight through their place."""

import numpy as np
from scipy.spatial import KDTree

from dualsplat.maps import blur
from dualsplat.training.views import Views
from dualsplat_shared.arrays import Bools, Floats, Integers
from dualsplat_shared.capture import Camera, Capture

LONG_TRACK = 4  # photos. Shorter ones are often mismatches, or lie on someone who moved
MAX_PHOTOS = 300  # that are asked. Each looks at all the points, and more would say the same
WITNESSES = 4
WITNESS_REACH = 1 / 24  # of the photo's longer side
LOPSIDED = 0.6  # witnesses whose mean offset is more than this share of their distance are all on one side
BEHIND = 1.08  # times a point's depth
OTHER_COLOUR = 0.1
NEIGHBOURS, QUORUM = 12, 0.3  # a point goes with its neighbours in space if this share of them is seen through


def long_tracks(capture: Capture) -> Bools:
    return capture.track_lengths >= LONG_TRACK


def seen_through(views: Views, side: int, trusted: Bools) -> Bools:
    """[N]: the points at whose place some photo has another colour, and tracks `trusted` points that lie behind."""
    points, colours = views.capture.points, views.capture.colours / 255
    through = np.zeros(len(points), np.bool_)
    for index in range(0, len(views), 1 + len(views) // MAX_PHOTOS):
        camera = views.capture.cameras[index]
        witnesses = camera.seen[trusted[camera.seen]]
        if len(witnesses) >= WITNESSES:
            view = views.get(index, side)
            indices, columns, rows = _in_front(view.camera, points, witnesses)
            there = blur(view.colour, 1).cpu().numpy()[:, rows, columns].T
            through[indices] |= np.abs(there - colours[indices]).mean(1) > OTHER_COLOUR
    if not through.any():
        return through
    neighbours = KDTree(points).query(points, min(NEIGHBOURS, len(points)), workers=-1)[1]
    voted: Bools = through[neighbours].mean(1) >= QUORUM
    return voted


def _in_front(camera: Camera, points: Floats, witnesses: Integers) -> tuple[Integers, Integers, Integers]:
    """The untracked points that witnesses surround in the photo, all from behind: indices, columns and rows."""
    indices, rows, columns, _ = camera.in_frame(points)
    untracked = np.flatnonzero(~np.isin(indices, camera.seen, kind="table"))
    (pixels, depths), (theirs, their_depths) = map(camera.project, (points[indices[untracked]], points[witnesses]))
    distances, around = KDTree(theirs).query(pixels, WITNESSES, workers=-1)
    reach = WITNESS_REACH * max(camera.intrinsics.width, camera.intrinsics.height)
    lean = np.linalg.norm(theirs[around].mean(1) - pixels, axis=1)
    surrounded = (distances[:, -1] < reach) & (lean < LOPSIDED * distances.mean(1))
    found = untracked[surrounded & (their_depths[around].min(1) > BEHIND * depths)]
    return indices[found], columns[found], rows[found]


def by_patch(camera: Camera, points: Floats, marked: Bools, grid: tuple[int, int]) -> tuple[Floats, Integers]:
    """For each patch [rows, columns]: the share of its tracked points that are marked, and their number."""
    indices, rows, columns, _ = camera.locate(points)
    patches = rows * grid[0] // camera.intrinsics.height * grid[1] + columns * grid[1] // camera.intrinsics.width
    counts = np.bincount(patches, minlength=grid[0] * grid[1])
    hits = np.bincount(patches, marked[indices], grid[0] * grid[1])
    return (hits / np.maximum(counts, 1)).reshape(grid).astype(np.float32), counts.reshape(grid)

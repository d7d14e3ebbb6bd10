"""Where a splat's surfaces are: the depth at which it has taken half the light, seen from several places.

The splats are drawn as grains, each of which stops a little light, so that numpy alone can render that depth.
"""

import numpy as np

from dualsplat_shared.arrays import Floats, Integers
from dualsplat_shared.rotations import spiral, to_matrices
from dualsplat_shared.splats.splats import Splats

GRAINS = 400_000
SCATTER = 0.8  # of the grains, in standard deviations
ROWS = 160  # of the panorama that each eye sees, which is twice as wide. Its pixels have equal solid angles
HALF_LIGHT = np.log(2)  # as an optical thickness
EYES = 20  # at most
FEWEST = 3  # sightings of a cell


def surface_cells(splats: Splats, eyes: Floats, cell: float) -> tuple[Floats, Floats]:
    """A point [N, 3] for each cube of that size on a surface, and the mean direction to the eyes that see it."""
    eyes = eyes[:: 1 + (len(eyes) - 1) // EYES].astype(np.float32)
    (grains, areas), sightings = _grains(splats, eyes), []
    for eye in eyes:
        places = grains[:, _on_surface(grains - eye[:, None], areas, cell / 2)]
        towards = eye[:, None] - places
        sightings.append(np.vstack([places, towards / np.linalg.norm(towards, axis=0)]))
    rows = np.hstack(sightings)
    cells = (1, 1 << 20, 1 << 40) @ np.floor(rows[:3] / cell).astype(np.int64)
    _, members, counts = np.unique(cells, return_inverse=True, return_counts=True)
    means = np.column_stack([np.bincount(members, row) / counts for row in rows])[counts >= FEWEST]
    return means[:, :3], means[:, 3:]


def eyes_around(splats: Splats) -> Floats:
    """For a splat with no cameras, which stands upright: a spiral from high above its bulk down in among it."""
    centre, upper = np.median(splats.means, axis=0), spiral(2 * EYES)[:, :EYES].T
    radii = np.geomspace(3, 0.5, EYES) * np.median(np.linalg.norm(splats.means - centre, axis=1))
    eyes: Floats = centre + radii[:, None] * upper
    return eyes


def _grains(splats: Splats, eyes: Floats) -> tuple[Floats, Floats]:
    """Their places [3, GRAINS] and the area that each blocks. A splat gets more the larger it looks."""
    scales, random = np.exp(splats.log_scales, dtype=np.float64), np.random.default_rng(0)
    areas = 2 * np.pi * splats.opacities * scales.prod(1) / scales.min(1)
    nearest = np.min([np.einsum("ni,ni->n", *(splats.means - eye,) * 2) for eye in eyes], axis=0)
    shares = np.sqrt(areas / (nearest + areas))
    chosen = np.repeat(np.arange(len(splats)), random.multinomial(GRAINS, shares / shares.sum()))
    offsets = SCATTER * scales[chosen] * random.normal(size=(GRAINS, 3))
    places = splats.means[chosen].T + np.einsum("ijn,nj->in", to_matrices(splats.quaternions[chosen]), offsets)
    return np.ascontiguousarray(places, np.float32), areas[chosen] / shares[chosen] * shares.sum() / GRAINS


def _on_surface(offsets: Floats, areas: Floats, slack: float) -> Integers:
    """The indices of the grains that lie at their pixel's depth. `offsets` [3, N] are from the eye."""
    distances = np.linalg.norm(offsets, axis=0) + np.float32(1e-20)
    column, row = np.arctan2(offsets[1], offsets[0]) / np.pi + 1, (offsets[2] / distances + 1) / 2
    pixels = (row * ROWS).astype(np.int64) * 2 * ROWS + (column * ROWS).astype(np.int64)
    order = np.argsort(pixels << 32 | distances.view(np.int32))  # positive floats sort as their bits do
    distances, starts = distances[order], np.flatnonzero(np.diff(pixels[order], prepend=-1))
    counts = np.diff(starts, append=len(order))
    covered = areas[order] / np.square(distances, dtype=np.float64) * ROWS**2 / (2 * np.pi)  # of the pixel
    thickness = np.minimum(covered, HALF_LIGHT / 2)  # one grain alone is no surface
    passed = np.cumsum(thickness)
    halfway = np.searchsorted(passed, passed[starts] - thickness[starts] + HALF_LIGHT)
    depths = np.where(halfway < starts + counts, distances.take(halfway, mode="clip"), np.inf)
    near: Integers = order[np.abs(distances - np.repeat(depths, counts)) < slack]
    return near

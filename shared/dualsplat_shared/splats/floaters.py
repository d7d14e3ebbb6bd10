"""Finding floaters: splats that are too large, too faint or too far from any others."""

import math
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dualsplat_shared.arrays import Bools, Floats
from dualsplat_shared.rotations import to_matrix
from dualsplat_shared.splats.morton import morton_order
from dualsplat_shared.splats.splats import Splats, blocks

NEIGHBOURS = 8  # so a clump of up to this many splats counts as isolated
TURNS = (1, 0, 0, 0), (4, 1, 2, 3), (2, -3, 4, 1)  # of the curves that neighbours are sought along


class FloaterScores:
    """Scores [N] that do not depend on the scene's units. Each is computed once, so a preview can follow a slider."""

    def __init__(self, splats: Splats) -> None:
        self._splats = splats

    @cached_property
    def size(self) -> Floats:
        """The longest axis, as a multiple of the median splat's."""
        with np.errstate(over="ignore"):
            return _over_median(np.exp(np.maximum.reduce(list(self._splats.log_scales.T)), dtype=np.float64))

    @cached_property
    def opacity(self) -> Floats:
        return self._splats.opacities

    @cached_property
    def isolation(self) -> Floats:
        """The distance to the eighth nearest splat, as a multiple of the median splat's."""
        placed = np.isfinite(self._splats.means).all(axis=1)
        distances = np.full(len(self._splats), np.inf)
        distances[placed] = neighbour_distances(self._splats.means[placed])
        return _over_median(distances)

    def beyond(self, max_size: float = math.inf, min_opacity: float = 0, max_isolation: float = math.inf) -> Bools:
        """[N]: the splats that break any of the limits."""
        found = self.opacity < min_opacity
        if max_size < math.inf:
            found |= self.size > max_size
        if max_isolation < math.inf:
            found |= self.isolation > max_isolation
        return found


def neighbour_distances(points: Floats) -> Floats:
    """[N]: how far each point's eighth nearest neighbour is. Never too little, and typically 1.4 times the truth.

    Only points that are close along a space-filling curve are tried. Where one curve jumps, a turned one does not.
    """
    rank, least = min(NEIGHBOURS, len(points) - 1), np.full(len(points), np.inf)
    if rank < 1:
        return np.zeros(len(points))
    for turn in TURNS:
        order = morton_order(points @ to_matrix(np.array(turn, float)).T)
        along = np.pad(np.take(points, order, axis=0).T.copy(), ((0, 0), (rank, rank)), constant_values=np.inf)
        windows = sliding_window_view(along, len(points), axis=1)  # [3, 2 * rank + 1, N]: the middle one is unshifted
        for rows in blocks(len(points)):
            offsets = windows[:, :, rows] - windows[:, rank, None, rows]
            squared = np.einsum("iwn,iwn->wn", offsets, offsets)
            # In any run of rank + 1 points around this one, the farthest is no nearer than the neighbour sought.
            before, after = np.maximum.accumulate(squared[rank::-1]), np.maximum.accumulate(squared[rank:])
            least[order[rows]] = np.minimum(least[order[rows]], np.maximum(before[::-1], after).min(axis=0))
    distances: Floats = np.sqrt(least)
    return distances


def _over_median(values: Floats) -> Floats:
    known = values[np.isfinite(values) & (values > 0)]
    return values / float(np.median(known)) if len(known) else values

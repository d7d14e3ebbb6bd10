"""Density control: two ways of growing and pruning splats."""

import math
from dataclasses import dataclass

import torch
from scipy.spatial import KDTree
from torch import Tensor

from dualsplat.engine import Columns, State
from dualsplat_shared.arrays import Floats

MAX_DISTANCE_PAIRS = 1 << 24  # in memory at a time, on a GPU


@dataclass(frozen=True)
class Classic:
    """3DGS's own: of the splats pulled harder than a threshold, clone the small and split the large."""

    limit: int
    min_pull: float = 2e-4
    small: float = 0.01  # of the scene's extent
    shrink: float = 1.6
    min_opacity: float = 0.005

    def adjust(self, state: State, progress: float, extent: float, random: torch.Generator) -> State:
        pull = state.pull / state.sightings.clamp_min(1)
        alive = _alive(state, self.min_opacity)
        wanted = int((pull[alive] >= self.min_pull).sum())
        grown, parents, twins = _duplicate(state, alive, pull, min(wanted, self.limit - len(alive)))
        large = grown.columns.log_scales[parents].amax(1) > math.log(self.small * extent)
        halves = torch.cat([parents[large], twins[large]])
        scatter = torch.randn(len(halves), 3, 1, generator=random).to(halves.device)
        grown.columns.means[halves] += (Columns.of(grown.table[halves]).axes() @ scatter)[:, :, 0]
        grown.columns.log_scales[halves] -= math.log(self.shrink)
        for moment in (grown.momentum, grown.variance):
            moment[halves] = moment[twins] = 0
        return grown


@dataclass(frozen=True)
class Budget:
    """Grow steadily to `limit`, by cutting the most pulled splats in two across their longest axis."""

    limit: int
    min_opacity: float = 0.01
    shift: float = 0.7  # of each half, in standard deviations
    shrink: float = 1.7
    fade: float = 0.7
    most_split: float = 0.5  # of the splats, at one time

    def adjust(self, state: State, progress: float, extent: float, random: torch.Generator) -> State:
        """`progress` is the share of the remaining growth that is due now."""
        alive = _alive(state, self.min_opacity)
        target = len(state) + round((self.limit - len(state)) * progress)
        count = min(target - len(alive), int(self.most_split * len(alive)))
        grown, parents, twins = _duplicate(state, alive, state.pull / state.sightings.clamp_min(1).sqrt(), count)
        before, columns = Columns.of(grown.table[parents]), grown.columns
        longest = before.log_scales.argmax(1)
        step = self.shift * before.axes().take_along_dim(longest[:, None, None], dim=2)[:, :, 0]
        for halves, side in ((parents, 1), (twins, -1)):
            columns.means[halves] += side * step
            columns.log_scales[halves, longest] -= math.log(self.shrink)
            columns.logit_opacities[halves] = (self.fade * before.logit_opacities.sigmoid()).logit()
        return grown


@dataclass(frozen=True)
class Dehaze:
    """Large, faint splats fill the air, cost most of a step, and put the depth wrong. This comes before each round."""

    fade: float = 0.015  # taken off each opacity. What the photos need is soon won back
    widest: float = 0.25  # a standard deviation, as a share of the distance to the nearest camera

    def apply(self, state: State, cameras: Floats) -> None:
        """`cameras` [n, 3] are their positions."""
        columns = state.columns
        distances = measure_nearest_distances(columns.means.nan_to_num(), cameras)
        limits = (self.widest * distances + 1e-9).log().float()
        columns.log_scales.clamp_(max=limits[:, None])
        columns.logit_opacities.copy_((columns.logit_opacities.sigmoid() - self.fade).clamp_min(1e-3).logit())


def measure_nearest_distances(points: Tensor, targets: Floats) -> Tensor:
    """Return the float64 distance [N] from each of `points` [N, 3] to the nearest of `targets` [M, 3]."""
    if points.device == torch.device("cpu"):
        return torch.from_numpy(KDTree(targets).query(points.numpy(), workers=-1)[0])
    device_targets = torch.from_numpy(targets).to(points.device, torch.float64)
    chunks = points.double().split(MAX_DISTANCE_PAIRS // len(targets) + 1)
    return torch.cat([torch.cdist(chunk, device_targets).amin(1) for chunk in chunks])


def cap_opacity(state: State, most: float) -> None:
    """An opacity reset: splats that the photos do not ask back fade away."""
    state.columns.logit_opacities.clamp_(max=math.log(most / (1 - most)))
    for moment in (state.momentum, state.variance):
        Columns.of(moment).logit_opacities.zero_()


def _alive(state: State, min_opacity: float) -> Tensor:
    return (state.columns.logit_opacities.sigmoid() > min_opacity).nonzero()[:, 0]


def _duplicate(state: State, alive: Tensor, score: Tensor, count: int) -> tuple[State, Tensor, Tensor]:
    """The living splats and a twin for each of the best. Returns them, the parents' rows and the twins' rows."""
    parents = score[alive].topk(max(count, 0)).indices
    twins = len(alive) + torch.arange(len(parents), device=parents.device)
    return state.take(torch.cat([alive, alive[parents]])), parents, twins

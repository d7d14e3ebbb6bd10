"""Snapping suspicion to SAM2's outlines. SAM2 is asked only where there is suspicion that no outline explains."""

from collections.abc import Callable

import torch
from torch import Tensor

from dualsplat.maps import blur, dilate, resize
from dualsplat.models.segmenter import Outlines

POINTS_AT_ONCE = 6
POINT_SPACING = 1 / 15  # of the longer side, between the points of one batch
ASKED_RADIUS = 1 / 48  # of the longer side: SAM2 is not asked again this near to a point
ASK_ABOVE = 0.8  # of the threshold
GOOD_QUALITY, QUALITY_PENALTY = 0.8, 0.2  # an outline that SAM2 doubts needs more suspicion
MIN_GAIN = 0.25  # in suspicion times cells of width

# For points [P, 2], as shares of the width and height.
Outliner = Callable[[Tensor], Outlines]


class Candidates:
    """Every outline that SAM2 has given for one photo. Suspicion is [h, w], in the cells of its logits."""

    def __init__(self, packed: Tensor) -> None:
        self.packed = packed  # [K, h + 1, w]: the logits, and a row that starts with the quality and the point

    @staticmethod
    def nothing(cells: tuple[int, int], device: torch.device) -> Tensor:
        return torch.zeros(0, cells[0] + 1, cells[1], dtype=torch.half, device=device)

    @property
    def logits(self) -> Tensor:
        return self.packed[:, :-1]

    def snap(self, suspicion: Tensor, threshold: float, outliner: Outliner, batches: int) -> Tensor:
        """The logits [h, w] of all that is suspect."""
        logits = self._choose(suspicion, threshold)
        for _ in range(batches):
            points = self._unexplained(suspicion, logits > 0, ASK_ABOVE * threshold)
            if not len(points):
                break
            self._add(points, outliner(points))
            logits = self._choose(suspicion, threshold)
        return logits

    def _choose(self, suspicion: Tensor, threshold: float) -> Tensor:
        """Greedily, judging each outline by the part that it adds."""
        inside, values = (self.logits > 0).flatten(1).float(), suspicion.flatten()
        needed = threshold + QUALITY_PENALTY * (GOOD_QUALITY - self.packed[:, -1, 0].float()).clamp(0, 1)
        union = torch.full_like(suspicion, -1e3)
        while len(inside):
            free = (union <= 0).flatten().float()
            area, total = inside @ free, inside @ (free * values)
            gain, best = ((total / area.clamp_min(1) - needed) * area.sqrt()).max(0)
            if gain <= MIN_GAIN:
                break
            union = union.maximum(self.logits[best].float())
        return union

    def _unexplained(self, suspicion: Tensor, covered: Tensor, least: float) -> Tensor:
        height, width = suspicion.shape
        open_ = (blur(suspicion * ~dilate(covered, 1), 1.3) * ~covered).cpu()

        def close(x: float, y: float, share: float) -> None:
            row, column, radius = int(y * height), int(x * width), round(share * max(height, width))
            open_[max(0, row - radius) : row + radius + 1, max(0, column - radius) : column + radius + 1] = 0

        for x, y in self.packed[:, -1, 1:3].unique(dim=0).tolist():
            close(x, y, ASKED_RADIUS)
        points: list[tuple[float, float]] = []
        while len(points) < POINTS_AT_ONCE and open_.max() >= least:
            row, column = divmod(int(open_.argmax()), width)
            points.append(((column + 0.5) / width, (row + 0.5) / height))
            close(*points[-1], POINT_SPACING)
        return suspicion.new_tensor(points)

    def _add(self, points: Tensor, outlines: Outlines) -> None:
        added = self.packed.new_zeros(len(outlines.logits), *self.packed.shape[1:])
        added[:, :-1] = resize(outlines.logits, self.logits.shape[1:])
        added[:, -1, 0], added[:, -1, 1:3] = outlines.quality, points.repeat_interleave(len(added) // len(points), 0)
        self.packed = torch.cat([self.packed, added])

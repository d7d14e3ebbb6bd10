"""Finding the passers-by. `paper` is DualSplat as published, and `guided` is the form that the other presets use."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from dualsplat.method.workbench import Workbench
from dualsplat.models.weights import Weights
from dualsplat.progress import Work
from dualsplat.training.loop import Scene

Masks = Callable[[int], Tensor]  # by photo: [h, w] in the undistorted view, true where transient


@dataclass(frozen=True)
class Outcome:
    scene: Scene
    masks: Masks | None = None


class Method(Protocol):
    def models(self) -> dict[str, Weights]:
        """What to fetch before the work starts, by role."""

    def run(self, bench: Workbench) -> Work[Outcome]: ...

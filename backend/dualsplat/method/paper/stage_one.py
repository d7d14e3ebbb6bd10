"""Section 3.3: a conservative first reconstruction, which leaves out instances that fit far worse than the rest."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from dualsplat.engine import Frame
from dualsplat.engine.losses import photometric_error
from dualsplat.maps import normalise
from dualsplat.method.paper.instances import Instances
from dualsplat.training.views import View


@dataclass(frozen=True)
class Screening:
    steps: int  # T_max
    start: int  # the last step that is not screened
    caution: float = 1.5  # λ_local

    def threshold(self, residual: Tensor, step: int) -> Tensor:
        """Eq. 4 and 5: high at first, so that what is merely not fitted yet stays in."""
        return residual.mean() + (1 + self.caution * (self.steps - step) / self.steps) * residual.std(correction=0)

    def transient(self, residual: Tensor, instances: Instances, step: int) -> Tensor:
        """Eq. 3 and 6. Both maps are [H, W]."""
        averaged = instances.average(normalise(residual))
        return instances.covered & (averaged > self.threshold(averaged, step))


@dataclass(frozen=True)
class ScreenedPixels:
    """Stage I's `Masker`."""

    screening: Screening
    instances: Callable[[View], Instances]

    def __call__(self, step: int, view: View, frame: Frame) -> Tensor:
        if step <= self.screening.start:
            return view.allowed
        residual = photometric_error(frame.colour * view.allowed, view.colour * view.allowed)
        return view.without(self.screening.transient(residual, self.instances(view), step))

"""What changes over the steps of one training."""

from dataclasses import dataclass, replace
from typing import Self

from dualsplat.engine import Rates
from dualsplat.training.density import Budget, Classic, Dehaze

GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly over the fractions


def scaled(rates: Rates, factor: float) -> Rates:
    return Rates(*(rate * factor for rate in vars(rates).values()))


@dataclass(frozen=True)
class Schedule:
    steps: int
    side: int
    rates: Rates  # at the first step; that of the means is in scene extents
    density: Classic | Budget
    grow_at: range  # the steps after which density is adjusted
    dehaze: Dehaze | None = None
    reset_at: tuple[int, ...] = ()  # the steps after which opacities are reset
    halved_until: tuple[int, ...] = ()  # the images are half as large for each of these steps still to come
    mean_decay: float = 0.01  # what the means' rate is multiplied by over `decay_steps`
    look_decay: float = 1.0  # likewise, for the other rates
    decay_steps: int | None = None  # all the steps, unless given
    backdrop: float = 0.0  # the lightest of the greys that flicker behind the splats, so that they close up
    degree: int = 3
    steps_per_degree: int = 1000
    depth_weights: tuple[float, float] = (1.0, 0.01)  # at the first and last steps

    def within(self, splats: int) -> Self:
        return replace(self, density=replace(self.density, limit=min(self.density.limit, splats)))

    def side_at(self, step: int) -> int:
        return self.side >> sum(step < end for end in self.halved_until)

    def backdrop_at(self, step: int) -> float:
        return self.backdrop * (step * GOLDEN % 1)

    def degree_at(self, step: int) -> int:
        return min(self.degree, step // self.steps_per_degree)

    def rates_at(self, step: int, extent: float) -> Rates:
        done = step / (self.decay_steps or self.steps)
        return replace(
            scaled(self.rates, self.look_decay**done), means=self.rates.means * extent * self.mean_decay**done
        )

    def depth_weight_at(self, step: int) -> float:
        first, last = self.depth_weights
        return float(first * (last / first) ** (step / self.steps))

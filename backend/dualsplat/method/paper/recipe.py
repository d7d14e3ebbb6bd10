"""Every number of the paper's section 4.1, and the switches of its Table 4."""

from dataclasses import dataclass, field, replace
from typing import Self

from dualsplat.engine import Rates
from dualsplat.method.paper.instances import Proposals
from dualsplat.method.paper.mask_mlp import Objective
from dualsplat.method.paper.pseudo_masks import MaskFilter
from dualsplat.method.paper.stage_one import Screening
from dualsplat.method.paper.stage_two import Refinement
from dualsplat.training.density import Classic
from dualsplat.training.schedule import Schedule, scaled
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.plan import PAPER, Plan
from dualsplat_shared.settings import Settings

RATES = Rates(means=1.6e-4, log_scales=5e-3, quaternions=1e-3, logit_opacities=0.025, colours=2.5e-3, bands=1.25e-4)
GROW_EVERY = 100  # steps
HASTE = 1 / 3  # a run that is 8 times shorter learns twice as fast, or its renders would be too blurred to judge by
WARM_UP = 500  # steps with no masking. A short run needs them too: at first, nothing is like its render


@dataclass(frozen=True)
class Recipe:
    stage_one: Schedule
    screening: Screening
    stage_two: Schedule
    refinement: Refinement
    segmenter: str
    features: str
    pseudo_masks: bool
    mask_mlp: bool
    depth: bool
    snap_masks: bool
    proposals: Proposals = field(default_factory=Proposals)
    mask_filter: MaskFilter = field(default_factory=MaskFilter)

    @property
    def side(self) -> int:
        return self.stage_two.side

    @classmethod
    def make(cls, settings: Settings, plan: Plan) -> Self:
        def at(step: int) -> int:
            """A step of the paper's schedule, in one that `settings.steps` may have shortened."""
            return max(1, step * plan.steps // PAPER.steps)

        def on(switch: bool | None) -> bool:
            return switch is not False and not settings.plain

        every = max(at(GROW_EVERY), min(GROW_EVERY, plan.photos))  # each photo gets its say between two rounds
        haste = max(1, PAPER.steps / plan.steps) ** HASTE
        ordinary = Schedule(
            plan.steps,
            plan.side,
            scaled(RATES, haste),
            Classic(plan.splats),
            grow_at=range(at(500) + every, at(15_000), every),
            reset_at=tuple(map(at, (3000, 6000, 9000, 12_000))),
            decay_steps=plan.steps,
            steps_per_degree=at(1000),
        )
        delayed = replace(ordinary, grow_at=range(at(10_000), at(20_000), every), reset_at=(at(15_000), at(18_000)))
        stage_two = delayed if on(settings.delayed_densification) else ordinary
        objective = Objective(prior_decay=at(10_000), robust_decay=at(10_000), densify=at(10_000))
        if on(settings.mask_mlp) and not (on(settings.pseudo_masks) or on(settings.robust_loss)):
            raise DualSplatError("The mask MLP needs pseudo-masks or the robust loss to learn from.")
        if settings.snap_masks and not on(settings.mask_mlp):
            raise DualSplatError("--snap-masks snaps the MLP's masks, so it needs the mask MLP.")
        return cls(
            stage_one=replace(ordinary, steps=at(10_000)),
            screening=Screening(steps=at(10_000), start=min(WARM_UP, at(10_000) // 4)),
            stage_two=stage_two,
            refinement=Refinement(
                objective if on(settings.robust_loss) else replace(objective, robust=0.0),
                rate=haste * Refinement.rate,
                start=min(WARM_UP, plan.steps // 4),
                coarse_until=at(20_000),
                pauses=tuple(range(reset + 1, reset + 1 + at(300)) for reset in stage_two.reset_at),
            ),
            segmenter=settings.segmenter or "large",
            features=settings.features or "fit3d",
            pseudo_masks=on(settings.pseudo_masks),
            mask_mlp=on(settings.mask_mlp),
            depth=on(settings.depth),
            snap_masks=bool(settings.snap_masks),
        )

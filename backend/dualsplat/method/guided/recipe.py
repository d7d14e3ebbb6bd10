"""The numbers of the `draft` and `standard` presets. docs/method.md gives the reasons."""

from dataclasses import dataclass, field
from typing import Self

from dualsplat.engine import Rates
from dualsplat.method.guided.edges import Edges
from dualsplat.method.guided.residuals import Residual
from dualsplat.training.density import Budget, Dehaze
from dualsplat.training.schedule import Schedule, scaled
from dualsplat_shared.plan import LOOK_SIDE, Plan
from dualsplat_shared.settings import Settings

RATES = Rates(means=5e-4, log_scales=1.2e-2, quaternions=3e-3, logit_opacities=0.05, colours=1e-2, bands=1e-3)
RATES_STEPS = 2000  # the length of training that those rates suit. A longer one takes smaller steps
SEED_OPACITY, SEED_SIZE = 0.4, 0.5  # the size is a share of the distance to the neighbours
SEED_SHARE = 0.7  # of a training's splats, at most. The rest are grown where they are needed
SKY_PULL = 0.02  # the weight of the sky's inverse depth, in scene extents
SETTLED = 0.0005  # of all pixels: if a look changes fewer, another would be the same
RECOVERY = 50  # steps between two rounds of growth, at least. Each round fades the splats, which must win that back
LOOK_SPLATS = 16_000  # for every `LOOK_SPLATS_STEPS` steps
LOOK_SPLATS_STEPS = 1200


@dataclass(frozen=True)
class Evidence:
    """Suspicion is a weighted sum of four cues, each from 0 to 1."""

    kind_misfit: float = 0.55  # things that look like this differ from their renders
    own_misfit: float = 0.2  # this pixel does
    kind_seen_through: float = 0.45  # the SfM points on things like this are seen through
    kind_masked: float = 0.5  # things like this are masked already
    first_threshold: float = 0.4  # while nothing is masked yet
    threshold: float = 0.55
    residual: Residual = field(default_factory=Residual)
    edges: Edges = field(default_factory=Edges)


@dataclass(frozen=True)
class Recipe:
    look: Schedule
    looks: int
    stage_two: Schedule
    refine_at: int  # the step of Stage II at which the masks are made for the last time
    segmenter: str
    features: str
    depth: bool
    evidence: Evidence = field(default_factory=Evidence)
    look_margin: float = 1 / 120  # around a mask, as a share of the longer side
    margin: float = 1 / 240

    @classmethod
    def make(cls, settings: Settings, plan: Plan) -> Self:
        look_splats = min(plan.splats, max(LOOK_SPLATS, LOOK_SPLATS * plan.look_steps // LOOK_SPLATS_STEPS))
        look = Schedule(
            plan.look_steps,
            LOOK_SIDE,
            RATES,
            Budget(look_splats),
            grow_at=_rounds(plan.look_steps, 1 / 6, 3 / 4, 7),
            dehaze=Dehaze(),
            halved_until=(plan.look_steps // 2,),
            mean_decay=0.1,
            degree=0,
        )
        slower = min(1.0, RATES_STEPS / plan.steps) ** 0.5
        stage_two = Schedule(
            plan.steps,
            plan.side,
            scaled(RATES, slower),
            Budget(plan.splats),
            grow_at=_rounds(plan.steps, 0.1, 0.7, 12 if plan.side <= 960 else 20),
            dehaze=Dehaze(),
            halved_until=(plan.steps // 2,) if plan.side <= 640 else (plan.steps // 4, plan.steps * 3 // 5),
            mean_decay=0.02,
            backdrop=0.5,
            steps_per_degree=max(1, plan.steps // 5),
        )
        segmenter, features = settings.segmenter or "tiny", settings.features or "dinov2"
        return cls(look, plan.looks, stage_two, plan.steps * 11 // 20, segmenter, features, bool(settings.depth))


def _rounds(steps: int, first: float, last: float, count: int) -> range:
    every = max(RECOVERY, round((last - first) * steps / count))
    return range(max(1, round(first * steps)), round(last * steps), every)

"""Retraining a finished splat under new edits."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from dualsplat.engine import State
from dualsplat.maps import dilate
from dualsplat.method import Masks, Outcome, geometry
from dualsplat.method.editing.regrowing import regrown
from dualsplat.method.guided.recipe import Recipe
from dualsplat.method.guided.residuals import Residual
from dualsplat.method.workbench import Course, Workbench
from dualsplat.models.weights import Weights
from dualsplat.progress import Work
from dualsplat.training import exposure
from dualsplat.training.density import Budget
from dualsplat.training.loop import Guidance, Scene
from dualsplat.training.masking import FixedMasks
from dualsplat.training.schedule import scaled
from dualsplat_shared.events import Progress, Stage
from dualsplat_shared.plan import LOOK_SIDE, UPDATE_SHARE
from dualsplat_shared.splats import Splats, merged

GROWTH = 1.05  # of the number of splats, to fill in with
GENTLER = 0.5  # of Stage II's rates: the rest of the splat is right already


@dataclass(frozen=True)
class Restoring:
    """An update whose result exists already."""

    splats: Splats
    masks: Masks  # the automatic ones

    def models(self) -> dict[str, Weights]:
        return {}

    def run(self, bench: Workbench) -> Work[Outcome]:
        yield Stage("updating", "Restoring the splat that was trained with these edits")
        return Outcome(Scene(bench.engine, State.from_splats(self.splats, bench.engine.device)), self.masks)


@dataclass(frozen=True)
class Updating:
    recipe: Recipe
    splats: Splats
    masks: Masks  # the automatic ones
    inputs: object  # which splats and masks those are

    def models(self) -> dict[str, Weights]:
        return {}

    def run(self, bench: Workbench) -> Work[Outcome]:
        yield Stage("updating", "Retraining with your edits")
        views, hidden = bench.views, FixedMasks(bench.views, self.masks, self.recipe.margin)
        before = Scene(bench.engine, State.from_splats(self.splats, bench.engine.device))
        surface, (marked, shown), gains, lacking = geometry.Surface(before), np.zeros((2, len(self.splats))), [], []
        for view in views.each(LOOK_SIDE):
            keep, frame = hidden.keep(view), before.render(view)
            gains.append(exposure.log_gain(frame.colour, view, keep))
            lacking.append(keep & (Residual().in_tolerances(view, frame, keep) > 1))
            indices, rows, columns, depths = view.camera.in_frame(self.splats.means)
            marked[indices] += dilate(~view.allowed & views.covered(view), 1).cpu().numpy()[rows, columns]
            in_sight = geometry.unhidden(surface.inverse_depth(view), rows, columns, depths)
            shown[indices] += keep.cpu().numpy()[rows, columns] & in_sight
            yield Progress(0, len(views))
        # No photo can fade a thing that is masked in them all, so its splats have to be taken out.
        start = merged([self.splats[marked <= shown], regrown(views, surface, lacking)])

        full = self.recipe.stage_two
        steps = max(1, round(full.steps * UPDATE_SHARE))
        schedule = replace(
            full,
            steps=steps,
            rates=replace(scaled(full.rates, GENTLER), means=full.rates.means * full.mean_decay**0.5),
            density=Budget(max(len(start), round(GROWTH * min(len(self.splats), full.density.limit)))),
            grow_at=range(steps // 4, steps * 3 // 5, max(1, steps // 6)),
            dehaze=None,
            halved_until=(),
            mean_decay=full.mean_decay**0.5,
            look_decay=0.3,
            degree=self.splats.degree,
        )
        guidance = Guidance(hidden, exposure.KnownExposure(torch.stack(gains), views.capture))
        return Outcome((yield from bench.train(Course(schedule, lambda: start, guidance, self.inputs))), self.masks)

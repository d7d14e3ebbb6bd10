"""The two stages of `draft` and `standard`: several quick looks, each masked by the last, and then the splat."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from dualsplat.cache import Shelf
from dualsplat.maps import resize
from dualsplat.method import Masks, Outcome
from dualsplat.method.guided import tracks
from dualsplat.method.guided.recipe import SEED_OPACITY, SEED_SHARE, SEED_SIZE, SETTLED, SKY_PULL, Recipe
from dualsplat.method.guided.screening import Screening
from dualsplat.method.photo_models import MASK_SIDE, PhotoModels
from dualsplat.method.workbench import Course, Workbench
from dualsplat.models import weights
from dualsplat.progress import Work
from dualsplat.training import exposure, seeds, stereo
from dualsplat.training.loop import Guidance
from dualsplat.training.masking import FixedMasks, transient
from dualsplat.training.pruning import prune
from dualsplat.training.sky import Sky, strays
from dualsplat_shared.arrays import Bools
from dualsplat_shared.capture import Capture
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.events import Event, Progress, Stage
from dualsplat_shared.plan import LOOK_SIDE
from dualsplat_shared.splats import Splats


@dataclass(frozen=True)
class Guided:
    recipe: Recipe
    plain: bool

    def models(self) -> dict[str, weights.Weights]:
        wanted = {"depth": weights.DEPTH_ANYTHING} if self.recipe.depth else {}
        if self.plain:
            return wanted
        wanted |= {"segmenter": weights.sam2(self.recipe.segmenter), "features": weights.DINOV2}
        return wanted | ({"filter": weights.FIT3D} if self.recipe.features == "fit3d" else {})

    def run(self, bench: Workbench) -> Work[Outcome]:
        job = _Job(self.recipe, bench)
        return job.plain() if self.plain else job.both_stages()


class _Job:
    def __init__(self, recipe: Recipe, bench: Workbench) -> None:
        self.recipe, self.bench, self.views, self.models = recipe, bench, bench.views, PhotoModels(bench)
        self.photos = range(len(self.views))
        self.inputs = (recipe.look, recipe.evidence, recipe.look_margin, bench.models.names)

    def plain(self) -> Work[Outcome]:
        guidance = Guidance(depths=(yield from self.bench.depths()))
        yield Stage("training", "Training")
        course = self._final_course(guidance, self.bench.models.names)
        return Outcome((yield from self.bench.train(course)))

    def both_stages(self) -> Work[Outcome]:
        yield Stage("features", "Reading the photos' features")
        for view in self.views.each(MASK_SIDE):  # decodes the next photos while the network runs
            self.models.features(view.index)
            yield Progress(view.index + 1, len(self.photos))
        masks: Masks | None = None
        for number in range(1, self.recipe.looks + 1):
            gains = self.bench.derived("gains", self.inputs, number)
            before, masks = masks, (yield from self._look(number, masks, gains)).__getitem__
            changes = (masks(index) ^ before(index) if before else masks(index) for index in self.photos)
            if np.mean([float(change.float().mean()) for change in changes]) < SETTLED:
                break
        assert masks is not None
        return (yield from self._stage_two(masks, torch.stack([gains[index] for index in self.photos])))

    def _look(self, number: int, masks: Masks | None, gains: Shelf) -> Work[Shelf]:
        """Stage I, once: reconstruct without what is suspect so far, and screen the photos against that."""
        recipe, found = self.recipe, self.bench.derived("pseudo-masks", self.inputs, number)
        title = f"Stage I, look {number} of {recipe.looks}"
        if found.full and gains.full:
            yield Stage(f"masks_{number}", f"{title}: finding passers-by")
            yield from self.bench.fill_masks(found, found.__getitem__)
            return found

        yield Stage(f"look_{number}", f"{title}: reconstructing")
        through = self._seen_through(masks)
        hidden = FixedMasks(self.views, masks or partial(self._around, through), recipe.look_margin)
        first = partial(self._seeds, masks, through, recipe.look.density.limit)
        fitted = exposure.FittedExposure(len(self.views), self.views.device)
        course = Course(recipe.look, first, Guidance(hidden, fitted), (self.inputs, number), fitted)
        scene = yield from self.bench.train(course)

        yield Stage(f"masks_{number}", f"{title}: finding passers-by")
        screening = Screening(recipe.evidence, self._sky, self.models, scene, masks, through)
        yield from _busy(screening.weigh(), done=0)
        if masks is None:
            surest = self.bench.derived("pseudo-masks", self.inputs, 0)
            yield from self.bench.fill_masks(surest, partial(screening.surest, pool=self._pool))
            masks = surest.__getitem__
        screening.spread(masks)
        yield from self.bench.fill_masks(found, partial(screening.mask, pool=self._pool))
        for view in self.views.each(LOOK_SIDE):
            keep = view.without(resize(found[view.index], view.size) > 0)
            gains[view.index] = exposure.log_gain(scene.render(view).colour, view, keep)
        return found

    def _stage_two(self, masks: Masks, gains: Tensor) -> Work[Outcome]:
        recipe, inputs, depths = self.recipe, (self.recipe, self.bench.models.names), (yield from self.bench.depths())

        def course(masks: Masks) -> Course:
            known = exposure.KnownExposure(gains, self.views.capture)
            hidden = FixedMasks(self.views, masks, recipe.margin)
            return self._final_course(Guidance(hidden, known, depths), inputs, masks)

        yield Stage("stage_two", "Stage II: the clean splat")
        scene = yield from self.bench.train(course(masks), range(recipe.refine_at))

        yield Stage("refining", "Stage II: refining the masks")
        refined = self.bench.derived("masks", inputs)
        screening = Screening(recipe.evidence, self._sky, self.models, scene, masks, self._seen_through(masks))
        yield from _busy(screening.weigh(), done=0)
        screening.spread(masks)
        yield from self.bench.fill_masks(refined, partial(screening.mask, pool=self._pool, exact=True))

        yield Stage("finishing", "Stage II: detail")
        rest = range(recipe.refine_at, recipe.stage_two.steps)
        last = course(refined.__getitem__)
        scene = yield from self.bench.train(last, rest, scene)
        yield from _busy(prune(scene, self.views, last.guidance.masker, recipe.stage_two.side), done=1)
        return Outcome(scene, refined.__getitem__)

    def _seen_through(self, masks: Masks | None) -> Bools:
        capture = self.views.capture
        trusted = ~seeds.masked_points(capture, map(masks, self.photos)) if masks else tracks.long_tracks(capture)
        return tracks.seen_through(self.views, LOOK_SIDE, trusted)

    def _around(self, points: Bools, index: int) -> Tensor:
        """A rough mask of the patches that are mostly made of these points."""
        capture = self.views.capture
        share, count = tracks.by_patch(capture.cameras[index], capture.points, points, self.models.grid(index))
        patches = torch.from_numpy((share > 0.5) & (count > 1)).to(self.views.device)
        return resize(patches, self.views.get(index, LOOK_SIDE).size) > 0.2

    def _final_course(self, guidance: Guidance, inputs: object, masks: Masks | None = None) -> Course:
        schedule = self.recipe.stage_two
        if not guidance.depths:
            weight = SKY_PULL * seeds.extent(self.views.capture)
            schedule, guidance = replace(schedule, depth_weights=(weight, weight)), replace(guidance, depths=self._sky)
        return Course(schedule, partial(self._seeds, masks, None, schedule.density.limit), guidance, inputs)

    def _seeds(self, masks: Masks | None, dropped: Bools | None, budget: int) -> Splats:
        capture, sky = self._filled, self._sky
        unused = [transient(view, masks) if masks else ~view.allowed for view in self.views.each(LOOK_SIDE)]
        kept = ~seeds.masked_points(capture, unused) & ~strays(capture)
        if dropped is not None:
            kept[np.flatnonzero(dropped)] = False
        if kept.sum() < seeds.MIN_POINTS or all(mask.all() for mask in unused):
            raise DualSplatError(
                "The masks cover all the capture's points. In your own masks, black is what is left out."
            )
        chosen = seeds.thinned(capture, np.flatnonzero(kept), round(SEED_SHARE * budget))
        points = np.concatenate([capture.points[chosen], sky.points, sky.surface_points])
        colors = np.concatenate([capture.colours[chosen], sky.colours, sky.surface_colors])
        return seeds.seed(points, colors, SEED_OPACITY, SEED_SIZE)

    @cached_property
    def _filled(self) -> Capture:
        return stereo.filled(self.views)

    @cached_property
    def _sky(self) -> Sky:
        return Sky(self.views)

    @cached_property
    def _pool(self) -> Shelf:
        return self.bench.derived("outlines", self.inputs)


def _busy(work: Iterator[None], done: int) -> Iterator[Event]:
    """Signs of life from a quick pass, which leaves the stage's bar empty (0) or full (1)."""
    return (Progress(done, 1) for _ in work)

"""DualSplat as the paper has it: Fig. 3, from left to right."""

from dataclasses import dataclass
from functools import partial

from torch import Tensor

from dualsplat.cache import Shelf
from dualsplat.method import Masks, Outcome
from dualsplat.method.paper.instances import Instances
from dualsplat.method.paper.recipe import Recipe
from dualsplat.method.paper.stage_one import ScreenedPixels
from dualsplat.method.paper.stage_two import Cues, RefinedPixels
from dualsplat.method.workbench import Course, Workbench
from dualsplat.models import weights
from dualsplat.progress import Work
from dualsplat.training import seeds
from dualsplat.training.loop import DepthSource, Guidance, Scene, keep_all
from dualsplat.training.masking import FixedMasks
from dualsplat.training.views import View
from dualsplat_shared.events import Stage
from dualsplat_shared.splats import Splats


@dataclass(frozen=True)
class Paper:
    recipe: Recipe

    def models(self) -> dict[str, weights.Weights]:
        recipe, wanted = self.recipe, {}
        if recipe.pseudo_masks or recipe.snap_masks:
            wanted["segmenter"] = weights.sam2(recipe.segmenter)
        if recipe.pseudo_masks or recipe.mask_mlp:
            wanted["features"] = weights.DINOV2
        if recipe.pseudo_masks and recipe.features == "fit3d":
            wanted["filter"] = weights.FIT3D
        return wanted | ({"depth": weights.DEPTH_ANYTHING} if recipe.depth else {})

    def run(self, bench: Workbench) -> Work[Outcome]:
        pseudo = None
        if "segmenter" in bench.models.names:
            yield Stage("instances", "Outlining everything in each photo")
            yield from bench.fill(self._labels(bench), partial(self._segment, bench))
        if self.recipe.pseudo_masks:
            pseudo = (yield from self._pseudo_masks(bench)).__getitem__
        depths = yield from bench.depths()
        return (yield from self._stage_two(bench, pseudo, depths))

    def _pseudo_masks(self, bench: Workbench) -> Work[Shelf]:
        recipe = self.recipe
        inputs = (recipe.stage_one, recipe.screening, recipe.proposals, bench.models.names["segmenter"])
        masks = bench.derived("pseudo-masks", inputs, recipe.mask_filter, bench.models.names.get("filter"))
        if not masks.full:
            yield Stage("stage_one", "Stage I: a first reconstruction")
            guidance = Guidance(ScreenedPixels(recipe.screening, partial(self._instances, bench)))
            scene = yield from bench.train(Course(recipe.stage_one, partial(_seeds, bench), guidance, inputs))

        def make(index: int) -> Tensor:
            view = bench.views.get(index, recipe.side)
            render = _render(scene, view)
            similarity = recipe.mask_filter.compare(bench.models.filter, view.colour * view.allowed, render)
            return recipe.mask_filter.pseudo_mask(self._instances(bench, view), similarity, _l1(view, render))

        yield Stage("pseudo_masks", "Turning its failures into masks")
        yield from bench.fill_masks(masks, make)
        return masks

    def _stage_two(self, bench: Workbench, pseudo: Masks | None, depths: DepthSource | None) -> Work[Outcome]:
        recipe, inputs = self.recipe, (self.recipe, bench.models.names)
        yield Stage("stage_two", "Stage II: the clean splat") if bench.models.names else Stage("training", "Training")
        if not recipe.mask_mlp:
            guidance = Guidance(FixedMasks(bench.views, pseudo) if pseudo else keep_all, depths=depths)
            scene = yield from bench.train(Course(recipe.stage_two, partial(_seeds, bench), guidance, inputs))
            return Outcome(scene, pseudo)

        cues = Cues(bench.models.features, partial(_features, bench), pseudo, depths)
        pixels = RefinedPixels(recipe.refinement, cues, bench.engine.device)
        course = Course(recipe.stage_two, partial(_seeds, bench), Guidance(pixels, depths=depths), inputs, pixels.mlp)
        scene = yield from bench.train(course)

        def make(index: int) -> Tensor:
            view = bench.views.get(index, recipe.side)
            static = pixels.mask(view, scene.render(view)).detach() > recipe.refinement.static_above
            if not recipe.snap_masks:
                return ~static
            # Table 6's "Ours*": the MLP's mask takes the place of the similarity in Eq. 8 and 9.
            residual = _l1(view, _render(scene, view))
            return recipe.mask_filter.transient(self._instances(bench, view), static.float(), residual)

        yield Stage("masks", "Reading the masks off the MLP")
        yield from bench.fill_masks(masks := bench.derived("masks", inputs), make)
        return Outcome(scene, masks.__getitem__)

    def _labels(self, bench: Workbench) -> Shelf:
        return bench.per_photo("instances", self.recipe.proposals, self.recipe.side, bench.models.names["segmenter"])

    def _segment(self, bench: Workbench, index: int) -> Tensor:
        photo = bench.views.get(index, self.recipe.side).colour
        return self.recipe.proposals.instances(bench.models.segmenter, photo).labels.short()

    def _instances(self, bench: Workbench, view: View) -> Instances:
        return Instances(self._labels(bench)[view.index].long())


def _seeds(bench: Workbench) -> Splats:
    return seeds.seed(bench.views.capture.points, bench.views.capture.colours, opacity=0.1)


def _features(bench: Workbench, view: View, patches: int) -> Tensor:
    shelf = bench.per_photo("features", (patches, patches), view.size)
    return shelf.get(view.index, lambda: bench.models.features(view.colour, (patches, patches)).half()).float()


def _render(scene: Scene, view: View) -> Tensor:
    return scene.render(view).colour.clamp(0, 1) * view.allowed


def _l1(view: View, render: Tensor) -> Tensor:
    return (view.colour * view.allowed - render).abs().mean(0)

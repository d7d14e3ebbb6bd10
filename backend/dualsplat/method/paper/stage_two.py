"""Section 3.5: training under the pseudo-masks, while an MLP learns to refine them."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from dualsplat.engine import Frame
from dualsplat.maps import dilate, resize, resize_mask
from dualsplat.method.paper.mask_mlp import MaskMlp, Objective, ResidualBounds, consistency
from dualsplat.models.features import FeatureModel
from dualsplat.training.loop import DepthSource
from dualsplat.training.views import View


@dataclass(frozen=True)
class Refinement:
    objective: Objective = field(default_factory=Objective)
    rate: float = 1e-3
    start: int = 500  # the first step that is masked by the MLP
    coarse_until: int = 20_000  # until this step, the targets come from few patches and a shrunk render
    pauses: tuple[range, ...] = ()  # steps in which the MLP does not learn, as renders say little after a reset
    patches: int = 36  # a side
    coarse_patches: int = 16
    coarse_shrink: int = 4
    static_above: float = 0.2
    margin: int = 3  # pixels: an erosion by 7x7


@dataclass(frozen=True)
class Cues:
    """What the MLP learns from."""

    model: FeatureModel
    features: Callable[[View, int], Tensor]  # f: a photo's own, at so many patches a side
    pseudo_masks: Callable[[int], Tensor] | None  # by photo: [h, w], true where transient
    depths: DepthSource | None


class RefinedPixels:
    """Stage II's `Masker`."""

    def __init__(self, refinement: Refinement, cues: Cues, device: torch.device) -> None:
        self.refinement, self.cues = refinement, cues
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            self.mlp = MaskMlp().to(device)
        self._optimiser = torch.optim.Adam(self.mlp.parameters(), refinement.rate)
        self._bounds = ResidualBounds(device)

    def __call__(self, step: int, view: View, frame: Frame) -> Tensor:
        refinement, pseudo_masks = self.refinement, self.cues.pseudo_masks
        with torch.enable_grad():
            mask = self.mask(view, frame)
            if not any(step in pause for pause in refinement.pauses):
                self._learn(mask, step, view, frame)
        if step >= refinement.start:
            return view.without(dilate(mask <= refinement.static_above, refinement.margin))
        return view.without(resize_mask(pseudo_masks(view.index), view.size)) if pseudo_masks else view.allowed

    def mask(self, view: View, frame: Frame) -> Tensor:
        """M of Eq. 10."""
        depth = self.cues.depths(view) if self.cues.depths else None
        residual = torch.zeros_like(frame.inverse_depth) if depth is None else depth - frame.inverse_depth
        mask: Tensor = self.mlp(self.cues.features(view, self.refinement.patches), residual)
        return mask

    def _learn(self, mask: Tensor, step: int, view: View, frame: Frame) -> None:
        """One step on Eq. 16. Its L_reg is left out, as the paper does not define it."""
        objective, losses = self.refinement.objective, []
        if self.cues.pseudo_masks:
            losses.append(objective.prior_loss(mask, 1 - resize(self.cues.pseudo_masks(view.index), view.size), step))
        if objective.robust:
            losses.append(objective.robust_loss(mask, *self._self_consistency(step, view, frame), step))
        self._optimiser.zero_grad()
        torch.stack(losses).sum().backward()
        self._optimiser.step()

    def _self_consistency(self, step: int, view: View, frame: Frame) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        refinement, photo, render = self.refinement, view.colour, frame.colour.clamp(0, 1)
        patches = refinement.patches
        if step < refinement.coarse_until:
            size = [max(1, length // refinement.coarse_shrink) for length in view.size]
            patches, photo, render = refinement.coarse_patches, resize(photo, size), resize(render, size)
        consistent = consistency(self.cues.features(view, patches), self.cues.model(render, (patches, patches)))
        lower, upper = self._bounds((photo - render).abs().mean(0))
        return resize(consistent, view.size), (resize(lower, view.size), resize(upper, view.size))

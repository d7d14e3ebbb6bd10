"""Taking out the splats that the photos do not bear out."""

from collections.abc import Iterator

import torch

from dualsplat.engine import Rates, Target
from dualsplat.training.exposure import neutral
from dualsplat.training.loop import Masker, Scene
from dualsplat.training.views import Views

WITNESSES = 3  # photos
WITNESS_SHARE = 0.25  # of the photos that have a splat in their frame, where that comes to fewer
STILL = Rates(0, 0, 0, 0, 0, 0)


def prune(scene: Scene, views: Views, masker: Masker, side: int) -> Iterator[None]:
    """A floater shows in a photo or two, and hides from the rest. Yields after each photo."""
    state = scene.state = scene.state.take(torch.arange(len(scene.state), device=views.device))
    witnesses = torch.zeros(len(state), device=views.device)
    for view in views.each(side):
        keep = masker(state.steps, view, scene.render(view))
        scene.engine.update(state, Target(view.photo, keep, neutral(views.device)), STILL)
        witnesses += state.pull > 0  # a splat is pulled only by the unmasked pixels that it shows in
        state.pull.zero_()
        yield None
    needed = (WITNESS_SHARE * state.sightings).clamp(1, WITNESSES)
    scene.state = state.take((witnesses >= needed).nonzero()[:, 0])

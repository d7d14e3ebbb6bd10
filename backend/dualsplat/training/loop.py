"""The one training loop. Stages differ only in their schedule and in their guidance."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dualsplat.engine import Engine, Frame, State, Target
from dualsplat.training import seeds
from dualsplat.training.density import cap_opacity
from dualsplat.training.exposure import Exposure, neutral
from dualsplat.training.schedule import Schedule
from dualsplat.training.views import View, Views
from dualsplat_shared.threads import AHEAD

RESET_OPACITY = 0.01

# Given the step, the view and its render, the pixels [H, W] to train on.
Masker = Callable[[int, View, Frame], Tensor]
# A view's inverse depth [H, W] from elsewhere, if it has one that can be trusted.
DepthSource = Callable[[View], Tensor | None]


def keep_all(step: int, view: View, frame: Frame) -> Tensor:
    return view.allowed


@dataclass(frozen=True)
class Guidance:
    """What a training knows of each photo, besides its pixels."""

    masker: Masker = keep_all
    exposure: Exposure | None = None
    depths: DepthSource | None = None


@dataclass
class Scene:
    """Splats, and an engine to look at them with."""

    engine: Engine
    state: State

    def render(self, view: View) -> Frame:
        return self.engine.render(self.state, view.camera)


def train(scene: Scene, views: Views, schedule: Schedule, guidance: Guidance, until: int) -> Iterator[Tensor]:
    """Take the scene from the step that it has reached to `until`. Yields each loss, which stays on the device."""
    extent, unchanged, order = seeds.extent(views.capture), neutral(scene.engine.device), list[int]()
    for step in range(scene.state.steps, until):
        lap, place = divmod(step, len(views))
        if not place or not order:
            order = np.random.default_rng(lap).permutation(len(views)).tolist()
        if place % (AHEAD // 2) == 0:
            views.expect(order[place + 1 : place + 1 + AHEAD], schedule.side_at(step))
        view, state = views.get(order[place], schedule.side_at(step)), scene.state
        state.degree = max(state.degree, schedule.degree_at(step))

        frame = scene.engine.render(state, view.camera, schedule.backdrop_at(step))
        keep = guidance.masker(step, view, frame)
        exposure = guidance.exposure(step, view, frame, keep) if guidance.exposure else unchanged
        depth = guidance.depths(view) if guidance.depths else None
        target = Target(view.photo, keep, exposure, depth, schedule.depth_weight_at(step))
        loss = scene.engine.update(state, target, schedule.rates_at(step, extent))

        if step in schedule.grow_at:
            if schedule.dehaze:
                schedule.dehaze.apply(state, np.array([camera.centre for camera in views.capture.cameras]))
            rounds_left = len(schedule.grow_at) - schedule.grow_at.index(step)
            scene.state = schedule.density.adjust(state, 1 / rounds_left, extent, torch.Generator().manual_seed(step))
        if step in schedule.reset_at:
            cap_opacity(scene.state, RESET_OPACITY)
        yield loss

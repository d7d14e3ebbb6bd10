"""Blender's look. Blender blends in linear light, so colours and opacities are refitted until it shows the same."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dualsplat.engine import Engine, Frame, Rates, State, Target
from dualsplat.progress import Work, watched
from dualsplat.training.density import Budget
from dualsplat.training.loop import Guidance, Scene, train
from dualsplat.training.schedule import Schedule
from dualsplat.training.views import Views
from dualsplat_shared.capture import Camera, Capture, Intrinsics, Lens
from dualsplat_shared.events import Preview, Stage
from dualsplat_shared.splats import Splats

RATES = Rates(means=0, log_scales=0, quaternions=0, logit_opacities=0.1, colours=0.03, bands=0.003)
SHUFFLE = 1.5  # times the spread of the depths at which rays meet a splat
ORBIT_VIEWS = 60
ORBIT_SIDE = 720  # pixels


class OwnRenders(Views):
    """Views whose photos are a splat's ordinary renders."""

    def __init__(self, capture: Capture, scene: Scene) -> None:
        cameras = [replace(camera, intrinsics=replace(camera.intrinsics, lens=Lens())) for camera in capture.cameras]
        super().__init__(replace(capture, cameras=cameras), scene.engine.device)
        self._scene = scene
        self.cache.halve()  # the photos' own cache is full by now

    def expect(self, indices: Iterable[int], side: int) -> None:
        """An engine serves one thread."""

    def _load(self, index: int, side: int) -> Tensor:
        camera = self.capture.cameras[index].within(side)
        colour = (self._scene.engine.render(self._scene.state, camera).colour.clamp(0, 1) * 255).round().byte()
        return torch.cat([colour, torch.ones_like(colour[:1]), torch.zeros_like(colour[:1])])


class Shuffling:
    """An engine that draws overlapping splats in another order each time, so that the look suits any order.

    Engines sort by the centres, but Cycles by where each ray meets a splat. So each splat slides along its line of
    sight by about as much as those two differ, and is scaled to cover the same pixels.
    """

    def __init__(self, engine: Engine, state: State) -> None:
        self.name, self.device, self._engine = engine.name, engine.device, engine
        columns, self._random = state.columns, torch.Generator(engine.device).manual_seed(0)
        self._means, self._log_scales = columns.means.clone(), columns.log_scales.clone()
        self._variances = (2 * self._log_scales.T).exp().clamp_min(1e-20).contiguous()  # [axis, N]
        self._directions = (columns.axes().permute(1, 2, 0) / self._variances.sqrt()).contiguous()  # [3, axis, N]

    def render(self, state: State, camera: Camera, backdrop: float = 0.0) -> Frame:
        offsets = self._means - self._means.new_tensor(camera.centre)
        distances = offsets.norm(dim=1)
        along = (self._directions * (offsets.T / distances)[:, None]).sum(0).square()
        spread = ((along * self._variances).sum(0) - 1 / (along / self._variances).sum(0)).clamp_min(0).sqrt()
        noise = torch.randn(len(distances), generator=self._random, device=self.device)
        slide = (SHUFFLE * spread / distances * noise).clamp(-0.5, 0.5).nan_to_num()[:, None]  # as a logarithm
        state.columns.means.copy_(self._means + offsets * slide.expm1())
        state.columns.log_scales.copy_(self._log_scales + slide)
        return self._engine.render(state, camera, backdrop)

    def update(self, state: State, target: Target, rates: Rates) -> Tensor:
        return self._engine.update(state, target, rates)


def refit(engine: Engine, splats: Splats, capture: Capture, side: int, steps: int) -> Work[Splats]:
    yield Stage("refitting", "Fitting the colours to Blender")
    views = OwnRenders(capture, Scene(engine, State.from_splats(splats, engine.device).without_moments()))
    state = replace(State.from_splats(splats, engine.device), linear=True)
    scene = Scene(Shuffling(engine, state), state)
    schedule = Schedule(steps, side, RATES, Budget(len(splats)), range(0), degree=splats.degree, look_decay=0.1)
    events = watched(scene, train(scene, views, schedule, Guidance(), steps), range(steps))
    yield from (event for event in events if not isinstance(event, Preview))
    fitted = scene.state.to_splats()
    usable = fitted.finite()
    opacities = np.where(usable, fitted.logit_opacities, splats.logit_opacities)
    return replace(splats, logit_opacities=opacities, sh=np.where(usable[:, None, None], fitted.sh, splats.sh))


def orbit(splats: Splats, folder: Path) -> Capture:
    """Cameras for a splat that came with none: all around its bulk, from among its nearer parts to well outside."""
    solid = splats.means[splats.opacities >= np.median(splats.opacities)].astype(float)
    centre, random = np.median(solid, axis=0), np.random.default_rng(0)
    distances = np.linalg.norm(solid - centre, axis=1)
    inner = Intrinsics(ORBIT_SIDE, ORBIT_SIDE, 0.8 * ORBIT_SIDE, 0.8 * ORBIT_SIDE, ORBIT_SIDE / 2, ORBIT_SIDE / 2)
    cameras = []
    for number, radius in enumerate(np.geomspace(0.8, 3, ORBIT_VIEWS) * (np.median(distances) or 1)):
        rotation = np.linalg.qr(random.normal(size=(3, 3)))[0]
        pose = np.eye(4)
        pose[:3, :3] = rotation * np.linalg.det(rotation)
        pose[:3, 3] = (0, 0, radius) - pose[:3, :3] @ centre
        cameras.append(Camera(str(number), inner, pose))
    return Capture(cameras, folder, solid, np.zeros((len(solid), 3), np.uint8))

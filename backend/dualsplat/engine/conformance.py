"""Checking one engine against another on random scenes, and timing it. Tests, trials and benchmarks share this."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dualsplat.engine.interface import UNKNOWN_DEPTH, Engine, Rates, Target
from dualsplat.engine.state import Columns, State
from dualsplat_shared.capture import Camera, Intrinsics
from dualsplat_shared.rotations import to_matrix
from dualsplat_shared.splats import Splats

IMAGE_TOLERANCE = 1e-3  # the root mean square difference of pixels
GRADIENT_TOLERANCE = 0.01  # relative to the gradient's norm
TIMED_SECONDS, MOST_TIMED_STEPS = 0.5, 30
RATES = Rates(means=1e-3, log_scales=5e-3, quaternions=1e-3, logit_opacities=0.05, colours=2.5e-3, bands=1.25e-4)


@dataclass(frozen=True)
class Scene:
    """Random splats around and behind a tilted, off-centre camera, and a random target with holes in it."""

    count: int = 300
    width: int = 53
    height: int = 37
    degree: int = 3
    size: float = 0.1  # of a typical splat, at a typical distance of 3
    opacity: float = 0.0  # the typical logit
    seed: int = 0
    linear: bool = False
    backdrop: float = 0.0

    def camera(self) -> Camera:
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = to_matrix(np.array([1, 0.2, -0.3, 0.1])), (0.1, -0.2, 3)
        width, height = self.width, self.height
        return Camera("random", Intrinsics(width, height, 0.9 * width, 0.95 * width, 0.47 * width, 0.55 * height), pose)

    def splats(self) -> Splats:
        normal, n = np.random.default_rng(self.seed).normal, self.count
        sh = normal(0, 0.2, (n, 3, (self.degree + 1) ** 2))
        sh[:, :, 0] *= 6
        scales = normal(np.log(self.size), 0.6, (n, 3))
        return Splats(normal(0, 1.2, (n, 3)), scales, normal(0, 1, (n, 4)), normal(self.opacity, 3, n), sh)

    def state(self, device: torch.device) -> State:
        return replace(State.from_splats(self.splats(), device), linear=self.linear)

    def target(self, device: torch.device) -> Target:
        noise = torch.rand(5, self.height, self.width, generator=torch.Generator().manual_seed(self.seed)).to(device)
        keep = noise[3] > 0.1
        keep[: self.height // 3, : self.width // 3] = False
        exposure = torch.tensor([[1.1, 0.9, 1.0], [0.02, -0.01, 0.0]], device=device)
        depth = noise[4].where(noise[3] < 0.8, UNKNOWN_DEPTH)
        return Target((noise[:3] * 255).byte(), keep, exposure, depth, depth_weight=0.5)


SCENES = {
    "ordinary": Scene(),
    "huge splats": Scene(size=2, degree=0),
    "splats smaller than a pixel": Scene(size=0.003, degree=2),
    "overfull tiles": Scene(count=2500, opacity=6, width=40, height=20),
    "less than a vector": Scene(count=7, width=5, height=3, degree=1),
    "whole tiles": Scene(width=64, height=48),
    "portrait": Scene(width=17, height=75),
    "over grey": Scene(count=100, backdrop=0.4),
    "linear light": Scene(linear=True),
    "linear light, sparse and small": Scene(count=60, size=0.04, degree=0, linear=True),
}
# Too large for the reference, so the CPU engine judges them.
LARGE_SCENES = {
    "crowded": Scene(count=20_000, size=0.01, width=333, height=251),
    "faint splats in every tile": Scene(count=1500, size=2, opacity=-4, width=128, height=96),
}


def measure(engine: Engine, scene: Scene) -> dict[str, Tensor]:
    """One step's results. After a first step, Adam's momentum is the gradient, scaled."""
    state = scene.state(engine.device)
    frame = engine.render(state, scene.camera(), scene.backdrop)
    loss = engine.update(state, scene.target(engine.device), RATES)
    results = {**vars(frame), "loss": loss, "pull": state.pull, **vars(Columns.of(state.momentum))}
    return {name: value.cpu() for name, value in results.items()}


def differences(engine: Engine, trusted: Engine, scene: Scene) -> dict[str, float]:
    """How far each result is from the trusted one, as a share of its tolerance: below 1 passes."""
    found, shares = measure(engine, scene), {}
    for name, expected in measure(trusted, scene).items():
        error = (found[name] - expected).norm()
        if name in ("colour", "inverse_depth", "loss"):
            shares[name] = float(error / expected.numel() ** 0.5) / IMAGE_TOLERANCE
        else:
            shares[name] = float(error / expected.norm().clamp_min(1e-12)) / GRADIENT_TOLERANCE
    return shares


def failures(shares: dict[str, float]) -> list[str]:
    """The results that are out of tolerance, or not numbers."""
    return [name for name, share in shares.items() if not share < 1]


def stepper(engine: Engine, scene: Scene) -> Callable[[], Tensor]:
    """One training step on the scene, as the default preset takes it: with no depth term."""
    state, camera = scene.state(engine.device), scene.camera()
    target = replace(scene.target(engine.device), inverse_depth=None)

    def step() -> Tensor:
        engine.render(state, camera)
        return engine.update(state, target, RATES)

    return step


def step_seconds(step: Callable[[], Tensor]) -> float:
    """The time of one step in a run of them. Reading the loss waits for the device."""

    def timed(count: int) -> float:
        start = time.perf_counter()
        losses = [step() for _ in range(count)]
        if not math.isfinite(losses[-1]):
            raise ArithmeticError("the loss is not a number")
        return (time.perf_counter() - start) / count

    timed(2)  # compiles and allocates
    count = min(MOST_TIMED_STEPS, math.ceil(TIMED_SECONDS / timed(1)))
    return min(timed(count), timed(count))

"""Turning work into events: stages, their progress, and the time left in the whole run."""

import time
from collections.abc import Generator, Iterable, Iterator

import torch
from torch import Tensor

from dualsplat.training.loop import Scene
from dualsplat_shared.events import Event, Preview, Progress
from dualsplat_shared.generators import T

Work = Generator[Event, None, T]  # yields events, and returns its outcome

REPORTS = 100  # in one training; each costs a wait for the device
SILENT_SECONDS = 0.5  # at most, since a run can be cancelled only at an event
PREVIEW_SECONDS = 2.0
PREVIEW_SPLATS = 50_000
PRIOR_SECONDS = 10.0  # of measuring, after which the measured speed counts as much as the estimated


def counted(items: Iterable[Event | None], total: int) -> Iterator[Event]:
    """Progress after each item, behind the item itself if that is an event."""
    for done, item in enumerate(items, 1):
        if item is not None:
            yield item
        yield Progress(done, total)


def watched(scene: Scene, losses: Iterable[Tensor], steps: range) -> Iterator[Event]:
    """Run the scene through what is left of `steps`, with its progress and previews."""
    recent, shown = [], time.monotonic()
    told = shown
    for loss in losses:
        recent.append(loss)
        state, now = scene.state, time.monotonic()
        if len(recent) * REPORTS >= len(steps) or state.steps == steps.stop or now - told > SILENT_SECONDS:
            yield Progress(state.steps - steps.start, len(steps), loss=float(torch.stack(recent).mean()))
            recent, told = [], now
        if now - shown > PREVIEW_SECONDS:
            yield Preview(state.to_splats(slice(None, None, -(-len(state) // PREVIEW_SPLATS)), degree=0))
            shown = now


class Clock:
    """Times the stages, and scales the estimates of those still to come by how the others went."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self.estimates: dict[str, float] = {}  # by stage, in the order that they will run
        self.stage, self._since = "", time.monotonic()

    def begin(self, stage: str) -> None:
        self.lap()
        self.stage = stage

    def lap(self) -> None:
        now = time.monotonic()
        if self.stage:
            self.seconds[self.stage] = round(self.seconds.get(self.stage, 0) + now - self._since, 3)
        self._since = now

    def seconds_left(self, share_done: float) -> float | None:
        if self.stage not in self.estimates:
            return None
        self.lap()
        names = list(self.estimates)
        begun = [name for name in names[: names.index(self.stage) + 1] if name in self.seconds]
        unfinished = (1 - share_done) * self.estimates[self.stage]
        expected, spent = (
            sum(self.estimates[name] for name in begun) - unfinished,
            sum(map(self.seconds.__getitem__, begun)),
        )
        to_come = unfinished + sum(self.estimates[name] for name in names[names.index(self.stage) + 1 :])
        return to_come * (spent + PRIOR_SECONDS) / (expected + PRIOR_SECONDS)

"""What a method works with: the views, the engine, the models, and a folder that keeps each result by its inputs."""

import hashlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from torch import Tensor, nn

from dualsplat.cache import Shelf
from dualsplat.engine import Engine, State
from dualsplat.failures import is_out_of_memory
from dualsplat.models.library import Library
from dualsplat.progress import Work, counted, watched
from dualsplat.training.checkpoint import load_checkpoint, save_checkpoint
from dualsplat.training.depth import AlignedDepths
from dualsplat.training.loop import Guidance, Scene, train
from dualsplat.training.memory import affordable_splats, shrunk
from dualsplat.training.schedule import Schedule
from dualsplat.training.views import Views
from dualsplat_shared.digests import DigestCache
from dualsplat_shared.events import Event, Mask, Notice, Stage
from dualsplat_shared.files import fingerprint, hash_file
from dualsplat_shared.run import RunFolder
from dualsplat_shared.splats import Splats

CHECKPOINT_SECONDS = 45.0
DEPTH_SIDE = 1024  # pixels: enough for the depth network's own size


@dataclass(frozen=True)
class Course:
    """One training, and everything that its result depends on besides the capture."""

    schedule: Schedule
    seeds: Callable[[], Splats]
    guidance: Guidance
    inputs: object  # what the seeds and the guidance were made from
    learner: nn.Module | None = None  # whatever the guidance learns, to be saved with the splats


@dataclass(frozen=True)
class Workbench:
    engine: Engine
    views: Views
    models: Library
    folder: RunFolder
    digests: DigestCache = field(default_factory=DigestCache)
    _shelves: dict[Path, Shelf] = field(default_factory=dict)

    def per_photo(self, name: str, *inputs: object) -> Shelf:
        """For results that depend on their own photo alone."""
        return self._shelf(name, inputs, self._photo_keys)

    def derived(self, name: str, *inputs: object) -> Shelf:
        """For results that depend on the whole capture."""
        return self._shelf(name, (self._capture_key, inputs), [str(index) for index in range(len(self.views))])

    def fill(self, shelf: Shelf, make: Callable[[int], Tensor]) -> Iterator[Event]:
        def missing() -> Iterator[None]:
            for index in range(len(self.views)):
                if index not in shelf:
                    shelf[index] = make(index)
                yield None

        return counted(missing(), len(self.views))

    def fill_masks(self, shelf: Shelf, make: Callable[[int], Tensor]) -> Iterator[Event]:
        """As `fill`, and each mask is shown as soon as it is made."""
        cameras = enumerate(self.views.capture.cameras)
        masks = (Mask(camera.name, shelf.get(n, lambda: make(n)).cpu().numpy()) for n, camera in cameras)  # noqa: B023
        return counted(masks, len(self.views))

    def train(self, course: Course, steps: range | None = None, scene: Scene | None = None) -> Work[Scene]:
        """Take a course, or those of its `steps` that follow `scene`, from its checkpoint if there is one."""
        steps = steps or range(course.schedule.steps)
        path = self.folder.checkpoints / fingerprint(self._capture_key, course.schedule, course.inputs, steps)
        if state := load_checkpoint(path, self.engine.device, course.learner):
            scene = Scene(self.engine, state)
        scene, saved = (
            scene or Scene(self.engine, State.from_splats(course.seeds(), self.engine.device)),
            time.monotonic(),
        )
        schedule = course.schedule.within(affordable_splats(self.engine.device, len(scene.state)))
        while scene.state.steps < steps.stop:
            try:
                for event in watched(scene, train(scene, self.views, schedule, course.guidance, steps.stop), steps):
                    if time.monotonic() - saved > CHECKPOINT_SECONDS or scene.state.steps == steps.stop:
                        save_checkpoint(path, scene.state, course.learner)
                        saved = time.monotonic()
                    yield event
                continue
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                self.views.cache.halve()  # the rest is done outside, where the failed step's tensors are free
            scene.state = shrunk(scene.state)
            schedule = schedule.within(len(scene.state))
            yield Notice(f"Memory ran out, so training goes on with {len(scene.state):,} splats.")
        return scene

    def depths(self) -> Work[AlignedDepths | None]:
        """Monocular depth, if the run has the model."""
        if "depth" not in self.models.names:
            return None
        yield Stage("depth", "Estimating depth")
        relative = self.per_photo("depth", self.models.names["depth"])
        yield from self.fill(relative, lambda index: self.models.depth(self.views.get(index, DEPTH_SIDE).colour).half())
        depths = AlignedDepths(self.views.capture, relative)
        if skipped := len(self.views) - len(depths.alignments):
            yield Notice(f"The depth of {skipped} photos disagrees with their SfM points, and was not used.")
        return depths

    def tidy(self) -> None:
        """Delete what earlier runs kept and this one had no use for, unless it depends on one of its photos alone."""
        used, keys = {path for shelf in self._shelves.values() for path in shelf.paths()}, set(self._photo_keys)
        used.update(self.views.copies.used if self.views.copies else ())
        for place in self.folder.work.glob("*-*/"):
            for path in set(place.iterdir()) - used:
                if path.stem not in keys:
                    path.unlink()
            if not any(place.iterdir()):
                place.rmdir()

    def _shelf(self, name: str, inputs: object, names: list[str]) -> Shelf:
        place = self.folder.work / f"{name}-{fingerprint(inputs)}"
        return self._shelves.setdefault(place, Shelf(place, names, self.views.cache, self.views.device))

    @cached_property
    def _photo_keys(self) -> list[str]:
        capture = self.views.capture
        digests = self.digests.get_digests({camera.name: capture.photos / camera.name for camera in capture.cameras})
        return [fingerprint(camera.intrinsics, digests[camera.name]) for camera in capture.cameras]

    @cached_property
    def _capture_key(self) -> str:
        capture = self.views.capture
        geometry = hashlib.sha256(capture.points.tobytes() + capture.colours.tobytes())
        for camera in capture.cameras:
            geometry.update(camera.camera_from_world.tobytes() + camera.seen.tobytes())
        names = [camera.name for camera in capture.cameras]
        mask_digests = self.digests.get_digests(self.views.masks)
        marks_digests = {name: hash_file(path) for name, path in self.views.edits.items()}
        user_digests = [(mask_digests.get(name), marks_digests.get(name)) for name in names]
        return fingerprint(self._photo_keys, geometry.hexdigest(), user_digests)

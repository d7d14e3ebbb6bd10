"""A capture's jobs: asking the backend, and putting what comes back into the scene.

Undo replaces Blender's data, so nothing of it is held across a wait. It is looked up by `session_uid` each time.
"""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import bpy

from dualsplat_shared.capture import read_capture
from dualsplat_shared.edits import Edits
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.events import Event, Mask, Outline, Preview
from dualsplat_shared.link.client import Job
from dualsplat_shared.run import RunFolder
from dualsplat_shared.settings import Settings
from dualsplat_shared.splats import read_ply, write_ply
from dualsplat_shared.tasks import Click, Prepare, Refit, Solve, Task

from .. import preferences
from ..scene import captures, places, results, splats, viewing
from . import activities, process
from .activities import Activity, Work

PREVIEW_THINNING = 1 if splats.NATIVE else 3  # instances cost more than native splats


class Errand:
    """One task on the backend, from starting that to cancelling the task."""

    def __init__(self, source: Path | None, run: Path) -> None:
        self.source, self.run = source, run
        self.job: Job | None = None
        self.ticket = ""  # by which a reopened file finds the job

    def start(self, task: Task, outlive: bool = False) -> Work:
        backend = yield from process.current()
        yield from self._followed(backend, self._job(backend).start(task, outlive))

    def rejoin(self, ticket: str) -> Work:
        name, _, job = ticket.partition("/")
        backend = process.rejoined(name)
        yield from self._followed(backend, self._job(backend, id=job).rejoin())

    def cancel(self) -> Work:
        if self.job:
            with suppress(DualSplatError):  # it had not begun, or the backend is gone
                yield from self.job.cancel()

    def _job(self, backend: process.Backend, **identity: str) -> Job:
        self.job = Job(backend.connection, self.source, self.run, **identity)
        self.ticket = f"{backend.name}/{self.job.id}"
        return self.job

    def _followed(self, backend: process.Backend, events: Work) -> Work:
        for event in events:
            backend.check()
            yield event


def train(collection: Any, task: Task) -> None:
    """Clean, or update."""
    errand = _errand(collection)
    work = _trained(collection.session_uid, errand, errand.start(task, collection.dualsplat.outlive))
    activities.start(collection.session_uid, Activity(work, errand.cancel))


def rejoin(collection: Any) -> None:
    """Catch up with the job that was running when the file was saved."""
    errand, ticket = _errand(collection), collection.dualsplat.job

    def events() -> Work:
        try:
            yield from errand.rejoin(ticket)
        except DualSplatError:
            if not RunFolder(errand.run).finished():
                raise

    activities.start(
        collection.session_uid, Activity(_trained(collection.session_uid, errand, events()), errand.cancel)
    )


def solve(collection: Any) -> None:
    """Find the cameras of footage, and import them."""
    errand, key, task = _errand(collection), collection.session_uid, Solve(captures.settings(collection.dualsplat))

    def work() -> Work:
        notices = activities.running[key].notices
        yield from errand.start(task)
        found = _find(bpy.data.collections, key)
        captures.populate(found, read_capture(RunFolder(errand.run).poses))
        found.dualsplat.warnings = "\n".join(notices)
        _push_undo("Import Capture")

    activities.start(key, Activity(work(), errand.cancel))


def prepare(collection: Any, photo: str) -> None:
    task = Prepare(captures.settings(collection.dualsplat), photo)
    activities.start(collection.session_uid, Activity(_errand(collection).start(task), quiet=True))


def click(collection: Any, photo: str, x: float, y: float, mark: int) -> None:
    errand, task = _errand(collection), Click(captures.settings(collection.dualsplat), photo, x, y)
    names = set(collection.dualsplat.photos.keys())

    def work() -> Work:
        with Edits(RunFolder(errand.run)).step() as step:
            for event in errand.start(task):
                if isinstance(event, Outline) and event.photo in names:
                    step.mark(event.photo, event.region, mark)
                yield event

    activities.start(collection.session_uid, Activity(work(), errand.cancel))


def refit(holder: Any) -> None:
    """Give any splat Blender's look."""
    splats.settle(holder.data)
    key, ordinary = holder.session_uid, splats.read(holder.data)
    folder = RunFolder(Path(bpy.app.tempdir, f"dualsplat-refit-{key}"))
    errand = Errand(None, folder.root)

    def work() -> Work:
        shutil.rmtree(folder.root, ignore_errors=True)
        write_ply(ordinary, folder.splat)
        yield from errand.start(Refit(Settings(engine=preferences.current().engine)))
        cloud, drawn = _find(bpy.data.objects, key).data, read_ply(folder.blender_look)
        if len(drawn) != len(cloud.points) or (splats.read(cloud).means != ordinary.means).any():
            raise DualSplatError("The splat was changed while it was refitted. Try again.")
        splats.write_look(cloud, splats.EXPORTED, ordinary)
        splats.write_look(cloud, splats.DRAWN, drawn)
        _push_undo("Refit Colours")

    activities.start(key, Activity(work(), errand.cancel))


def _errand(collection: Any) -> Errand:
    stored = captures.data(collection)
    source = places.resolve(stored.source)
    if not source.exists():
        raise DualSplatError(f"{source} is gone. Put it back, or import the capture again.")
    if not stored.run.absolute:
        folder = places.resolve(stored.photo_folder).parent if stored.photo_folder.absolute else source
        places.assign(stored.run, places.new_run(collection.name, beside=folder))
    return Errand(source, places.resolve(stored.run))


def _trained(key: int, errand: Errand, events: Iterator[Event | None]) -> Work:
    live = viewing.live_masks[key] = {}
    try:
        for event in events:
            collection = _find(bpy.data.collections, key)
            if collection.dualsplat.job != errand.ticket:
                collection.dualsplat.job = errand.ticket
            if isinstance(event, Mask) and (photo := collection.dualsplat.photos.get(event.photo)):
                live[event.photo], photo.masked = event.transient, event.transient.mean()
            elif isinstance(event, Preview):
                results.preview(collection, bpy.context.scene, event.splats[::PREVIEW_THINNING])
            yield event
        results.load(_find(bpy.data.collections, key), bpy.context.scene)
    finally:
        del viewing.live_masks[key]
        with suppress(DualSplatError):
            collection = _find(bpy.data.collections, key)
            collection.dualsplat.job = ""
            results.end_preview(collection)
    _push_undo("Clean")


def _find(blocks: Any, key: int) -> Any:
    if found := next((block for block in blocks if block.session_uid == key), None):
        return found
    raise DualSplatError("What this job was for is no longer in the file. Its results are in its run folder.")


def _push_undo(name: str) -> None:
    """What a timer does makes no undo step, so the artist's next undo would take it away too."""
    if not bpy.app.background:
        with bpy.context.temp_override(window=bpy.context.window_manager.windows[0]):
            bpy.ops.ed.undo_push(message=name)

"""One run, kept open: tasks go in, and events come out."""

import shutil
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from dualsplat import identity
from dualsplat.engine import Engine, State, choice
from dualsplat.engine.cpu import CpuEngine
from dualsplat.failures import translate_memory_errors
from dualsplat.intake import Intake, Source
from dualsplat.locking import run_locked
from dualsplat.method import Method, Outcome, refit
from dualsplat.method.editing.history import SplatHistory, compute_splat_key, find_format_1_marks
from dualsplat.method.editing.spreading import Spreading
from dualsplat.method.editing.updating import Restoring, Updating
from dualsplat.method.guided import Guided
from dualsplat.method.guided import recipe as guided
from dualsplat.method.paper import Paper
from dualsplat.method.paper import recipe as paper
from dualsplat.method.photo_models import MASK_SIDE, PhotoModels
from dualsplat.method.workbench import Workbench
from dualsplat.models import weights
from dualsplat.models.library import Library
from dualsplat.progress import Clock, Work, counted
from dualsplat.results import save_photos
from dualsplat.training import sky
from dualsplat.training.copies import Copies
from dualsplat.training.loop import Scene
from dualsplat.training.views import Views
from dualsplat_shared import pictures, tasks
from dualsplat_shared.capture import Capture
from dualsplat_shared.commit import clear_staged_results, commit_results
from dualsplat_shared.edits import Edits
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.events import Device, Event, Notice, Progress, Result, Stage
from dualsplat_shared.files import copy_file, hash_file, stamp, write_text
from dualsplat_shared.georeference import from_origin
from dualsplat_shared.paths import make_absolute, strip_directories
from dualsplat_shared.plan import GPU_CORES, LOOK_SIDE, Plan
from dualsplat_shared.run import Record, RunFolder
from dualsplat_shared.settings import Settings
from dualsplat_shared.splats import Splats, read_ply, write_ply

ORBIT_STEPS = 400


class Pipeline:
    def __init__(self, source: Path, run: Path, fence: Path | None = None) -> None:
        self.place, self._source, self._folder, self._fence = (source, run, fence), source, RunFolder(run), fence
        self._clicks: tuple[object, Spreading] | None = None

    def do(self, task: tasks.Task) -> Work[None]:
        self._record = Record({})
        self._clock = Clock()
        self._private_paths: list[Path] = []  # whose directories are removed from the recorded warnings
        with translate_memory_errors(), closing(self._start_task(task)) as events:
            yield from self._recorded(events)

    def _start_task(self, task: tasks.Task) -> Work[None]:
        """Bad input is refused here, before the lock creates the run directory."""
        run = self._folder
        match task:
            case tasks.Refit():
                return self._refit(task.settings)
            case tasks.Solve():
                run.check_free(overwrite=True)
                return run_locked(run, self._open_source(task.settings).take_in())
            case tasks.Clean():
                run.check_free(task.settings.overwrite)
                return run_locked(run, self._train(self._open_source(task.settings), task.settings, afresh=True))
            case tasks.Update():
                run.read()
                return run_locked(run, self._update(task.settings))
            case tasks.Prepare() | tasks.Click():
                run.read()
                return run_locked(run, self._click(task))

    def _open_source(self, settings: Settings) -> Source:
        source = Source(self._source, self._folder, settings, self._fence)
        self._private_paths = [self._folder.root, *source.paths, *settings.get_paths().values()]
        return source

    def _update(self, settings: Settings) -> Work[None]:
        """Open the source under the lock: it may be the run's poses/, which an interrupted commit has left mixed."""
        yield from self._train(self._open_source(settings), settings, afresh=False)

    def _train(self, source: Source, settings: Settings, afresh: bool) -> Work[None]:
        """Both stages, or what an earlier try has left of them; or else an update of the finished splat."""
        run = self._folder
        record = self._record
        earlier_record = run.read_if_valid() or Record({})
        if painted_count := Edits(run).import_painted_masks():
            yield Notice(f"Your changes to {painted_count} files in masks/ are now edits, in edits/.")
        intake = yield from source.take_in(None if afresh else earlier_record)
        capture = intake.capture
        names = list(intake.photo_digests)
        run.set_input_paths(record, intake.home, settings)
        record.origin = capture.origin.tolist()
        record.photo_digests = dict(intake.photo_digests)
        record.mask_digests = intake.mask_digests
        Edits(run).copy_marks_of_renamed_photos(earlier_record.photo_digests, record.photo_digests)
        record.splat_key = compute_splat_key(record, names, run.edited(names))

        engine = yield from self._engine(settings)
        plan = self._plan(settings, capture, engine.name != "cpu", afresh)
        views = Views(capture, engine.device, intake.masks, run.edited(names), self._copies(plan.side, source))
        yield Stage("photos", "Reading the photos")  # a damaged one shows here, before any model is fetched
        for index, view in enumerate(views.each(LOOK_SIDE)):
            record.thumbnails[view.camera.name] = identity.make_thumbnail(view)
            yield Progress(index + 1, len(views))
        changed = {name: record.thumbnails[name] for name in earlier_record.list_changed_photos(record.photo_digests)}
        if not afresh:
            identity.check_photos_match_splat(run, earlier_record, changed)
        identity.check_photos_match_edits(run, earlier_record, changed)
        identity.check_unidentified_edits(run, earlier_record, views)
        identity.merge_photo_identities(record, earlier_record)

        history = None if afresh else self._read_history(earlier_record, intake)
        method = self._select_update(history, settings, plan, views) if history else _method(settings, plan)
        models = Library(choice.model_device(settings.engine), settings.models)
        yield from models.fetch(method.models())
        record.models = models.names if afresh else earlier_record.models
        bench = Workbench(engine, views, models, run, source.digests)
        outcome = yield from method.run(bench)
        if settings.preset != "paper":
            centre, radius = sky.sphere(capture)
            record.sky = [*centre.tolist(), sky.BEGINS * radius]
        yield from self._stage_results(bench, outcome, plan, method.splats if isinstance(method, Restoring) else None)
        if record.splat_key != compute_splat_key(record, names, run.edited(names)):
            record.splat_key = ""  # the edits changed during training
        self._commit_results(history)
        if afresh:
            bench.tidy()
        masked = sum(record.masked.values()) / len(names)
        yield Result(str(run.root), record.splats, masked, sum(record.seconds.values()))

    def _stage_results(self, bench: Workbench, outcome: Outcome, plan: Plan, restored: Splats | None) -> Work[None]:
        """`restored` is saved in place of the scene's splats, so that it stays exact."""
        run = self._folder
        record = self._record
        views = bench.views
        outcome.scene.state = outcome.scene.state.without_moments()
        splats = outcome.scene.state.to_splats() if restored is None else restored
        if not len(splats := splats[splats.finite()]):
            raise DualSplatError("No splat is left, because the masks cover all that the photos show.")
        drawn = yield from refit.refit(bench.engine, splats, views.capture, plan.side, plan.refit_steps)

        yield Stage("saving", "Saving")
        clear_staged_results(run, keep_poses=views.capture.photos.is_relative_to(make_absolute(run.staging.poses)))
        write_ply(splats, run.staging.splat, from_origin(views.capture.origin))
        write_ply(drawn, run.staging.blender_look, from_origin(views.capture.origin))
        record.splats = len(splats)
        record.splat_digest = hash_file(run.staging.splat)
        empty_mask = torch.zeros(1, 1, dtype=torch.bool, device=views.device)
        masks = outcome.masks or (lambda _: empty_mask)
        yield from counted(save_photos(run, record, views, outcome.scene, masks), len(views))

    def _commit_results(self, history: SplatHistory | None) -> None:
        run = self._folder
        record = self._record
        if history:
            history.cache_current_splat()
            record.base_digest = history.base.digest
            record.base_key = history.base.key
            if history.base.path != run.base_splat:
                copy_file(history.base.path, run.staging.base_splat)
        self._clock.lap()
        run.staging.write(replace(record, finished=True))
        commit_results(run)
        shutil.rmtree(run.checkpoints, ignore_errors=True)

    def _read_history(self, record: Record, intake: Intake) -> SplatHistory:
        run = self._folder
        names = list(intake.photo_digests)
        if missing := [name for name in names if not run.found(name).is_file()]:
            raise DualSplatError(f"{run.root} has no mask for {missing[0]}. Clean the capture again.")
        if not record.splat_digest:
            marks_paths = find_format_1_marks(run, record, intake.capture.cameras, intake.masks)
            if marks_paths is not None:
                record = replace(record, mask_digests=intake.mask_digests)
                record.splat_key = compute_splat_key(record, names, marks_paths)
        return SplatHistory.read(run, record)

    def _select_update(self, history: SplatHistory, settings: Settings, plan: Plan, views: Views) -> Method:
        def read_automatic_mask(index: int) -> Tensor:
            path = self._folder.found(views.capture.cameras[index].name)
            return torch.from_numpy(pictures.read_mask(path)).to(views.device)

        if path := history.find_splat(self._record.splat_key):
            return Restoring(read_ply(path), read_automatic_mask)
        base = history.base
        return Updating(guided.Recipe.make(settings, plan), read_ply(base.path), read_automatic_mask, base.digest)

    def _refit(self, settings: Settings) -> Work[None]:
        splats, engine = read_ply(self._folder.splat), (yield from self._engine(settings))
        around = refit.orbit(splats, self._folder.root)
        write_ply(
            (yield from refit.refit(engine, splats, around, refit.ORBIT_SIDE, ORBIT_STEPS)), self._folder.blender_look
        )

    def _click(self, task: tasks.Prepare | tasks.Click) -> Work[None]:
        settings, folder = task.settings, self._folder
        if not folder.finished():
            raise DualSplatError(f"{folder.root} holds no finished run. Clean the capture first.")
        if not self._clicks or self._clicks[0] != (settings, stamp(folder.splat)):
            record = folder.read()
            source = self._open_source(settings)
            intake = yield from source.take_in(record)
            engine = CpuEngine()
            views = Views(intake.capture, engine.device, copies=self._copies(record.side, source))
            indices = {name: index for index, name in enumerate(intake.photo_digests)}
            changed = {
                name: identity.make_thumbnail(views.get(indices[name], LOOK_SIDE))
                for name in record.list_changed_photos(intake.photo_digests)
            }
            identity.check_photos_match_splat(folder, record, changed)
            models = Library(choice.model_device(settings.engine), settings.models)
            yield from models.fetch(
                {"segmenter": weights.sam2(settings.segmenter or "tiny"), "features": weights.DINOV2}
            )
            bench = Workbench(engine, views, models, folder, source.digests)
            scene = Scene(engine, State.from_splats(read_ply(folder.splat), engine.device))
            self._clicks = (settings, stamp(folder.splat)), Spreading(views, PhotoModels(bench), scene)
        spreading = self._clicks[1]
        names = [camera.name for camera in spreading.views.capture.cameras]
        if task.photo not in names:
            raise DualSplatError(f"{task.photo} is not one of the photos that the run trains on.")
        if isinstance(task, tasks.Prepare):
            spreading.prepare(names.index(task.photo))
        elif not (0 <= task.x <= 1 and 0 <= task.y <= 1):
            raise DualSplatError("A click's x and y are shares of the photo's width and height, from 0 to 1.")
        else:
            yield Stage("outlining", "Outlining it in the other photos")
            yield from spreading.click(names.index(task.photo), task.x, task.y)

    def _copies(self, side: int, source: Source) -> Copies:
        return Copies(self._folder.work / "photo-copies", max(side, MASK_SIDE), source.digests)

    def _engine(self, settings: Settings) -> Work[Engine]:
        slow = ". The first time, compiling gsplat takes minutes" if choice.may_compile_gsplat(settings.engine) else ""
        yield Stage("engine", f"Starting the engine{slow}")
        chosen = choice.choose_engine(settings.engine)
        if chosen.warning:
            yield Notice(chosen.warning)
        yield Device(chosen.engine.name, chosen.description, chosen.reason)
        return chosen.engine

    def _plan(self, settings: Settings, capture: Capture, gpu: bool, afresh: bool) -> Plan:
        largest = max(((c.intrinsics.width, c.intrinsics.height) for c in capture.cameras), key=max)
        # A run that is resumed on another device keeps the plan that its checkpoints belong to.
        if not (begun := self._folder.checkpoints / "planned-for").is_file():
            write_text(begun, "gpu" if gpu else "cpu")
        plan = Plan.make(settings, len(capture.cameras), largest, begun.read_bytes() == b"gpu")
        self._record.side = plan.side
        self._clock.estimates = plan.seconds(settings, GPU_CORES if gpu else torch.get_num_threads(), afresh)
        return plan

    def _recorded(self, events: Iterator[Event]) -> Iterator[Event]:
        """Note in the record what passes, and add the time left."""
        record, clock = self._record, self._clock
        record.seconds = clock.seconds
        for event in events:
            match event:
                case Stage(name):
                    clock.begin(name)
                case Progress(done, total, loss=loss):
                    if loss is not None:
                        record.losses.setdefault(clock.stage, []).append(round(loss, 5))
                    event = replace(event, seconds_left=clock.seconds_left(done / max(total, 1)))
                case Device():
                    record.engine, record.device = event.engine, event.description
                case Notice(text):
                    record.warnings.append(strip_directories(text, self._private_paths))
            yield event


def _method(settings: Settings, plan: Plan) -> Method:
    if settings.preset == "paper":
        return Paper(paper.Recipe.make(settings, plan))
    return Guided(guided.Recipe.make(settings, plan), settings.plain)

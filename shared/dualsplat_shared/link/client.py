"""Running a task on a backend, here or on another machine."""

import secrets
import shutil
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from dualsplat_shared import __version__
from dualsplat_shared.capture import needs_solving
from dualsplat_shared.commit import clear_staged_results, commit_results
from dualsplat_shared.edits import Edits
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.events import Notice, Result, Stage
from dualsplat_shared.files import move_path
from dualsplat_shared.link import sharing, transfer
from dualsplat_shared.link.connection import Connection, Waiting
from dualsplat_shared.link.messages import Cancel, Done, Hello, News, Paths, Poll, Start, Uploaded, Welcome
from dualsplat_shared.link.selection import select_upload
from dualsplat_shared.link.transfer import Steps
from dualsplat_shared.run import Record, RunFolder
from dualsplat_shared.solution import commit_solution
from dualsplat_shared.tasks import Clean, Refit, Solve, Task, Update

POLL_SECONDS = 0.05
TRAINING_RESULTS = tuple(entry for entry in sharing.RESULTS if entry != "edits")  # the user may edit during a job


@dataclass
class Job:
    connection: Connection
    source: Path | None
    run: Path
    id: str = field(default_factory=lambda: secrets.token_hex(16))

    def start(self, task: Task, outlive: bool = False) -> Steps[None]:
        """Yields the task's events, and None wherever it waits. A failure is raised as `DualSplatError`."""
        place: Paths | Uploaded = Paths(str(self.source or ""), str(self.run))
        if not (yield from self._greet()):
            task, place = yield from self._upload(task)
        yield from self.connection.ask(Start(self.id, task, place, outlive), Done)
        result = yield from self._follow()
        if isinstance(place, Uploaded):
            yield from self._download(type(task), place.workspace)
        if result:
            yield result

    def rejoin(self) -> Steps[None]:
        """Catch up with a job that an earlier client started."""
        is_owner = yield from self._greet()
        result = yield from self._follow()
        if not is_owner and self._request.record.is_file():
            yield from self._download(Clean, RunFolder(self.run).identity())
        if result:
            yield result

    def cancel(self) -> Waiting[Done]:
        return self.connection.ask(Cancel(self.id), Done)

    @property
    def _request(self) -> RunFolder:
        """Holds this job's local paths and warnings until its results are committed, also across a `rejoin`."""
        return RunFolder(self.run / ".requests" / self.id)

    def _upload(self, task: Task) -> Steps[tuple[Task, Uploaded]]:
        """Return `task` with the settings for the server, and its workspace."""
        run = RunFolder(self.run)
        if isinstance(task, Clean | Solve):
            run.check_free(overwrite=task.settings.overwrite or isinstance(task, Solve))
        for path in filter(None, (self.source, task.settings.get_paths().get("masks"))):
            run.check_not_output(path)
        workspace = run.identity()
        yield Stage("upload", "Sending the capture")
        commit_results(run)
        Edits(run).import_painted_masks()
        upload = select_upload(self.source, run, task.settings)
        yield from map(Notice, upload.warnings)
        if self.source and isinstance(task, Clean | Update):
            request = Record({}, warnings=list(upload.warnings))
            run.set_input_paths(request, run.poses if needs_solving(self.source) else self.source, task.settings)
            shutil.rmtree(self._request.root.parent, ignore_errors=True)  # earlier jobs are superseded
            self._request.write(request)
        yield from transfer.upload(self.connection, workspace, upload.files)
        return replace(task, settings=replace(task.settings, masks=upload.masks, models=None)), Uploaded(workspace)

    def _download(self, task_type: type[Task], workspace: str) -> Steps[None]:
        run = RunFolder(self.run)
        entries = {Clean: TRAINING_RESULTS, Update: TRAINING_RESULTS, Solve: ("poses",), Refit: ("blender.ply",)}
        if task_type not in entries:
            return
        clear_staged_results(run)
        yield from transfer.download(self.connection, workspace, run, entries[task_type])
        if task_type is Solve:
            commit_solution(run.staging.poses, run.poses)
        elif task_type is not Refit:
            run.staging.write(self._localize_record(RunFolder(run.staging.root / transfer.DOWNLOADED_RECORD).read()))
            commit_results(run)
            shutil.rmtree(self._request.root.parent)
        elif run.staging.blender_look.is_file():
            move_path(run.staging.blender_look, run.blender_look)

    def _localize_record(self, record: Record) -> Record:
        """Replace the server's paths in `record` with this machine's."""
        request = self._request.read()
        warnings = list(dict.fromkeys(request.warnings + record.warnings))
        return replace(
            record, settings=request.settings, capture=request.capture, paths=request.paths, warnings=warnings
        )

    def _greet(self) -> Waiting[bool]:
        welcome = yield from self.connection.ask(Hello(), Welcome)
        if welcome.version != __version__:
            raise DualSplatError(f"The backend is version {welcome.version}, but this is {__version__}. Update it.")
        return welcome.owner

    def _follow(self) -> Steps[Result | None]:
        last, ahead, result = 0, 0, None
        while True:
            news = yield from self.connection.ask(Poll(self.id, last), News)
            if news.ahead and news.ahead != ahead:
                yield Stage("queue", f"Waiting for {news.ahead} other {'job' if news.ahead == 1 else 'jobs'}")
            last, ahead, due = news.last, news.ahead, time.monotonic() + POLL_SECONDS
            for event in news.events:
                if isinstance(event, Result):
                    result = replace(event, folder=str(self.run))
                else:
                    yield event
            if news.error:
                raise DualSplatError(news.error)
            if news.ended:
                return result
            while len(news.events) < 2 and time.monotonic() < due:
                yield None

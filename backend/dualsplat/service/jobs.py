"""The queue of jobs, their numbered events, and the workers that run them."""

import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from threading import Thread

from dualsplat.service import pipe
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.events import Event, Mask, Preview, Progress
from dualsplat_shared.link.messages import News

EVENTS_AT_ONCE = 16
MAX_WAITING, MAX_REMEMBERED = 50, 20  # jobs, for each artist


@dataclass(eq=False)
class Job:
    artist: str
    assignment: pipe.Assignment
    outlive: bool
    ended: bool = False
    error: str | None = None
    count: int = 0
    events: dict[object, tuple[int, Event]] = field(default_factory=dict)  # in order of number

    def add(self, event: Event) -> None:
        """An event replaces the one that it outdates, so a client that was away catches up quickly."""
        self.count += 1
        key = (
            event.photo
            if isinstance(event, Mask)
            else type(event)
            if isinstance(event, Progress | Preview)
            else self.count
        )
        self.events.pop(key, None)
        self.events[key] = self.count, event

    def news(self, after: int, ahead: int) -> News:
        due = [numbered for numbered in self.events.values() if numbered[0] > after]
        batch, ended = due[:EVENTS_AT_ONCE], self.ended and len(due) <= EVENTS_AT_ONCE
        return News(
            [event for _, event in batch], batch[-1][0] if batch else after, ahead, ended, self.error if ended else None
        )


class Worker:
    """One process at a time, for one GPU."""

    def __init__(self, gpu: str | None) -> None:
        self.job: Job | None = None
        self.last_run = ""
        self._environment = os.environ | ({} if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu})
        self._process: subprocess.Popen[bytes] | None = None
        self._reports: SimpleQueue[pipe.Report] = SimpleQueue()

    def begin(self, job: Job) -> None:
        if self._process is None or self._process.poll() is not None:
            command = [sys.executable, "-P", "-m", "dualsplat.service.worker"]
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=self._environment
            )
            self._reports = SimpleQueue()
            Thread(target=_relay, args=(self._process, self._reports), daemon=True).start()
        self.job, self.last_run = job, job.assignment.run
        assert self._process.stdin
        with suppress(OSError):  # its death is reported by the relay
            pipe.send(self._process.stdin, job.assignment)

    def collect(self) -> None:
        while self.job and not self._reports.empty():
            report = self._reports.get()
            if isinstance(report, pipe.Ended):
                self.job.ended, self.job.error, self.job = True, report.error, None
            else:
                self.job.add(report)

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        self._process = self.job = None


def _relay(process: subprocess.Popen[bytes], reports: SimpleQueue[pipe.Report]) -> None:
    assert process.stdout
    with suppress(EOFError, DualSplatError):
        while True:
            reports.put(pipe.receive(process.stdout, pipe.Report))
    process.kill()
    cause = f"The backend's worker died with status {process.wait()}, perhaps for lack of memory."
    reports.put(pipe.Ended(f"{cause} Starting it again resumes the run."))


class Jobs:
    def __init__(self, gpus: list[str]) -> None:
        self._workers = [Worker(gpu) for gpu in gpus] or [Worker(None)]
        self._jobs: dict[tuple[str, str], Job] = {}  # by artist and id
        self._waiting: list[Job] = []

    @property
    def unfinished(self) -> list[Job]:
        return [job for job in self._jobs.values() if not job.ended]

    def add(self, name: str, job: Job) -> None:
        if (job.artist, name) in self._jobs:
            return
        if sum(other.artist == job.artist for other in self._waiting) >= MAX_WAITING:
            raise DualSplatError(f"You have {MAX_WAITING} jobs waiting already.")
        ended = [key for key, other in self._jobs.items() if other.artist == job.artist and other.ended]
        for key in ended[:-MAX_REMEMBERED]:
            del self._jobs[key]
        self._jobs[job.artist, name] = job
        self._waiting.append(job)

    def find(self, artist: str, name: str) -> Job:
        if (artist, name) not in self._jobs:
            raise DualSplatError("The backend does not know this job. Starting it again resumes the run.")
        return self._jobs[artist, name]

    def ahead_of(self, job: Job) -> int:
        return self._waiting.index(job) + 1 if job in self._waiting else 0

    def cancel(self, job: Job) -> None:
        if job in self._waiting:
            self._waiting.remove(job)
        for worker in self._workers:
            if worker.job is job:
                worker.kill()
        if not job.ended:
            job.ended, job.error = True, "Cancelled."

    def advance(self) -> None:
        for worker in self._workers:
            worker.collect()
        for job in list(self._waiting):
            run, idle = job.assignment.run, [worker for worker in self._workers if not worker.job]
            if idle and not any(worker.job and worker.last_run == run for worker in self._workers):
                self._waiting.remove(job)
                max(idle, key=lambda worker: worker.last_run == run).begin(job)

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()

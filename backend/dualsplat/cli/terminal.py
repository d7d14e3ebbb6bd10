"""Drawing a run's events: bars in a terminal, and plain lines in a log."""

import time
from pathlib import Path
from typing import Self

from rich import progress
from rich.console import Console
from rich.table import Table

from dualsplat.batch import Row
from dualsplat_shared.events import Device, Event, Notice, Progress, Result, Stage
from dualsplat_shared.plan import duration
from dualsplat_shared.run import RunFolder

LOG_SECONDS = 15  # between lines, where there is no terminal


class Terminal:
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[left]}"),
            console=self._console,
            refresh_per_second=4,
            disable=not self._console.is_interactive,
        )
        self._task: progress.TaskID | None = None
        self._logged = time.monotonic()

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bars.live.stop()

    def show(self, event: Event) -> None:
        match event:
            case Stage(title=title):
                self._finish_stage()
                self._task = self._bars.add_task(title, total=None, left="")
                self._log(title)
            case Progress(done, total, seconds_left) if self._task is not None:
                left = "" if seconds_left is None else f"about {duration(seconds_left)} left"
                self._bars.update(self._task, completed=done, total=total, left=left)
                if time.monotonic() - self._logged > LOG_SECONDS:
                    self._log(f"  {done / total:4.0%}  {left}")
            case Device(engine, description):
                self._console.print(f"Engine: {engine} ({description})")
            case Notice(text):
                self._console.print(f"Warning: {text}", style="yellow")
            case Result(folder, splats, masked, seconds):
                self._finish_stage()
                self._bars.live.stop()
                run = RunFolder(Path(folder))
                print(f"{splats:,} splats in {duration(seconds)}, with {masked:.1%} of the pixels masked.")
                print(f"Splat:  {run.splat}\nReport: {run.report}")

    def _finish_stage(self) -> None:
        if self._task is not None:
            self._bars.update(self._task, completed=1, total=1, left="")

    def _log(self, line: str) -> None:
        self._logged = time.monotonic()
        if self._bars.disable:
            self._console.print(line)


def summarise(rows: list[Row]) -> None:
    table = Table("Run", "Photos", "Splats", "Masked", "Time", box=None)
    for row in (row for row in rows if not row.error):
        record = RunFolder(row.run).read()
        masked, seconds = sum(record.masked.values()) / len(record.masked), sum(record.seconds.values())
        table.add_row(row.run.name, str(len(record.masked)), f"{record.splats:,}", f"{masked:.1%}", duration(seconds))
    Console(markup=False, emoji=False, highlight=False).print(table)
    for row in (row for row in rows if row.error):
        print(f"{row.run.name} failed: {row.error}")

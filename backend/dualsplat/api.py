"""The jobs as Python calls. Each raises `DualSplatError` for bad input, and passes its events to `on_event`."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from pathlib import Path

from dualsplat_shared import marks, tasks
from dualsplat_shared.events import Event, Outline, Result
from dualsplat_shared.run import RunFolder
from dualsplat_shared.settings import Settings

DEMO = Path(__file__).with_name("demo")  # holds `capture`, and `answers` to score a run with

Listener = Callable[[Event], object] | None


def clean(capture: Path | str, run: Path | str, settings: Settings | None = None, on_event: Listener = None) -> Result:
    """Clean `capture` into the folder `run`, or resume doing so."""
    return _result(_do(Path(capture), Path(run), tasks.Clean(settings or Settings()), on_event))


def update(run: Path | str, on_event: Listener = None) -> Result:
    """Retrain a finished run under its edits, and under whatever was painted on the files in its `masks`."""
    source, settings = _reopened(Path(run))
    return _result(_do(source, Path(run), tasks.Update(settings), on_event))


def click(run: Path | str, photo: str, x: float, y: float, keep: bool = False, on_event: Listener = None) -> list[str]:
    """Mark the thing at a point of a photo to be removed or kept, and return the photos that it was found in.

    `x` and `y` are shares of the undistorted photo's width and height, from its top left.
    """
    from dualsplat_shared.edits import Edits  # late, so that `dualsplat convert` loads no readers of photos

    (source, settings), marked = _reopened(Path(run)), []
    events = _do(source, Path(run), tasks.Click(settings, photo, x, y), on_event)
    with Edits(RunFolder(Path(run))).step() as step, closing(events):
        for event in events:
            if isinstance(event, Outline):
                step.mark(event.photo, event.region, marks.KEEP if keep else marks.REMOVE)
                marked.append(event.photo)
    return marked


def _reopened(run: Path) -> tuple[Path, Settings]:
    folder = RunFolder(run)
    record = folder.staging.read_if_valid() or folder.read()  # an interrupted commit is about to be finished
    return folder.source(record), folder.resolve_settings(record)


def _do(source: Path, run: Path, task: tasks.Task, on_event: Listener) -> Generator[Event, None, None]:
    from dualsplat.pipeline import Pipeline  # late, so that `dualsplat --help` does not wait for torch

    with closing(Pipeline(source, run).do(task)) as events:  # releases the lock at once if `on_event` raises
        for event in events:
            if on_event:
                on_event(event)
            yield event


def _result(events: Iterator[Event]) -> Result:
    (result,) = (event for event in events if isinstance(event, Result))
    return result

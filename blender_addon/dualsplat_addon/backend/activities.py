"""Work in progress. Each activity is a generator of events, which a timer advances a little at a time."""

import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.events import Device, Event, Notice, Progress, Stage

from .. import preferences
from . import process

TICK_SECONDS = 0.015  # after this, no further event is taken up in the same tick
SETUP = 0  # the key of the set-up. Any other is the `session_uid` of what is worked on

Work = Iterator[Event | None]


@dataclass
class Activity:
    work: Work
    stop: Callable[[], Work] | None = None  # what else cancelling takes
    quiet: bool = False  # it may be replaced by the next, unasked
    title: str = "Starting"
    share: float = 0.0
    seconds_left: float | None = None
    notices: list[str] = field(default_factory=list)

    def note(self, event: Event) -> None:
        match event:
            case Stage(title=title):
                self.title, self.share = title, 0.0
            case Progress(done, total, seconds_left):
                self.share, self.seconds_left = done / max(total, 1), seconds_left
            case Device(engine, description, reason):
                found = preferences.current()
                found.found_engine, found.found_device, found.found_reason = engine, description, reason
            case Notice(text):
                self.notices.append(text)


running: dict[int, Activity] = {}
errors: dict[int, str] = {}  # why the last one failed


def busy(key: int) -> bool:
    return key in running and not running[key].quiet


def start(key: int, activity: Activity) -> None:
    if busy(key):
        raise DualSplatError("That is being worked on already. Wait for it, or cancel it.")
    drop(key)
    errors.pop(key, None)
    running[key] = activity


def drop(key: int) -> Activity | None:
    """Stop following it, which leaves its job as it is."""
    activity = running.pop(key, None)
    if activity and hasattr(activity.work, "close"):
        activity.work.close()
    return activity


def cancel(key: int) -> None:
    if (activity := drop(key)) and activity.stop:
        running[key] = Activity(activity.stop(), title="Cancelling")


def advance() -> bool:
    """Returns whether there is anything new to draw."""
    changed = False
    for key, activity in list(running.items()):
        deadline = time.monotonic() + TICK_SECONDS / len(running)
        try:
            while (event := next(activity.work)) is not None:
                activity.note(event)
                changed = True
                if time.monotonic() > deadline:
                    break
            continue
        except StopIteration:
            pass
        except (DualSplatError, OSError) as error:
            errors[key] = str(error)
        except Exception as error:  # a timer that raises is never called again
            with process.log_path().open("a") as log:
                traceback.print_exc(file=log)
            errors[key] = f"The add-on failed ({error!r}). The log has the details."
        del running[key]
        changed = True
    return changed

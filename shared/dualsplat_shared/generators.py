"""Long work is a generator: it yields as it goes, and returns its outcome."""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import TypeVar

Item = TypeVar("Item")
T = TypeVar("T")


def finish(work: Generator[Item, None, T], on_item: Callable[[Item], object] = lambda _: None) -> T:
    """Run it to its end. If `on_item` raises, the work is stopped."""
    with closing(work):
        while True:
            try:
                item = next(work)
            except StopIteration as stop:
                outcome: T = stop.value
                return outcome
            on_item(item)

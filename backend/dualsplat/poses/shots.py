"""The photos that the solver works on, and how it tells of its progress."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum, auto
from os import cpu_count
from pathlib import Path
from typing import TypeVar

from dualsplat_shared.capture import Intrinsics
from dualsplat_shared.errors import DualSplatError

A = TypeVar("A")
B = TypeVar("B")
Report = Callable[[float], None]  # takes the share of the work that is done

MAX_SHOTS = 10_000
THREADS = min(8, cpu_count() or 1)  # each holds a whole photo


class Trust(Enum):
    """In a shot's intrinsics."""

    GUESS = auto()
    EXIF = auto()  # the focal length is about right
    EXACT = auto()


@dataclass(frozen=True)
class Shot:
    name: str  # below the solved capture's photo folder
    intrinsics: Intrinsics  # at the photo's size
    device: str  # shots with the same one share their intrinsics, and are listed in the order that they were taken
    trust: Trust
    panorama: str = ""  # for a view that was cut from a 360 photo: the name of that,
    face: int = 0  # and which of its views this is
    mask: Path | None = None

    @property
    def exposure(self) -> str:
        """The name of the photo or frame that the artist took."""
        return self.panorama or self.name


def check_limit(count: int, source: Path) -> None:
    if count > MAX_SHOTS:
        raise DualSplatError(f"{source} has {count:,} photos or 360 views, but the solver takes at most {MAX_SHOTS:,}.")


def part(report: Report, start: float, end: float) -> Report:
    return lambda share: report(start + (end - start) * min(share, 1))


def each(work: Callable[[A], B], items: Sequence[A], report: Report) -> list[B]:
    results = []
    with ThreadPoolExecutor(THREADS) as pool:
        for result in pool.map(work, items):
            results.append(result)
            report(len(results) / len(items))
    return results

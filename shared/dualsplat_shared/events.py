"""What a run tells whoever watches it. The terminal, the service and the run folder all follow this one stream."""

from dataclasses import dataclass

from dualsplat_shared.arrays import Bools
from dualsplat_shared.splats import Splats


@dataclass(frozen=True)
class Stage:
    """A stage begins. It lasts until the next one does."""

    name: str  # its key under `seconds` in run.json
    title: str


@dataclass(frozen=True)
class Progress:
    done: int  # of the present stage's `total` steps or photos
    total: int
    seconds_left: float | None = None  # in the whole run
    loss: float | None = None  # while training: the mean since the last such event


@dataclass(frozen=True)
class Device:
    """The engine is chosen."""

    engine: str
    description: str
    reason: str  # why this one


@dataclass(frozen=True, eq=False)
class Mask:
    """A photo's newest mask, in the undistorted view, at whatever size it was made."""

    photo: str
    transient: Bools  # [H, W]


@dataclass(frozen=True, eq=False)
class Outline:
    """A thing that was clicked on, as one photo's undistorted view shows it."""

    photo: str
    region: Bools  # [H, W]


@dataclass(frozen=True, eq=False)
class Preview:
    """Some of the splats in training, without their SH bands."""

    splats: Splats


@dataclass(frozen=True)
class Notice:
    """A warning. The run goes on, and run.json keeps the text."""

    text: str


@dataclass(frozen=True)
class Result:
    """The last event: the run folder is complete."""

    folder: str
    splats: int
    masked: float  # the share of all pixels
    seconds: float


Event = Stage | Progress | Device | Mask | Outline | Preview | Notice | Result

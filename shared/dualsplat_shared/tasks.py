"""What a backend can be asked to do with a run."""

from dataclasses import dataclass

from dualsplat_shared.settings import Settings


@dataclass(frozen=True)
class Solve:
    """Find the cameras of a video or of bare photos."""

    settings: Settings


@dataclass(frozen=True)
class Clean:
    settings: Settings


@dataclass(frozen=True)
class Update:
    """Retrain the finished splat under the artist's edits."""

    settings: Settings


@dataclass(frozen=True)
class Prepare:
    """Load what a click on this photo needs."""

    settings: Settings
    photo: str


@dataclass(frozen=True)
class Click:
    """Outline the thing at a point of a photo's undistorted view, there and in the other photos."""

    settings: Settings
    photo: str
    x: float  # as shares of the width and height, from the top left
    y: float


@dataclass(frozen=True)
class Refit:
    """Make Blender's look for the folder's splat.ply, which may come from anywhere."""

    settings: Settings


Task = Solve | Clean | Update | Prepare | Click | Refit

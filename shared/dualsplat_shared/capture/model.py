"""What every reader of pose files returns, and the checks that they share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass, field
from pathlib import Path

import numpy as np

from dualsplat_shared.arrays import Bytes, Floats
from dualsplat_shared.capture.camera import Camera, Intrinsics
from dualsplat_shared.capture.lens import Lens
from dualsplat_shared.capture.limits import MAX_COORDINATE, MAX_PIXELS, MAX_SIDE
from dualsplat_shared.errors import DualSplatError

ROTATION_SLACK = 0.02  # lets through a matrix that was written with two decimals


@dataclass(frozen=True, eq=False)
class Model:
    cameras: list[Camera]  # named as the file names them, with forward slashes
    points: Floats = field(default_factory=lambda: np.zeros((0, 3)))
    colours: Bytes = field(default_factory=lambda: np.zeros((0, 3), np.uint8))
    unaligned: int = 0  # photos that the file lists with no pose
    warnings: tuple[str, ...] = ()


class FormatError(ValueError):
    """What is wrong inside a file. `reading` adds which file."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a bad file raises into a message that names it."""
    try:
        with np.errstate(all="ignore"):  # impossible numbers get a message of their own
            yield
    except OSError as error:
        raise DualSplatError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise DualSplatError(f"{path} holds text that is not UTF-8. Save or export it again as UTF-8.") from None
    except KeyError as error:
        raise DualSplatError(f"{path} lacks the entry {error}. Export it again.") from None
    except FormatError as error:
        raise DualSplatError(f"{path} cannot be used: {error}.") from None
    except (ValueError, ArithmeticError, SyntaxError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise DualSplatError(f"{path} is damaged or cut short ({error}). Export it again.") from None


def check_count(count: int, limit: int, things: str) -> int:
    if count > limit:
        raise FormatError(f"it claims {count:,} {things}, but the limit is {limit:,}")
    return count


def unknown_lens(name: str, advice: str = "Export undistorted photos with their cameras") -> FormatError:
    return FormatError(f"its lens model {name} cannot be undone. {advice}")


def checked_intrinsics(
    width: float, height: float, fx: float, fy: float, cx: float, cy: float, lens: Lens
) -> Intrinsics:
    if not (1 <= width <= MAX_SIDE and 1 <= height <= MAX_SIDE):
        raise FormatError(f"a camera is {width:.0f}x{height:.0f} pixels, but a side must be from 1 to {MAX_SIDE}")
    check_count(round(width * height), MAX_PIXELS, "pixels in one photo")
    values = [fx, fy, cx, cy, *astuple(lens)]
    if not (all(abs(value) < MAX_COORDINATE for value in values) and fx > 0 and fy > 0):
        raise FormatError(f"a camera has impossible parameters: focal lengths {fx}, {fy}, centre {cx}, {cy}, {lens}")
    return Intrinsics(round(width), round(height), fx, fy, cx, cy, lens)


def make_camera(name: str, intrinsics: Intrinsics, axes: Floats, centre: Floats) -> Camera:
    """`axes` [3, 3] holds the camera's axes in the world as columns. They may share a scale."""
    if not ((np.abs(axes) < MAX_COORDINATE).all() and (np.abs(centre) < MAX_COORDINATE).all()):
        raise FormatError(f"the pose of {name} is impossible")
    left, scales, right = np.linalg.svd(axes)
    if np.linalg.det(axes) <= 0 or scales[2] < (1 - ROTATION_SLACK) * scales[0]:
        raise FormatError(f"the pose of {name} is mirrored, stretched or empty")
    pose = np.eye(4)
    pose[:3, :3] = (left @ right).T
    pose[:3, 3] = -pose[:3, :3] @ centre
    return Camera(name.replace("\\", "/"), intrinsics, pose)

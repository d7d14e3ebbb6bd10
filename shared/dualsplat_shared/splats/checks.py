"""What every reader and writer checks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.splats.harmonics import MAX_DEGREE, band_count
from dualsplat_shared.splats.splats import MAX_LOG_SCALE, MAX_LOGIT, Splats


@contextmanager
def reading(path: Path, kind: str, *faults: type[Exception]) -> Iterator[None]:
    """Turns a ValueError, and the other `faults` that a bad file of this `kind` raises, into a message."""
    faults += OSError, ValueError
    try:
        yield
    except faults as error:
        if isinstance(error, OSError) and error.strerror:
            raise DualSplatError(f"{error.filename or path} cannot be read: {error.strerror}.") from None
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise DualSplatError(f"{path} is cut short or damaged, or is not {kind}: {cause}.") from None


def checked_degree(degree: int, path: Path) -> int:
    if degree not in range(MAX_DEGREE + 1):
        raise DualSplatError(f"{path} has SH degree {degree}. Export it again with degree {MAX_DEGREE} or less.")
    return degree


def rest_degree(names: tuple[str, ...], path: Path) -> int:
    """The SH degree that the f_rest properties among a PLY's `names` make."""
    rest = sum(name.startswith("f_rest_") for name in names)
    for degree in range(MAX_DEGREE + 1):
        if rest == 3 * band_count(degree):
            return degree
    raise DualSplatError(f"{path} has {rest} f_rest properties, which fits no SH degree from 0 to {MAX_DEGREE}.")


def bounded(splats: Splats) -> Splats:
    """With finite numbers for the infinities that mean something: full opacity, no opacity, and a flat axis."""
    logits, scales = splats.logit_opacities, splats.log_scales
    if not (np.isinf(logits).any() or np.isinf(scales).any()):
        return splats
    return replace(
        splats,
        logit_opacities=np.where(np.isinf(logits), np.clip(logits, -MAX_LOGIT, MAX_LOGIT), logits),
        log_scales=np.where(scales == -np.inf, np.float32(-MAX_LOG_SCALE), scales),
    )


def usable(splats: Splats, complaint: str) -> Splats:
    """In float32, less the splats with a NaN or an infinity, because one is enough to break a viewer."""
    with np.errstate(over="ignore"):
        splats = Splats(*(values.astype(np.float32, copy=False) for values in vars(splats).values()))
    finite = splats.finite()
    if not finite.any():
        raise DualSplatError(complaint)
    return splats if finite.all() else splats[finite]


def writable(splats: Splats, path: Path) -> Splats:
    return usable(splats, f"{path} was not written, because there is no usable splat to put in it.")

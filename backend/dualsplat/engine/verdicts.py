"""Remembering how each engine's trial went, until the hardware, its driver or the software changes."""

import json
import os
import platform
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

import torch

from dualsplat.engine.trial import Candidate, Verdict
from dualsplat_shared import __version__
from dualsplat_shared.files import write_text


def recall(candidate: Candidate) -> Verdict | None:
    return _read().get(_circumstances(candidate))


def remember(candidate: Candidate, verdict: Verdict) -> None:
    known = _read() | {_circumstances(candidate): verdict}
    with suppress(OSError):  # with nowhere to write, the next run holds its own trials
        write_text(_path(), json.dumps({key: asdict(value) for key, value in known.items()}, indent=1))


def _path() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache"
    return Path(caches, "dualsplat", "engines.json")


def _read() -> dict[str, Verdict]:
    try:
        return {key: Verdict(**value) for key, value in json.loads(_path().read_text()).items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}


def _circumstances(candidate: Candidate) -> str:
    library = {"cpu": "numba", "gsplat": "gsplat", "portable": "quadrants"}[candidate.engine]
    device = f"driver {candidate.gpu.driver}" if candidate.gpu else f"{torch.get_num_threads()} cores"
    software = f"DualSplat {__version__}, torch {torch.__version__}, {library} {metadata.version(library)}"
    return f"{candidate}, {device}, {platform.machine()}, {software}"

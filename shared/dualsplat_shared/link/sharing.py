"""Which files cross the link, and under what names. Both sides check every name that the other sends."""

import hashlib
import re
from collections.abc import Generator, Iterator
from pathlib import Path, PureWindowsPath

from dualsplat_shared.capture.names import PHOTO_SUFFIXES
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.files import stamp
from dualsplat_shared.generators import Item
from dualsplat_shared.link.messages import CHUNK_BYTES, File

RESULTS = (
    "splat.ply",
    "blender.ply",
    "base.ply",
    "report.html",
    "masks",
    "found",
    "edits",
    "renders",
    "cameras",
    "poses",
    "run.json",
)
RESULT_NAME = re.compile(
    r"[^/]+|(masks|found|edits|poses/masks)/.+\.png|renders/.+\.jpg|poses/solved-from\.json"
    r"|(cameras|poses/sparse/0)/(cameras|images|points3D|origin)\.(txt|bin|json)"
    rf"|poses/images/.+({'|'.join(map(re.escape, PHOTO_SUFFIXES))})",
    re.IGNORECASE,
)
MAX_NAME = 1000  # characters
DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)  # not files, on Windows

_digests: dict[Path, tuple[object, str]] = {}


def inside(folder: Path, name: str) -> Path:
    parts = name.split("/")
    odd = any(not part.strip(". ") or DEVICES.fullmatch(part) for part in parts)
    if odd or re.search(r"[\\:\0]", name) or PureWindowsPath(name).anchor or len(name) > MAX_NAME:
        raise DualSplatError(f"The name {name[:100]!r} does not stay inside its folder.")
    return folder.joinpath(*parts)


def result(run: Path, name: str) -> Path:
    if name.split("/")[0] not in RESULTS:
        raise DualSplatError(f"{name[:100]!r} is not one of a run's results.")
    return inside(run, name)


def results(run: Path, entries: tuple[str, ...] = RESULTS) -> Iterator[tuple[str, Path]]:
    """Yield the names and paths of the files in `entries`, without logs or other files that were put among them."""
    for entry in entries:
        yield from (item for item in files_in(run / entry, entry) if RESULT_NAME.fullmatch(item[0]))


def files_in(path: Path, name: str) -> Iterator[tuple[str, Path]]:
    if path.is_file():
        yield name, path
    for entry in sorted(path.iterdir()) if path.is_dir() else ():
        if not entry.name.startswith(".") and entry.suffix != ".partial":
            yield from files_in(entry, f"{name}/{entry.name}")


def describe(name: str, path: Path, pause: Item) -> Generator[Item, None, File]:
    """Hash a file a chunk at a time, unless it is unchanged since the last time. Yields `pause` after each."""
    now = (*stamp(path), path.stat().st_ctime_ns)
    if path not in _digests or _digests[path][0] != now:
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                digest.update(chunk)
                yield pause
        _digests[path] = now, digest.hexdigest()
    return File(name, _digests[path][1], now[0])


def chunk_of(path: Path, offset: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(CHUNK_BYTES)

"""Listing photos, and matching them with the names that a pose file gives."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from dualsplat_shared.capture.limits import MAX_PHOTOS
from dualsplat_shared.errors import DualSplatError

# Of two files that differ only in their extension, the one that comes first here is taken.
PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp", ".heic", ".heif")
MASK_SUFFIXES = tuple(f"{suffix}{layer}.png" for suffix in PHOTO_SUFFIXES for layer in ("", ".mask"))
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".mxf", ".mpg", ".3gp")
# Camera raw, image and video formats that are not read. They are listed only to be named in a warning.
UNSUPPORTED_SUFFIXES = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".dng", ".gpr", ".iiq", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2"),
    *(".srw", ".x3f", ".avif", ".dpx", ".exr", ".gif", ".hdr", ".hif", ".insp", ".jfif", ".jp2", ".jpe", ".jxl"),
    *(".mpo", ".pgm", ".ppm", ".psd", ".tga", ".360", ".3g2", ".braw", ".crm", ".dv", ".flv", ".insv", ".m2t"),
    *(".mpeg", ".ogv", ".osv", ".r3d", ".ts", ".vob", ".wmv"),
)
BY_PRODUCTS = re.compile(r"(masks?|depths?|normals?|images(?=_))(_\d+)?|thumbnails|__macosx|meshroomcache", re.I)
SOLVED_STAMP = "solved-from.json"  # in a folder of cameras that DualSplat solved
OUR_FOLDERS = {"run.json", SOLVED_STAMP}  # a folder with one of these is DualSplat's output
DEPTH = 6  # of subfolders


def list_files(folder: Path, suffixes: tuple[str, ...] = PHOTO_SUFFIXES, depth: int = DEPTH) -> list[str]:
    """Paths below `folder`, without hidden files and without subfolders of masks, small copies or runs."""
    found: list[str] = []
    for name in _walk(folder, "", depth):
        if name.lower().endswith(suffixes):
            found.append(name)
        if len(found) > MAX_PHOTOS:
            raise DualSplatError(f"{folder} holds more than {MAX_PHOTOS:,} photos. Pick the folder of one capture.")
    return sorted(found)


def _walk(folder: Path, prefix: str, depth: int) -> Iterator[str]:
    try:
        entries = [entry for entry in os.scandir(folder) if not entry.name.startswith(".")]
    except (OSError, ValueError):  # a pose file can name any folder, and a search can pass a locked one
        return
    if prefix and any(entry.name in OUR_FOLDERS for entry in entries):
        return
    for entry in entries:
        if entry.is_file():
            yield prefix + entry.name
        elif depth and entry.is_dir() and not BY_PRODUCTS.fullmatch(entry.name):
            yield from _walk(Path(entry), f"{prefix}{entry.name}/", depth - 1)


def is_mask(name: str) -> bool:
    """COLMAP keeps the mask of x.jpg as x.jpg.png, and RealityScan as x.jpg.mask.png, sometimes beside it."""
    return name.lower().endswith(MASK_SUFFIXES)


def fold(name: str) -> str:
    """Without the differences that file systems disagree on: letter case, and how accents and kana are composed."""
    return unicodedata.normalize("NFC", name).casefold()


def bare(name: str) -> str:
    """Folded, and without any photo extensions."""
    name = fold(name)
    while name.endswith(PHOTO_SUFFIXES):
        name = name[: name.rindex(".")]
    return name


def match(names: Iterable[str], files: Collection[str]) -> dict[str, list[str]]:
    """The file for each name that has one; or several files in different folders, if the name could be any of them.

    Case and extension may differ, and either path may have more folders in front than the other.
    """
    present = set(files)
    found = {name: [name] for name in names if name in present}
    by_stem: dict[str, list[str]] = {}
    for file in sorted(present - found.keys(), key=lambda file: (PHOTO_SUFFIXES.index(_suffix(file)), file)):
        if not is_mask(file):
            by_stem.setdefault(bare(file).rpartition("/")[2], []).append(file)
    for name in names:
        if name not in found and (fits := _best_fits(name, by_stem.get(bare(name).rpartition("/")[2], []))):
            found[name] = fits
    return found


def _suffix(name: str) -> str:
    return "." + name.rpartition(".")[2].lower()


def _best_fits(name: str, files: list[str]) -> list[str]:
    wanted, by_path = f"/{bare(name)}", dict[str, str]()
    for file in sorted(files, key=lambda file: _suffix(file) != _suffix(name)):
        by_path.setdefault(f"/{bare(file)}", file)
    if shorter := [path for path in by_path if wanted.endswith(path)]:
        return [by_path[max(shorter, key=len)]]
    return [file for path, file in by_path.items() if path.endswith(wanted)]


def describe_skipped(names: Collection[str], reason: str) -> list[str]:
    """Return a warning that names the skipped files `names`, or no warning if there are none."""
    return [f"Skipped {len(names)} {'file' if len(names) == 1 else 'files'} {reason}: {some(names)}."] if names else []


def describe_unsupported(directory: Path) -> list[str]:
    """Return a warning for each unsupported media format below `directory`."""
    names = list_files(directory, UNSUPPORTED_SUFFIXES)
    return [
        warning
        for suffix in sorted(set(map(_suffix, names)))
        for warning in describe_skipped(
            [name for name in names if _suffix(name) == suffix], f"of the unsupported type {suffix}"
        )
    ]


def some(names: Collection[str], most: int = 5) -> str:
    """The first few names, for a message."""
    return ", ".join(sorted(names)[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")

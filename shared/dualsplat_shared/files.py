"""Atomic file writes, and change detection by file signature or content hash."""

import errno
import hashlib
import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from dualsplat_shared import __version__

REPLACE_RETRY_DELAYS = (0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 1.0, 2.0)  # seconds


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` only once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        with temporary_path.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave an empty file under the final name
        move_path(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def move_path(source: Path, target: Path) -> None:
    """Rename `source` over `target`. Windows denies that while a viewer or scanner has either open, so retry."""
    target.parent.mkdir(parents=True, exist_ok=True)
    for delay in REPLACE_RETRY_DELAYS:
        try:
            source.replace(target)
            return
        except PermissionError:
            time.sleep(delay)
    reason = "The file is read-only or open in another program. Close it, and try again"
    raise PermissionError(errno.EACCES, reason, str(target))


def copy_file(source: Path, target: Path) -> None:
    """Copy atomically."""
    with source.open("rb") as source_file, replacing(target) as target_file:
        shutil.copyfileobj(source_file, target_file)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def stamp(path: Path) -> tuple[int, int]:
    """What changes when a file does: its size and its time."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def hash_file(path: Path) -> str:
    """Return the SHA-256 of the file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(*inputs: object) -> str:
    """A short name for whatever this version makes from these inputs, which their `repr` must describe in full."""
    return hashlib.sha256(repr((__version__, inputs)).encode()).hexdigest()[:16]


def write_secret(path: Path, text: str) -> None:
    """Readable by this user alone, from its first byte."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".", delete=False) as file:
        file.write(text)
    move_path(Path(file.name), path)

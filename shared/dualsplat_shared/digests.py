"""Content hashes of input files, cached by file signature so that an unchanged file is read once."""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from dualsplat_shared.files import hash_file, write_text
from dualsplat_shared.threads import on_threads


class DigestCache:
    """A signature holds no directory, so it survives moving the project. A copied file is hashed again."""

    def __init__(self, path: Path | None = None) -> None:
        """`path` is where `save` stores the cache. A missing or damaged file gives an empty cache."""
        self._path = path
        self._digests: dict[str, str] = {}  # by signature
        self._is_modified = False
        if path:
            with suppress(OSError, ValueError, AttributeError):
                self._digests = {key: str(value) for key, value in json.loads(path.read_bytes()).items()}

    def get_digest(self, path: Path) -> str:
        status = path.stat()
        # st_ctime_ns detects a rewrite that restores the size and the modification time.
        signature = f"{path.name}/{status.st_ino}/{status.st_size}/{status.st_mtime_ns}/{status.st_ctime_ns}"
        if signature not in self._digests:
            self._digests[signature] = hash_file(path)
            self._is_modified = True
        return self._digests[signature]

    def get_digests(self, paths: Mapping[str, Path]) -> dict[str, str]:
        """Hash `paths` on several threads, and return the digests under the same keys."""
        return dict(zip(paths, on_threads(partial(self.get_digest, path) for path in paths.values()), strict=True))

    def save(self) -> None:
        if self._path and self._is_modified:
            self._is_modified = False
            write_text(self._path, json.dumps(self._digests))

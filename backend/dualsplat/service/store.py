"""One artist's files on a server. Photos are kept once, by content hash, however many workspaces use them."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.generators import finish
from dualsplat_shared.link import sharing
from dualsplat_shared.link.messages import CHUNK_BYTES, Chunk, File, Get, Listing, Offer, Put, Wanted
from dualsplat_shared.run import RunFolder

MAX_FILES = 200_000
RESERVE_BYTES = 1 << 30  # of the disk, that uploads leave free


@dataclass(frozen=True)
class Store:
    folder: Path

    def workspace(self, name: str) -> Path:
        return self.folder / "workspaces" / _hexadecimal(name, 32)

    def offer(self, offer: Offer) -> Wanted:
        root = self.workspace(offer.workspace)
        if len(offer.files) > MAX_FILES:
            raise DualSplatError(f"A capture may have {MAX_FILES} files at most.")
        places = {_place(root, file.name): file for file in offer.files}
        outdated = {path: file for path, file in places.items() if not self._holds(path, file)}
        offsets = {file.digest: self._received(file) for file in outdated.values()}
        if missing := {digest: offset for digest, offset in offsets.items() if offset is not None}:
            return Wanted(missing)
        # A solve or a model that the client lacks is kept, so that an interrupted job resumes.
        offered_parts = {"/".join(file.name.split("/")[:2]) for file in offer.files} & {"run/poses", "run/cameras"}
        for part in ("capture", "masks", "run/edits", "run/masks", *offered_parts):
            for _, path in sharing.files_in(root / part, part):
                if path not in places:
                    path.unlink()
        RunFolder(root / "run").identity()
        for path, file in outdated.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            os.link(self._blob(file.digest), path)  # safe to share: files are replaced, and never rewritten
        return Wanted({})

    def put(self, put: Put) -> None:
        partial = self._blob(put.digest).with_suffix(".partial")
        partial.parent.mkdir(parents=True, exist_ok=True)
        if put.data.nbytes > CHUNK_BYTES or shutil.disk_usage(partial.parent).free < RESERVE_BYTES:
            raise DualSplatError("The chunk is too large, or the server's disk is full.")
        with partial.open("ab") as file:
            if put.offset == file.tell():  # otherwise it was sent twice
                file.write(put.data.tobytes())

    def listing(self, workspace: str) -> Listing:
        return Listing([_described(name, path) for name, path in sharing.results(self.workspace(workspace) / "run")])

    def get(self, get: Get) -> Chunk:
        path = sharing.result(self.workspace(get.workspace) / "run", get.name)
        return Chunk(np.frombuffer(sharing.chunk_of(path, get.offset), np.uint8))

    def _holds(self, path: Path, file: File) -> bool:
        blob = self._blob(file.digest)
        return path.is_file() and ((blob.is_file() and path.samefile(blob)) or _described(file.name, path) == file)

    def _received(self, file: File) -> int | None:
        """How much of a file is here, or None if it is whole and right."""
        blob = self._blob(file.digest)
        if blob.is_file():
            return None
        partial = blob.with_suffix(".partial")
        partial.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
        if (size := partial.stat().st_size) < file.size:
            return size
        if _described(file.name, partial) != file:
            partial.unlink()
            return 0
        partial.replace(blob)
        return None

    def _blob(self, digest: str) -> Path:
        return self.folder / "blobs" / _hexadecimal(digest, 64)


def _place(root: Path, name: str) -> Path:
    part, _, rest = name.partition("/")
    if part not in ("capture", "masks", "run"):
        raise DualSplatError(f"{name[:100]!r} is not in capture, masks or run.")
    return (sharing.result if part == "run" else sharing.inside)(root / part, rest)


def _hexadecimal(text: str, length: int) -> str:
    if not re.fullmatch(f"[0-9a-f]{{{length}}}", text):
        raise DualSplatError(f"{text[:100]!r} is not {length} hexadecimal digits.")
    return text


def _described(name: str, path: Path) -> File:
    return finish(sharing.describe(name, path, None))

"""Keeping results: recent ones in memory, up to a number of bytes, and all of them on disk."""

import ctypes
import io
import zlib
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dualsplat_shared.errors import DualSplatError

CHECKSUM_BYTES = 4
TRIM_BYTES = 1 << 29  # dropped from the cache between two calls of `_trim`
# glibc keeps freed blocks for the thread that made them, so a cache that turns over would take thrice its limit.
_trim: Callable[[int], object] = getattr(ctypes.pythonapi, "malloc_trim", int)


class TensorCache:
    def __init__(self, limit: int) -> None:
        self._limit, self._room, self._dropped = limit, limit, 0
        self._held: OrderedDict[Hashable, Tensor] = OrderedDict()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._held

    def get(self, key: Hashable, make: Callable[[], Tensor]) -> Tensor:
        if key in self._held:
            self._held.move_to_end(key)
            return self._held[key]
        self._held[key] = made = make()
        self._room -= made.nbytes
        while self._room < 0:
            freed = self._held.popitem(last=False)[1].nbytes
            self._room, self._dropped = self._room + freed, self._dropped + freed
        if self._dropped > TRIM_BYTES:
            self._dropped = 0
            _trim(0)
        return made

    def halve(self) -> None:
        """Let go of everything, and hold half as much from now on."""
        self._held.clear()
        self._limit = self._room = self._limit // 2

    def forget(self, key: Hashable) -> None:
        if key in self._held:
            self._room += self._held.pop(key).nbytes


@dataclass(frozen=True)
class Shelf:
    """One tensor for each photo, kept in a folder so that a resumed run finds it, and in memory while it fits."""

    folder: Path
    names: Sequence[str]  # of each photo's file
    memory: TensorCache
    device: torch.device

    def __contains__(self, index: int) -> bool:
        """A file that is missing, truncated or corrupt counts as absent, so that it is recomputed."""
        try:
            self[index]
        except CacheMissError:
            return False
        return True

    @property
    def full(self) -> bool:
        return all(index in self for index in range(len(self.names)))

    def __getitem__(self, index: int) -> Tensor:
        return self.memory.get(self._path(index), lambda: self._load(index))

    def __setitem__(self, index: int, tensor: Tensor) -> None:
        """Write an .npy file followed by its CRC-32. The checksum makes fsync and an atomic rename unnecessary."""
        path = self._path(index)
        tensor = tensor.to(self.device).clone(memory_format=torch.contiguous_format)
        content = io.BytesIO()
        np.save(content, tensor.cpu().numpy(), allow_pickle=False)
        content.write(_compute_checksum(content.getvalue()))
        self.folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.getvalue())
        self.memory.forget(path)
        self.memory.get(path, lambda: tensor)

    def get(self, index: int, make: Callable[[], Tensor]) -> Tensor:
        if index not in self:
            self[index] = make()
        return self[index]

    def paths(self) -> list[Path]:
        return [self._path(index) for index in range(len(self.names))]

    def _path(self, index: int) -> Path:
        return self.folder / f"{self.names[index]}.npy"

    def _load(self, index: int) -> Tensor:
        path = self._path(index)
        content = path.read_bytes() if path.is_file() else b""
        if len(content) <= CHECKSUM_BYTES or _compute_checksum(content[:-CHECKSUM_BYTES]) != content[-CHECKSUM_BYTES:]:
            raise CacheMissError(f"The cache file {path} was deleted or damaged during the run. Run the command again.")
        return torch.from_numpy(np.load(io.BytesIO(content), allow_pickle=False)).to(self.device)


class CacheMissError(DualSplatError):
    """A `Shelf` has no valid file for an index."""


def _compute_checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(CHECKSUM_BYTES)

"""The GPU's arrays, and how tensors reach the kernels: as they are under CUDA, and otherwise as copies that stay."""

import math
import weakref
from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from typing import Any

import quadrants as qd
import torch
from torch import Tensor

from dualsplat.engine.portable.language import AnyArray, FloatArray, IntArray, kernel
from dualsplat.engine.portable.mirror import Mirror, version

MOST_IDLE_BYTES = 1 << 29
WORD_BYTES = 4


@kernel
def _copy(source: AnyArray, target: AnyArray) -> None:
    for place in qd.grouped(source):
        target[place] = source[place]


@kernel
def _gather(source: FloatArray, rows: IntArray, target: FloatArray) -> None:
    for row, column in target:
        target[row, column] = source[rows[row], column]


class Pool:
    """Arrays to use again. Making one waits for the GPU, and Quadrants frees one only after such a wait."""

    def __init__(self) -> None:
        self._spare: defaultdict[Hashable, list[Any]] = defaultdict(list)
        self._staged = 0  # bytes of uploads, which the driver also holds until then

    def get(self, shape: tuple[int, ...], kind: Any) -> Any:
        shape = tuple(max(size, 1) for size in shape)  # drivers refuse an empty array
        if spare := self._spare[shape, kind]:
            return spare.pop()
        for release in (partial(self.tidy, 0), self._release, torch.cuda.empty_cache):
            release()
            with suppress(RuntimeError):  # which is all that Quadrants says of a full GPU
                return qd.ndarray(kind, shape)
        raise MemoryError

    def put(self, array: Any) -> None:
        self._spare[array.shape, array.dtype].append(array)

    def tidy(self, staged: int) -> None:
        self._staged += staged
        spare = sum(math.prod(array.shape) for arrays in list(self._spare.values()) for array in arrays)
        if self._staged + WORD_BYTES * spare > MOST_IDLE_BYTES:
            self._release()

    def _release(self) -> None:
        idle, self._spare, self._staged = self._spare, defaultdict(list), 0
        qd.sync()
        idle.clear()


class Buffer:
    """An array, which goes back to the pool when this is dropped."""

    def __init__(self, pool: Pool, shape: tuple[int, ...], kind: Any = qd.f32) -> None:
        self._pool, self.shape, self.array = pool, shape, pool.get(shape, kind)
        weakref.finalize(self, pool.put, self.array).atexit = False

    def read(self) -> Tensor:
        return torch.from_numpy(self.array.to_numpy()) if math.prod(self.shape) else torch.zeros(self.shape)

    def write(self, values: Tensor) -> None:
        if values.numel():
            self._pool.tidy(values.nbytes)
            _copy(values.contiguous().numpy(), self.array)

    def take(self, rows: Tensor) -> "Buffer":
        indices, taken = Buffer(self._pool, rows.shape, qd.i32), Buffer(self._pool, (len(rows), *self.shape[1:]))
        if len(rows):
            indices.write(rows.int())
            _gather(self.array, indices.array, taken.array)
        return taken


def _as_words(values: Tensor) -> Tensor:
    """Floats, or else bytes packed four to an integer, since not every driver reads single bytes."""
    if values.is_floating_point():
        return values.detach().float().contiguous()
    words = values.new_zeros(-(-values.numel() // WORD_BYTES), dtype=torch.int32)
    words.view(torch.uint8)[: values.numel()] = values.flatten()
    return words


class Memory:
    """For a GPU whose memory is torch's own: kernels work on the tensors themselves."""

    def __init__(self, device: torch.device) -> None:
        self.device, self._pool = device, Pool()
        self._scratch: dict[str, Buffer] = {}

    def scratch(self, name: str, shape: tuple[int, ...], kind: Any = qd.f32) -> Any:
        """An array for kernels alone, which lasts until its name is asked for again."""
        if name not in self._scratch or self._scratch[name].shape != shape:
            self._scratch.pop(name, None)
            self._scratch[name] = Buffer(self._pool, shape, kind)
        return self._scratch[name].array

    def empty(self, *shape: int) -> Tensor:
        return torch.empty(shape, device=self.device)

    def adopt(self, values: Tensor) -> Tensor:
        """The tensor to keep in place of this one, for kernels to read and write."""
        return values.contiguous()

    def array(self, values: Tensor, written: bool = True) -> Any:
        """A kernel's argument, for a tensor from `empty` or `adopt`."""
        return values if values.numel() else self.scratch(f"nothing in {values.ndim}D", values.shape)

    def constant(self, values: Tensor) -> Any:
        """A kernel's argument, for a tensor that it only reads. It lasts as long as the tensor."""
        if values.is_floating_point():
            return values.float().contiguous()
        return values.flatten().view(torch.uint8)


class SeparateMemory(Memory):
    """For any other GPU. torch sees tensors on the host, and a step that torch does not look at copies nothing."""

    def __init__(self) -> None:
        super().__init__(torch.device("cpu"))
        # For each storage that is still alive, its views that are on the GPU, with the version that each had.
        self._uploads = weakref.WeakKeyDictionary[object, dict[Hashable, tuple[object, Buffer]]]()

    def empty(self, *shape: int) -> Tensor:
        return Mirror(Buffer(self._pool, shape), shape)

    def adopt(self, values: Tensor) -> Tensor:
        return values if isinstance(values, Mirror) else Mirror(Buffer(self._pool, values.shape), values.shape, values)

    def array(self, values: Tensor, written: bool = True) -> Any:
        assert isinstance(values, Mirror)
        return values.on_gpu(written)

    def constant(self, values: Tensor) -> Any:
        views = self._uploads.setdefault(values.untyped_storage(), {})
        view = values.storage_offset(), values.shape, values.stride(), values.dtype
        if view not in views or views[view][0] != version(values):
            words = _as_words(values)
            buffer = Buffer(self._pool, words.shape, qd.f32 if words.is_floating_point() else qd.i32)
            buffer.write(words)
            views[view] = version(values), buffer
        return views[view][1].array

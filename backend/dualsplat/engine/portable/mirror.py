"""A tensor that lives on a GPU which torch cannot reach, and comes to the host only when torch looks at it."""

from collections.abc import Callable
from typing import Any, Protocol, Self

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

_METADATA = {Tensor.__len__, Tensor.dim, Tensor.numel, Tensor.size} | {
    getattr(Tensor, name).__get__ for name in ("device", "dtype", "ndim", "shape")
}


class Remote(Protocol):
    """The floats on the GPU."""

    array: Any

    def read(self) -> Tensor: ...

    def write(self, values: Tensor) -> None: ...

    def take(self, rows: Tensor) -> "Remote": ...


def version(tensor: Tensor) -> object:
    """Changes whenever torch writes to the tensor or to a view of it. Inference mode keeps no such count."""
    return object() if tensor.is_inference() else tensor._version


class Mirror(Tensor):
    """Every torch function sees an ordinary copy on the host, which goes back before a kernel next needs it.

    A view of that copy is valid until a kernel writes to the tensor.
    """

    _remote: Remote
    _host: Tensor | None
    _sent: object  # the copy's version when the GPU got it, or None if it has been handed out since

    def __new__(cls, remote: Remote, shape: tuple[int, ...], host: Tensor | None = None) -> Self:
        mirror: Self = Tensor._make_wrapper_subclass(cls, shape, dtype=torch.float32, device=torch.device("cpu"))
        mirror._remote, mirror._host, mirror._sent = remote, host, None
        return mirror

    def on_host(self) -> Tensor:
        if self._host is None:
            self._host = self._remote.read()
        self._sent = None  # numpy can write to it without a trace
        return self._host

    def on_gpu(self, written: bool) -> Any:
        if self._host is not None and self._sent != version(self._host):
            self._remote.write(self._host)
            self._sent = version(self._host)
        if written:
            self._host = None
        return self._remote.array

    @classmethod
    def __torch_function__(cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _METADATA:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs or {})
        if func is Tensor.__getitem__ and _picks_remote_rows(*args):
            source, rows = args[0], torch.arange(len(args[0]))[args[1]]
            return cls(source._remote.take(rows), (len(rows), *source.shape[1:]))
        return cls.__torch_dispatch__(func, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """Also reached directly, by the few functions that do not ask `__torch_function__`."""
        args, kwargs = tree_map_only(Mirror, Mirror.on_host, (args, kwargs or {}))
        return func(*args, **kwargs)


def _picks_remote_rows(source: Tensor, index: object) -> bool:
    """A preview reads few rows, and density control seldom reads those of Adam's moments: the rest can stay."""
    is_remote_table = isinstance(source, Mirror) and source._host is None and source.ndim == 2
    return is_remote_table and type(index) is Tensor and index.ndim == 1

"""Dataclasses to a JSON header and raw buffers, and back. Decoding builds only what the declared types allow."""

import json
import math
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from dualsplat_shared import __version__
from dualsplat_shared.errors import DualSplatError

PROTOCOL = 1
ARRAY_TYPES = ("|b1", "|u1", "<f4")

_hints = cache(get_type_hints)


def encode(message: object) -> list[bytes]:
    buffers: list[bytes] = []

    def plain(value: Any) -> object:
        if isinstance(value, np.ndarray):
            buffers.append(value.tobytes())
            return {"buffer": len(buffers) - 1, "dtype": value.dtype.str, "shape": value.shape}
        return {"type": type(value).__name__} | {field.name: getattr(value, field.name) for field in fields(value)}

    header = json.dumps({"protocol": PROTOCOL, "version": __version__, "message": message}, default=plain)
    return [header.encode(), *buffers]


def decode(frames: Sequence[bytes], kind: Any) -> Any:
    """`kind` is a dataclass, or a union of them."""
    try:
        header = json.loads(frames[0])
        if header["protocol"] != PROTOCOL:
            raise DualSplatError(
                f"DualSplat {__version__} cannot talk to version {str(header.get('version'))[:20]}. "
                "Install the same version on both sides."
            )
        return _build(header["message"], kind, frames[1:])
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise DualSplatError(f"A message is malformed: {str(error)[:200]}") from None


def _build(value: Any, kind: Any, buffers: Sequence[bytes]) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType:
        if value is None and type(None) in parts:
            return None
        named = {part.__name__: part for part in parts}
        return _build(value, named[value["type"]] if is_dataclass(parts[0]) else parts[0], buffers)
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(**{name: _build(value[name], hint, buffers) for name, hint in _hints(kind).items()})
    if origin in (list, tuple) and type(value) is list:
        return origin(_build(item, parts[0], buffers) for item in value)
    if origin is dict:
        return {key: _build(item, parts[1], buffers) for key, item in value.items()}
    if getattr(origin, "__name__", "") in ("ndarray", "NDArray") and value["dtype"] in ARRAY_TYPES:
        return np.frombuffer(buffers[value["buffer"]], value["dtype"]).reshape(value["shape"])
    if kind is float and type(value) in (int, float) and not math.isinf(value):
        return float(value)
    if type(value) is kind:
        return value
    raise TypeError(f"expected {kind}")

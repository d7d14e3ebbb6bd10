"""Compiling kernels, and running one on all cores.

A kernel releases the GIL and takes jobs from a shared counter until none is left. A core that is busy with
another program just takes fewer, and idle workers sleep rather than spin against torch's own threads.
"""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, cast

import numpy as np
import torch
from numba import njit, types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic, lower_builtin, models, register_model

from dualsplat.engine.maths import INLINED, F

WAKE_SECONDS = 4e-5  # of a helping thread

_last_seconds: dict[object, float] = {}  # by kernel, summed over its threads


def kernel(function: F) -> F:
    """A function that Python calls. It is cached on disk until its own file changes."""
    return cast(F, njit(function, cache=True, nogil=True, error_model="numpy"))


def inline(function: F) -> F:
    """A part of a kernel."""
    return cast(F, njit(function, **INLINED))


class _ClaimsType(types.SimpleIteratorType):  # type: ignore[misc]
    pass


_claims = _ClaimsType("claims", types.int64)
_CLAIMS_FIELDS = [("counter", types.CPointer(types.int64)), ("count", types.int64)]
register_model(_ClaimsType)(lambda manager, kind: models.StructModel(manager, kind, _CLAIMS_FIELDS))


def _start_claiming(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    counter = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return cgutils.make_anonymous_struct(builder, [counter, arguments[1]])


def _next_claim(context: Any, builder: Any, signature: Any, arguments: Any, result: Any) -> None:
    counter, count = cgutils.unpack_tuple(builder, arguments[0], 2)
    job = builder.atomic_rmw("add", counter, count.type(1), "monotonic")
    result.set_valid(builder.icmp_signed("<", job, count))
    result.yield_(job)


lower_builtin("iternext", _ClaimsType)(iternext_impl(RefType.UNTRACKED)(_next_claim))
# `for job in claim(jobs, count)` shares range(count) among the workers.
claim: Any = intrinsic(lambda _, jobs, count: (_claims(jobs, types.int64), _start_claiming))
lowest_bit: Any = trailing_zeros


@cache
def _pool(workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, "dualsplat")


def on_all_cores(work: Callable[..., None], *arguments: object) -> None:
    """Run `work(jobs, *arguments)` on up to as many threads as torch uses, this one included.

    Waking n threads takes n w, and they need T / n, so the best n is √(T / w). T is taken from the last call.
    """
    jobs, cores = np.zeros(1, np.int64), torch.get_num_threads()

    def timed() -> float:
        start = time.perf_counter()
        work(jobs, *arguments)
        return time.perf_counter() - start

    threads = min(cores, int(math.sqrt(_last_seconds.get(work, 1.0) / WAKE_SECONDS)))
    helpers = [_pool(cores - 1).submit(timed) for _ in range(threads - 1)]
    _last_seconds[work] = timed() + sum(helper.result() for helper in helpers if not helper.cancel())

"""The maths that the CPU engine and the portable engine share, written once as plain Python with no branches.

A `Number` is 16 SIMD lanes under Numba, and one GPU thread's value under Quadrants. It takes the arithmetic
operators and comparisons, and has these methods of a tensor: clamp, clamp_min, exp, log2, sqrt and where.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])
Number: TypeAlias = Any
Numbers: TypeAlias = Any  # a record: anything that gives a `Number` for a constant index

# Inlined code cannot allocate, and in return its arrays cost no reference counting.
INLINED = {
    "forceinline": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}


def formula(function: F) -> F:
    """The same Python function, which Numba may now inline."""
    return cast(F, register_jitable(**INLINED)(function))

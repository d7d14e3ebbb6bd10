"""Typed aliases of the Quadrants API, and block-level primitives.

Kernels use only what every driver supports: 32-bit arithmetic, shared memory, barriers and atomic addition. Subgroups
are 8 to 64 threads wide, and not constant on some drivers, so neither they nor the library's sort are used.
Quadrants makes `+=` on an array atomic, so a plain update is written as an assignment. Its CUDA code lets any store
alias any load, so kernels issue their loads before their stores: otherwise each load waits for the one before it.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import quadrants as qd

from dualsplat.engine.maths import F
from dualsplat.engine.maths.records import CAMERA_COLUMNS

RATE_COUNT = 6  # the fields of `Rates`

if TYPE_CHECKING:
    FloatArray = Any
    IntArray = Any
    AnyArray = Any
    CameraRecord = Any
    RateRecord = Any
    Ref = Any
else:
    FloatArray = qd.types.ndarray(qd.f32)
    IntArray = qd.types.ndarray(qd.i32)
    AnyArray = qd.types.ndarray()
    # Vectors are passed by value with the launch, so they need no upload.
    CameraRecord = qd.types.vector(CAMERA_COLUMNS, qd.f32)
    RateRecord = qd.types.vector(RATE_COUNT, qd.f32)
    Ref = qd.template()  # an argument that is passed by reference, or a compile-time constant

kernel: Callable[[F], F] = qd.kernel
graph_kernel: Callable[[F], F] = qd.kernel(graph=True)  # CUDA replays all of its parallel loops in one launch
kernel_stage: Callable[[F], F] = qd.func(requires_top_level=True)  # inlined; its outer loops are parallel
inline: Callable[[F], F] = qd.func
Shared = qd.simt.block.SharedArray
barrier = qd.simt.block.sync

SCAN_WIDTH = 16
THREADS = SCAN_WIDTH * SCAN_WIDTH  # per block
SATURATED = 1 << 29  # integer sums are clamped to this, so that adding two cannot overflow
EXPONENT_BITS = 0x7F800000
MAX_EXPONENT = 0x7E000000  # of 2 ** 125
# The minimax polynomial of 2 ** (x / 4) on [-8, 0], from the constant term up.
EXP2_COEFFICIENTS = (1.0, 0.17326186, 0.014974558, 0.0008457919, 3.2235216e-05, 6.4905305e-07)


@inline
def is_finite(value: float) -> Any:
    """Test the exponent bits against a bound below infinity. Under fast math, compilers remove an exact test."""
    return (qd.bit_cast(value, qd.i32) & EXPONENT_BITS) < MAX_EXPONENT


@inline
def approximate_exp2(value: float) -> Any:
    """Return 2 ** `value` within a relative 3e-5, for `value` in [-8, 0].

    Quadrants has no exp2, and on CUDA its exp takes twice these instructions, three of them at a quarter rate.
    """
    root = 0.0
    for coefficient in qd.static(EXP2_COEFFICIENTS[::-1]):
        root = root * value + coefficient
    square = root * root
    return square * square


@inline
def read_row(array: Ref, row: int, column_count: Ref) -> Any:
    return qd.Vector([array[row, column] for column in qd.static(range(column_count))])


@inline
def scan_block(value: int, thread: int) -> Any:
    """Return the exclusive prefix sum of `value` over the block, and its total. All THREADS threads must call this."""
    values = Shared((THREADS,), qd.i32)
    row_totals = Shared((SCAN_WIDTH,), qd.i32)
    values[thread] = value
    barrier()
    prefix = 0
    row_total = 0
    for column in range(SCAN_WIDTH):
        if column == thread % SCAN_WIDTH:
            prefix = row_total
        row_total = min(row_total + values[thread // SCAN_WIDTH * SCAN_WIDTH + column], SATURATED)
    if thread % SCAN_WIDTH == 0:
        row_totals[thread // SCAN_WIDTH] = row_total
    barrier()
    total = 0
    for row in range(SCAN_WIDTH):
        if row == thread // SCAN_WIDTH:
            prefix += total
        total = min(total + row_totals[row], SATURATED)
    return prefix, total


@inline
def get_partition(length: int, partition: int, partition_count: int) -> Any:
    """Return a block's range of a list of `length` items: start, end, and the number of THREADS-item batches."""
    size = (length + partition_count * THREADS - 1) // (partition_count * THREADS) * THREADS
    start = min(partition * size, length)
    end = min(start + size, length)
    return start, end, (end - start + THREADS - 1) // THREADS

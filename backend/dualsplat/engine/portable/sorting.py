"""A stable radix sort of a list whose length is known only on the device. Each block sorts one partition."""

from dataclasses import dataclass
from typing import Any, Self

import quadrants as qd

from dualsplat.engine.portable.language import (
    THREADS,
    IntArray,
    Ref,
    Shared,
    barrier,
    get_partition,
    inline,
    kernel_stage,
    scan_block,
)
from dualsplat.engine.portable.memory import Memory

KEY, SPLAT = range(2)  # columns of an item
GIVEN, KEPT = range(2)  # the list's length before and after the sort
DROPPED = -1  # the key of an item that the sort removes

DIGIT_BITS = 8  # one thread of a block per digit value
MAX_PASSES = 4
NO_DIGIT = THREADS
WORD_BITS = 32
MAX_PARTITIONS = 1024
MIN_PARTITION_SIZE = 1024  # items
GROUP_SIZE = 32  # partitions. Their histograms are also summed per group, which shortens the prefix sum


def count_partitions(capacity: int) -> int:
    return min(MAX_PARTITIONS, capacity // MIN_PARTITION_SIZE + 1)


@dataclass(frozen=True)
class SortList:
    """A list to sort, with the sort's scratch arrays."""

    items: IntArray  # [capacity, 2]: input and output
    lengths: IntArray  # [2]
    spare: IntArray  # [capacity, 2]
    histograms: IntArray  # [partitions, digit values]
    group_histograms: IntArray  # [MAX_PASSES, groups, digit values]

    @classmethod
    def allocate(cls, memory: Memory, name: str, capacity: int) -> Self:
        partition_count = count_partitions(capacity)
        shapes = {
            "items": (capacity, 2),
            "lengths": (2,),
            "spare": (capacity, 2),
            "histograms": (partition_count, THREADS),
            "group_histograms": (MAX_PASSES, -(-partition_count // GROUP_SIZE), THREADS),
        }
        return cls(**{field: memory.scratch(f"{name} {field}", shape, qd.i32) for field, shape in shapes.items()})


@kernel_stage
def sort_items(data: SortList, key_bits: Ref) -> None:
    """Sort `data.items` in place by the low `key_bits` bits of their keys. `key_bits` is 16 or 32."""
    qd.loop_config(name="sort_clear")
    for index in qd.grouped(data.group_histograms):
        data.group_histograms[index] = 0
    for pair in qd.static(range(key_bits // (2 * DIGIT_BITS))):
        _sort_by_digit(data, data.items, data.spare, 2 * pair)
        _sort_by_digit(data, data.spare, data.items, 2 * pair + 1)


@inline
def _read_digit(items: Ref, index: int, end: int, pass_index: Ref) -> Any:
    digit = NO_DIGIT
    if index < end:
        key = items[index, KEY]
        digit = NO_DIGIT if key == DROPPED else (key >> (pass_index * DIGIT_BITS)) & (THREADS - 1)
    return digit


@inline
def _rank_in_batch(digit_masks: Ref, digit: int, thread: int) -> Any:
    """Count the threads before `thread` whose item has `digit`."""
    rank = qd.i32(
        qd.math.popcnt(digit_masks[thread // WORD_BITS, digit] & ((qd.u32(1) << qd.u32(thread % WORD_BITS)) - 1))
    )
    for word in range(thread // WORD_BITS):
        rank += qd.i32(qd.math.popcnt(digit_masks[word, digit]))
    return rank


@kernel_stage
def _sort_by_digit(data: SortList, source: Ref, target: Ref, pass_index: Ref) -> None:
    """Metal requires every thread to execute a shared-memory atomic, so threads without an item use NO_DIGIT."""
    qd.loop_config(block_dim=THREADS, name="sort_histogram")
    for index in range(data.histograms.shape[0] * THREADS):
        partition, thread = index // THREADS, index % THREADS
        length = data.lengths[KEPT if pass_index else GIVEN]
        start, end, batch_count = get_partition(length, partition, data.histograms.shape[0])
        histogram = Shared((NO_DIGIT + 1,), qd.i32)
        histogram[thread] = 0
        barrier()
        for batch in range(batch_count):
            qd.atomic_add(histogram[_read_digit(source, start + batch * THREADS + thread, end, pass_index)], 1)
        barrier()
        data.histograms[partition, thread] = histogram[thread]
        qd.atomic_add(data.group_histograms[pass_index, partition // GROUP_SIZE, thread], histogram[thread])

    qd.loop_config(block_dim=THREADS, name="sort_scatter")
    for index in range(data.histograms.shape[0] * THREADS):
        partition, thread = index // THREADS, index % THREADS
        length = data.lengths[KEPT if pass_index else GIVEN]
        start, end, batch_count = get_partition(length, partition, data.histograms.shape[0])
        earlier_count = 0  # of items with digit value `thread`, in earlier partitions
        digit_count = 0  # likewise, in all partitions
        for group in range(data.group_histograms.shape[1]):
            if group == partition // GROUP_SIZE:
                earlier_count = digit_count
            digit_count += data.group_histograms[pass_index, group, thread]
        for other in range(partition // GROUP_SIZE * GROUP_SIZE, partition):
            earlier_count += data.histograms[other, thread]
        digit_offset, kept_count = scan_block(digit_count, thread)
        if index == 0 and pass_index == 0:
            data.lengths[KEPT] = kept_count

        # Per digit value: the next output index, and a bit for each thread whose item has that digit.
        offsets = Shared((THREADS,), qd.i32)
        digit_masks = Shared((THREADS // WORD_BITS, NO_DIGIT + 1), qd.u32)
        offset = digit_offset + earlier_count
        for batch in range(batch_count):
            item = start + batch * THREADS + thread
            digit = _read_digit(source, item, end, pass_index)
            offsets[thread] = offset
            for word in qd.static(range(THREADS // WORD_BITS)):
                digit_masks[word, thread] = qd.u32(0)
            barrier()
            qd.atomic_add(digit_masks[thread // WORD_BITS, digit], qd.u32(1) << qd.u32(thread % WORD_BITS))
            barrier()
            if digit != NO_DIGIT:
                destination = offsets[digit] + _rank_in_batch(digit_masks, digit, thread)
                target[destination, KEY], target[destination, SPLAT] = source[item, KEY], source[item, SPLAT]
            for word in qd.static(range(THREADS // WORD_BITS)):
                offset += qd.i32(qd.math.popcnt(digit_masks[word, thread]))
            barrier()

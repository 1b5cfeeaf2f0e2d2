"""Lays buffers out in one block, so that those which are never needed together share bytes.

Their order in the block is found once, for the largest sizes of a class. For each shape they then
settle, each onto the highest of those beneath it.
"""

import bisect
from collections.abc import Sequence
from typing import Any

from fusile._compiler.stage import LogicalBuffer
from fusile._graph.dims import computed

ALIGNMENT = 64
_PAGE = 4096


def pack(steps: Sequence[Sequence[LogicalBuffer]]) -> Any:
    """Set the offset of each buffer, given those that each step uses. Returns the block's size."""
    last_use = {buffer: k for k, buffers in enumerate(steps) for buffer in buffers}
    starts: dict[LogicalBuffer, int] = {}
    beneath: dict[
        LogicalBuffer, list[LogicalBuffer]
    ] = {}  # those that lie next below it at some time
    live: list[LogicalBuffer] = []  # from the bottom up
    for k, buffers in enumerate(steps):
        for buffer in buffers:
            if buffer not in starts:
                at, starts[buffer] = _first_gap(live, starts, _padded(buffer.most_bytes))
                live.insert(at, buffer)
                beneath[buffer] = live[at - 1 : at] if at else []
                for above in live[at + 1 : at + 2]:
                    beneath[above].append(buffer)
        for buffer in dict.fromkeys(buffers):
            if last_use[buffer] == k:
                del live[bisect.bisect_left(live, starts[buffer], key=starts.__getitem__)]
    order = sorted(starts, key=starts.__getitem__)
    number = {buffer: k for k, buffer in enumerate(order)}
    supports = tuple([tuple([number[x] for x in beneath[buffer]]) for buffer in order])
    *found, top = computed(offsets, supports, *[buffer.nbytes for buffer in order])
    for buffer, offset in zip(order, found):
        buffer.offset = offset if beneath[buffer] else 0
    return top


def _first_gap(
    live: list[LogicalBuffer], starts: dict[LogicalBuffer, int], size: int
) -> tuple[int, int]:
    """Its place among the live buffers, and where it starts."""
    end = 0
    for at, buffer in enumerate(live):
        if (start := starts[buffer]) - end >= size:
            return at, end
        end = start + _padded(buffer.most_bytes)
    return len(live), end


def _padded(size: int) -> int:
    size += -size % ALIGNMENT
    return size if size % _PAGE else size + 5 * ALIGNMENT  # or arrays would share cache sets


def offsets(supports: Sequence[Sequence[int]], *sizes: int) -> list[int]:
    """Where each buffer starts, and then where the block ends."""
    starts, ends = [], list[int]()
    for beneath, size in zip(supports, sizes):
        starts.append(start := max([ends[k] for k in beneath], default=0))
        ends.append(start + _padded(size))
    return [*starts, max(ends, default=0)]

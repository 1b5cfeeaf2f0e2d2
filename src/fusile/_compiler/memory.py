"""Lays slabs out in one block, so that those which are never needed together share bytes.

Their order in the block is found once, for the largest sizes of a class. For each shape they then
settle, each onto the highest of those beneath it.
"""

import bisect
from collections.abc import Sequence
from typing import Any

from fusile._compiler.stage import Slab
from fusile._graph.dims import computed

ALIGNMENT = 64
_PAGE = 4096


def pack(steps: Sequence[Sequence[Slab]]) -> Any:
    """Set the offset of each slab, given those that each step uses. Returns the block's size."""
    last_use = {slab: k for k, slabs in enumerate(steps) for slab in slabs}
    starts: dict[Slab, int] = {}
    beneath: dict[Slab, list[Slab]] = {}  # those that lie next below it at some time
    live: list[Slab] = []  # from the bottom up
    for k, slabs in enumerate(steps):
        for slab in slabs:
            if slab not in starts:
                at, starts[slab] = _first_gap(live, starts, _padded(slab.most_bytes))
                live.insert(at, slab)
                beneath[slab] = live[at - 1 : at] if at else []
                for above in live[at + 1 : at + 2]:
                    beneath[above].append(slab)
        for slab in dict.fromkeys(slabs):
            if last_use[slab] == k:
                del live[bisect.bisect_left(live, starts[slab], key=starts.__getitem__)]
    order = sorted(starts, key=starts.__getitem__)
    number = {slab: k for k, slab in enumerate(order)}
    supports = tuple([tuple([number[x] for x in beneath[slab]]) for slab in order])
    *found, top = computed(offsets, supports, *[slab.nbytes for slab in order])
    for slab, offset in zip(order, found):
        slab.offset = offset if beneath[slab] else 0
    return top


def _first_gap(live: list[Slab], starts: dict[Slab, int], size: int) -> tuple[int, int]:
    """Its place among the live slabs, and where it starts."""
    end = 0
    for at, slab in enumerate(live):
        if (start := starts[slab]) - end >= size:
            return at, end
        end = start + _padded(slab.most_bytes)
    return len(live), end


def _padded(size: int) -> int:
    size += -size % ALIGNMENT
    return size if size % _PAGE else size + 5 * ALIGNMENT  # or arrays would share cache sets


def offsets(supports: Sequence[Sequence[int]], *sizes: int) -> list[int]:
    """Where each slab starts, and then where the block ends."""
    starts, ends = [], list[int]()
    for beneath, size in zip(supports, sizes):
        starts.append(start := max([ends[k] for k in beneath], default=0))
        ends.append(start + _padded(size))
    return [*starts, max(ends, default=0)]

"""Lays slabs out in one block, so that those which are never needed together share bytes."""

import bisect
from collections.abc import Sequence

from fusile._compiler.stage import Slab

ALIGNMENT = 64
_PAGE = 4096


def pack(steps: Sequence[Sequence[Slab]]) -> int:
    """Set the offset of each slab, given those that each step uses. Returns the block's size."""
    last_use = {slab: k for k, slabs in enumerate(steps) for slab in slabs}
    ends: dict[Slab, int] = {}
    gaps: list[tuple[int, int]] = []
    top = 0
    for k, slabs in enumerate(steps):
        for slab in slabs:
            if slab in ends:
                continue
            size = slab.nbytes + -slab.nbytes % ALIGNMENT
            if not size % _PAGE:  # or arrays that are read in step would share cache sets
                size += 5 * ALIGNMENT
            fitting = [gap for gap in gaps if gap[1] - gap[0] >= size or gap[1] == top]
            start, stop = fitting[0] if fitting else (top, top)
            if fitting:
                gaps.remove((start, stop))
            if start + size < stop:
                bisect.insort(gaps, (start + size, stop))
            slab.offset, ends[slab], top = start, start + size, max(top, start + size)
        for slab in dict.fromkeys(slabs):
            if last_use[slab] == k:
                _release(gaps, slab.offset, ends[slab])
    return top


def _release(gaps: list[tuple[int, int]], start: int, stop: int) -> None:
    at = bisect.bisect(gaps, (start, stop))
    if at < len(gaps) and gaps[at][0] == stop:
        stop = gaps.pop(at)[1]
    if at and gaps[at - 1][1] == start:
        at -= 1
        start = gaps.pop(at)[0]
    gaps.insert(at, (start, stop))

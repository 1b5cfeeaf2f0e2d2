"""The stable order of each row of an array, or its beginning, by NumPy's fastest means."""

import math
from typing import Any

import numpy as np

_SHORTEST_BLOCK = 32
_SHORTEST_PACKED = 1024  # in all; below that, the extra calls cost more than they save


def first_in_order(x: Any, count: int, descending: bool) -> Any:
    """The positions of the first `count` elements. NaN is the largest, and ties stay in order."""
    length = x.shape[-1]
    block = max(_SHORTEST_BLOCK, math.isqrt(length // max(count, 1)))
    if not x.size or not 0 < 2 * count * block <= length:
        return _order(x, descending)[..., :count]
    # The first elements lie in as many first blocks, or in what is left over after the last block.
    lead, whole = x.shape[:-1], length - length % block
    best = np.maximum if descending else np.fmin
    leaders = best.reduceat(x[..., :whole], np.arange(0, whole, block), axis=-1)
    starts = np.sort(first_in_order(leaders, count, descending)) * block
    inside = (starts[..., None] + np.arange(block)).reshape(*lead, -1)
    rest = np.broadcast_to(np.arange(whole, length), (*lead, length - whole))
    places = np.concatenate([inside, rest], axis=-1)
    chosen = _order(np.take_along_axis(x, places, -1), descending)[..., :count]
    return np.take_along_axis(places, chosen, -1)


def _order(x: Any, descending: bool) -> Any:
    if x.itemsize == 4 and x.size >= _SHORTEST_PACKED and x.shape[-1] <= 1 << 32:
        # Only the unstable sort has vector code. With its position, no key equals another.
        keys = _as_int32(x)
        packed = np.left_shift(~keys if descending else keys, 32, dtype=np.int64, order="C")
        packed |= np.arange(x.shape[-1])
        packed.sort()
        packed &= 0xFFFFFFFF
        return packed
    if descending:
        return x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
    return np.argsort(x, kind="stable")


def _as_int32(x: Any) -> Any:
    """Numbers that compare as `x` does, with both zeros equal and every NaN the largest."""
    bits = x.view(np.int32)
    if x.dtype.kind != "f":
        return bits if x.dtype.kind == "i" else bits ^ np.int32(-(1 << 31))
    sign = bits >> 31
    keys = ((bits & 0x7FFFFFFF) ^ sign) - sign
    keys[np.isnan(x)] = 0x7FFFFFFF
    return keys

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
    if x.itemsize >= 4 and x.dtype.kind != "c" and _SHORTEST_PACKED <= x.size <= 1 << 32:
        keys = np.ascontiguousarray(_as_signed(x))
        return _packed_order(~keys if descending else keys)
    if descending:
        return x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
    return np.argsort(x, kind="stable")


def _packed_order(keys: Any) -> Any:
    """Only the unstable sort has vector code. With its position, no key equals another.

    Where the two do not fit in 64 bits, the keys' lowest bits wait for a second round.
    """
    length, least = keys.shape[-1], int(keys.min())
    width = (length - 1).bit_length()
    dropped = max(0, (int(keys.max()) - least).bit_length() + width - 64)
    packed = np.subtract(keys, least, dtype=np.int64).view(np.uint64)
    if dropped:
        packed >>= dropped
    packed <<= width
    packed |= np.arange(length, dtype=np.uint64)
    packed.sort()
    is_tied = (packed[..., 1:] ^ packed[..., :-1]) < 1 << width if dropped else None
    packed &= (1 << width) - 1
    order = packed.view(np.int64)
    if is_tied is not None and is_tied.any():
        _break_ties(order, keys, is_tied)
    return order


def _break_ties(order: Any, keys: Any, is_tied: Any) -> None:
    """Sorts, by their whole keys, each run of `order` whose neighbours `is_tied` links."""
    follows = np.zeros(order.shape, bool)
    follows[..., 1:] = is_tied
    length, follows, order = order.shape[-1], follows.ravel(), order.reshape(-1)
    places = np.flatnonzero(follows | np.roll(follows, -1))
    tied, follows = order[places], follows[places]
    whole = keys.ravel()[places // length * length + tied]
    if ((whole[1:] < whole[:-1]) & follows[1:]).any():
        order[places] = tied[np.lexsort([whole, np.cumsum(~follows)])]


def _as_signed(x: Any) -> Any:
    """Integers that compare as `x` does, with both zeros equal and every NaN the largest."""
    bits = x.view(f"i{x.itemsize}")
    limits = np.iinfo(bits.dtype)
    if x.dtype.kind != "f":
        return bits if x.dtype.kind == "i" else bits ^ limits.min
    sign = bits >> limits.bits - 1
    keys = ((bits & limits.max) ^ sign) - sign
    keys[np.isnan(x)] = limits.max
    return keys

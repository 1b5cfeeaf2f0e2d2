"""Checks and conversions of the arguments that many layers share."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

import numpy as np

import fusile as fs
from fusile import Tensor
from fusile._base.dtypes import FLOATS, HALVES, INTEGERS
from fusile._base.errors import error
from fusile._graph.node import SYMBOLIC, mode
from fusile._tensor.indexing import safe_index
from fusile._tensor.operands import as_size, as_tensor
from fusile._tensor.storage import read, wrap

Sizes: TypeAlias = int | Sequence[int]  # one for each axis, or one for all


def per_axis(op: str, name: str, sizes: Any, rank: int, least: float = 1) -> tuple[int, ...]:
    """`rank` integers, none below `least`."""
    is_several = isinstance(sizes, tuple | list) or (isinstance(sizes, np.ndarray) and sizes.ndim)
    given = sizes if is_several else (sizes,)
    found = tuple([as_size(op, n, name) for n in given])
    if len(found) not in (1, rank):
        raise error(ValueError, op, f"{name} must be one integer or {rank}, got {sizes}")
    if any(n < least for n in found):
        raise error(ValueError, op, f"{name} must be at least {least}, got {sizes}")
    return found if len(found) == rank else found * rank


def check_choice(op: str, name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise error(ValueError, op, f"{name} must be one of {listed}, got {value!r}")


def spatial(op: str, input: Any, rank: int) -> Tensor:
    """Channels over `rank` axes, with or without a batch axis."""
    x = as_tensor(op, input)
    if x.ndim - rank not in (1, 2):
        message = f"expected {rank + 2} dimensions, or {rank + 1} unbatched, got shape {x.shape}"
        raise error(ValueError, op, message)
    return x


def floats(op: str, input: Any) -> Tensor:
    x = as_tensor(op, input)
    if x.dtype not in FLOATS:
        raise error(TypeError, op, f"expected a float tensor, got {x.dtype}")
    return x


def widened(x: Tensor) -> Tensor:
    """A formula of several steps computes half floats in float32, and rounds once."""
    return x.astype(fs.float32) if x.dtype in HALVES else x


def narrowed(result: Tensor, input: Tensor) -> Tensor:
    """Undoes `widened`."""
    return result.astype(input.dtype) if input.dtype in HALVES else result


def is_readable(x: Tensor) -> bool:
    """Whether a check can look at the values now, which it cannot while a transform traces."""
    return mode.trace is None and not read(x).flags & SYMBOLIC


def positions(op: str, indices: Any, count: int) -> Tensor:
    """Indices that must be from 0 to `count - 1`. While tracing, they are checked when used."""
    index = as_tensor(op, indices)
    if index.dtype not in INTEGERS:
        raise error(TypeError, op, f"indices must be integers, got {index.dtype}")
    index = fs.asarray(index, fs.int64)
    if not is_readable(index):
        return wrap(safe_index(read(index), count, wraps=False))
    values = np.asarray(index)
    if (wrong := values[(values < 0) | (values >= count)]).size:
        raise error(IndexError, op, f"index {wrong[0]} is out of range for size {count}")
    return index

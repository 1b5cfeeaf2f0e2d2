"""Distinct values and membership. The `unique` functions evaluate their operand at the call."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fusile._base.dtypes import bool_, int64
from fusile._graph.elementwise import EQUAL, MINIMUM
from fusile._graph.movement import full, reshape
from fusile._graph.sorting import argsort, searchsorted
from fusile._graph.sources import scalar
from fusile._lazy.evaluation import from_array, to_array
from fusile._tensor.functions.arguments import Operand, widened
from fusile._tensor.functions.picking import flat, taken
from fusile._tensor.operands import as_node, promoted
from fusile._tensor.storage import wrap

if TYPE_CHECKING:
    from fusile._tensor.tensor import Tensor


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def _unique(op: str, x: Operand) -> UniqueAll:
    node = as_node(op, x)
    _, *found = np.unique(to_array(widened(node)).ravel(), True, True, True, equal_nan=False)
    first, inverse, counts = (from_array(array, int64) for array in found)
    values = taken(flat(node), first, 0)
    return UniqueAll(*map(wrap, (values, first, reshape(inverse, node.shape), counts)))


def unique_all(x: Operand, /) -> UniqueAll:
    """The distinct values in order, their first places, each element's value, and the counts."""
    return _unique("unique_all", x)


def unique_counts(x: Operand, /) -> UniqueCounts:
    """The distinct values in order, and how often each occurs."""
    found = _unique("unique_counts", x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: Operand, /) -> UniqueInverse:
    """The distinct values in order, and the indices into them that rebuild `x`."""
    found = _unique("unique_inverse", x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: Operand, /) -> Tensor:
    """The distinct values in order. Every NaN is distinct."""
    return _unique("unique_values", x).values


def isin(x1: Operand, x2: Operand, /, *, invert: bool = False) -> Tensor:
    """Whether each element of `x1` is among those of `x2`."""
    values, members = promoted("isin", x1, x2)
    if not members.size:
        return wrap(full(values.shape, invert, bool_))
    members = flat(members)
    members = taken(members, argsort(members), 0)
    nearest = MINIMUM(searchsorted(members, values, "left"), scalar(members.size - 1, int64))
    found = EQUAL(taken(members, nearest, 0), values)
    return wrap(~found if invert else found)

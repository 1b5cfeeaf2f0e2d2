"""Sorting and searching along the last axis, which NumPy's routines do between kernels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fusile._base.dtypes import computed_in, int64
from fusile._graph.elementwise import cast
from fusile._graph.movement import all_batched
from fusile._graph.node import Kind, Node, Primitive
from fusile._graph.selection import first_in_order


def argsort(
    x: Node, descending: bool = False, count: int | None = None, ties: Node | None = None
) -> Node:
    """The stable order, or its first `count` positions. NaN is the largest.

    `ties` orders equal floats that are zero, subnormal or infinite, and is 0 for all others.
    """
    shape = x.shape if count is None else (*x.shape[:-1], count)
    keys = cast(x, computed_in(x.dtype))
    return Node(ARGSORT, (keys, ties) if ties else (keys,), shape, int64, descending)


def _argsort(node: Node, x: Any, ties: Any = None) -> Any:
    count, descending = node.shape[-1], node.attrs
    found = first_in_order(x, count, descending)
    if ties is None:
        return found
    sizes = abs(np.take_along_axis(x, found, -1))
    if not ((sizes < np.finfo(x.dtype).tiny) | np.isinf(sizes)).any() or not ties.any():
        return found
    order = first_in_order(ties, x.shape[-1], descending)
    found = first_in_order(np.take_along_axis(x, order, -1), count, descending)
    return np.take_along_axis(order, found, -1)


def _batch_sort(node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
    x, *ties = all_batched(inputs, batched)
    return argsort(x, node.attrs, node.shape[-1], *ties)


def searchsorted(ordered: Node, values: Node, side: str) -> Node:
    """Where each of `values` belongs in a sorted row. Any leading axes are common to both."""
    inputs = tuple(cast(x, computed_in(x.dtype)) for x in (ordered, values))
    return Node(SEARCHSORTED, inputs, values.shape, int64, side)


def _searchsorted(node: Node, ordered: Any, values: Any) -> Any:
    found = np.empty(node.shape, int64)
    for row in np.ndindex(ordered.shape[:-1]):
        found[row] = np.searchsorted(ordered[row], values[row], node.attrs)
    return found


def _batch_search(node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
    ordered, values = all_batched(inputs, batched)
    return searchsorted(ordered, values, node.attrs)


ARGSORT: Primitive = Primitive("argsort", Kind.HOST, _argsort, batch=_batch_sort)
SEARCHSORTED: Primitive = Primitive("searchsorted", Kind.HOST, _searchsorted, batch=_batch_search)

"""Nodes that read an array's own memory, for the length of one op.

A node's value never changes, but an array's owner may write to it between any two calls. So no
tensor ever points at a node that leads to borrowed memory. Before a tensor takes a node, that is
computed if it is small beside the memory, and otherwise the memory is copied.
"""

from __future__ import annotations

import math
import weakref
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fusile._backends.memory import Loan
from fusile._base import locks
from fusile._base.dtypes import DType
from fusile._graph.indexing import start_of, window
from fusile._graph.movement import expand, inverse, permute, reshape
from fusile._graph.node import Node, mode
from fusile._graph.sources import data
from fusile._lazy.evaluation import evaluate, from_array, settle, to_array
from fusile._tensor.sharing import have_same_bytes

SMALLEST_BORROWED = 1 << 18  # in bytes: less is quicker to copy
SPARSEST = 16  # a window is borrowed if the memory that it spans is at most this many times its own

# The copies of an array's parts that pending results still hold, by address, shape and strides.
Copies: TypeAlias = weakref.WeakValueDictionary[Any, Node]


def is_worth_borrowing(array: Any) -> bool:
    """Whether an array, or a node, is too large to be copied at each use."""
    return array.nbytes >= SMALLEST_BORROWED


def on_memory(array: Any, dtype: DType, bounds: tuple[int, int] | None = None) -> Node | None:
    """A node that reads a strided NumPy array in place, and never overwrites it.

    The array must not change until all that uses the node has been computed. `bounds` are the
    addresses between which memory may be read, by default those of the array's owner. The result
    is None if the array is no window of a dense one within them.
    """
    if not array.flags.aligned or not array.size:
        return None
    if array.flags.c_contiguous:
        return data(Loan(array, array.ctypes.data, array.nbytes), array.shape, dtype)
    axes = sorted(range(array.ndim), key=lambda a: -abs(array.strides[a]))
    walked = [(array.shape[a], array.strides[a]) for a in axes if array.shape[a] > 1]
    if abs(walked[-1][1]) != dtype.itemsize:
        walked.append((1, dtype.itemsize))
    sizes, strides = tuple([n for n, _ in walked]), [abs(stride) for _, stride in walked]
    if any(not inner or outer % inner for outer, inner in pairwise(strides)):
        return None
    dense = (sizes[0], *[outer // inner for outer, inner in pairwise(strides)])
    low, high = bounds or _bounds_of_owner(array)
    first, nbytes = byte_bounds(array)[0], math.prod(dense) * dtype.itemsize
    offset, steps, starts = max(first + nbytes - high, 0), [], []  # of the window, in the dense one
    address = first - offset
    for axis, (n, stride) in enumerate(walked):
        if n > dense[axis]:  # the elements overlap
            return None
        start = min(offset // strides[axis], dense[axis] - n)
        offset -= start * strides[axis]
        if n < dense[axis] or stride < 0:
            steps.append((axis, -1 if stride < 0 else 1))
            starts.append(start_of(dense, axis, start + n - 1 if stride < 0 else start))
    if offset or address < low or nbytes > SPARSEST * array.nbytes:
        return None
    part = window(data(Loan(array, address, nbytes), dense, dtype), sizes, steps, starts)
    return permute(reshape(part, tuple([array.shape[a] for a in axes])), inverse(axes))


def _bounds_of_owner(array: Any) -> tuple[int, int]:
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    return byte_bounds(owner if owner.flags.forc else array)


class _Borrowed(NamedTuple):
    """One of `mode.loans`. It keeps neither the node nor the memory alive."""

    node: weakref.ref[Node]
    loan: weakref.ref[Loan]
    nbytes: int
    copies: Copies


def borrow(array: Any, dtype: DType, device: str | None, copies: Copies) -> Node:
    """The array's value now, for the op that is being called."""
    array = np.asarray(array)
    shape = array.shape
    if 0 in array.strides:  # a broadcast is never written out
        array = array[tuple([slice(None) if stride else slice(1) for stride in array.strides])]
    if not is_worth_borrowing(array):
        node = from_array(array, dtype)
    elif found := on_memory(array, dtype):
        node = source = found
        while source.inputs:
            source = source.inputs[0]
        borrowed = _Borrowed(weakref.ref(node), weakref.ref(source.buffer), array.nbytes, copies)
        mode.loans = [*_live(), borrowed]
    else:
        node = data(_copy(array, dtype, copies), array.shape, dtype)
        copies[_key(array)] = node
    node.device = device
    return expand(node, shape)


def _live() -> list[_Borrowed]:
    return [x for x in mode.loans if (loan := x.loan()) is not None and loan.lender is not None]


def _key(array: Any) -> Any:
    return array.ctypes.data, array.shape, array.strides


def _copy(array: Any, dtype: DType, copies: Copies) -> Any:
    """A buffer with the array's elements. A formula that names the array often needs only one."""
    with locks.graph:
        earlier = copies.get(_key(array))
        if earlier is not None and have_same_bytes(array, to_array(earlier)):
            return earlier.buffer
    return from_array(array, dtype).buffer


def before_holding(node: Node) -> None:
    """See to it that the node does not lead to borrowed memory."""
    mode.loans = _live()
    borrowed = sum([x.nbytes for x in mode.loans])
    is_small = node.buffer is None and 0 < 2 * node.nbytes <= borrowed
    if is_small and not node.flags and mode.trace is None:
        evaluate([node])
    if node.buffer is None or node.inputs or node.saved_form or type(node.buffer) is Loan:
        end_loans()


def end_loans(sparing: Node | None = None) -> None:
    """Copy whatever is still borrowed, apart from the memory of a node that is about to die."""
    while mode.loans:
        borrowed = mode.loans.pop()
        node, loan = borrowed.node(), borrowed.loan()
        if loan is None or loan.lender is None or (node is sparing and node is not None):
            continue
        if node is not None and (node.buffer is None or node.buffer is loan):
            settle(node, _copy(loan.lender, node.dtype, borrowed.copies))
            borrowed.copies[_key(loan.lender)] = node
        del loan
        if (loan := borrowed.loan()) is not None:  # it has been passed on to another node
            loan.end()

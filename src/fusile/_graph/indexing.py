"""Reading and writing parts of an array: by strided windows, and by index arrays.

A write's mode is "set", "add", or "fill", which sets elements that nothing has written yet. A
scatter may also have the mode "maximum".
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fusile._base.dtypes import FLOATS, DType, computed_in, float64, int32, int64
from fusile._graph.elementwise import EQUAL, Map, broadcast_shapes, cast, is_nan, where
from fusile._graph.failures import Failure, Refusal
from fusile._graph.heuristics import heuristic, is_whole
from fusile._graph.movement import (
    all_batched,
    batch_size,
    expand,
    full,
    pad_batched,
    positions,
    reshape,
    zeros_like,
)
from fusile._graph.node import HISTORY, Kind, Node, Primitive, Shape
from fusile._graph.sources import empty, iota, literal, scalar

# Axes this short, such as the coordinates of a point, are unrolled.
TINY_AXIS = 4


def start_of(shape: Shape, axis: int, start: int) -> Node:
    """Where a window starts. It is an argument, so that a loop over rows needs one plan."""
    return literal(start, int64) if _is_unrolled(shape, axis) else scalar(start, int64)


@heuristic
def _is_unrolled(shape: Shape, axis: int) -> bool:
    return axis == len(shape) - 1 and shape[axis] <= TINY_AXIS


def window(x: Node, shape: Shape, steps: Sequence[tuple[int, int]], starts: Sequence[Node]) -> Node:
    """A strided part of `x`. `steps` has (axis, step) for each axis that is not taken whole."""
    return Node(WINDOW, (x, *starts), shape, x.dtype, tuple(steps)) if steps else x


def update(
    x: Node, value: Node, steps: Sequence[tuple[int, int]], starts: Sequence[Node], mode: str
) -> Node:
    """`x`, with `value` written into a window of the same shape."""
    if not steps:
        return x + value if mode == "add" else value
    return Node(UPDATE, (x, value, *starts), x.shape, x.dtype, (tuple(steps), mode))


def narrow(x: Node, axis: int, start: int, length: int, step: int = 1) -> Node:
    if step == 1 and is_whole(length, x.shape[axis]):
        return x
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    return window(x, shape, [(axis, step)], [start_of(x.shape, axis, start)])


def flip(x: Node, axis: int) -> Node:
    return narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def concat(parts: Sequence[Node], axis: int, write: Any = update) -> Node:
    first, start = parts[0], 0
    shape = (*first.shape[:axis], sum(x.shape[axis] for x in parts), *first.shape[axis + 1 :])
    result = empty(shape, first.dtype)
    parts = [x for x in parts if x.shape[axis] or x.flags & HISTORY] or [first]
    if len(parts) == 1:
        return parts[0]
    for part in parts:
        result = write(result, part, [(axis, 1)], [start_of(shape, axis, start)], "fill")
        start += part.shape[axis]
    return result


def shift(x: Node, axis: int, by: int, fill: float) -> Node:
    """Move the elements `by` places along `axis`, filling the places that they leave."""
    gap = min(abs(by), x.shape[axis])
    kept = narrow(x, axis, 0 if by > 0 else gap, x.shape[axis] - gap)
    filler = full((*x.shape[:axis], gap, *x.shape[axis + 1 :]), fill, x.dtype)
    return concat([filler, kept] if by > 0 else [kept, filler], axis)


def _slices(shape: Shape, steps: Any, starts: Any) -> tuple[slice, ...]:
    slices = [slice(None)] * len(shape)
    for (axis, step), start in zip(steps, starts):
        stop = int(start) + shape[axis] * step
        slices[axis] = slice(int(start), stop if stop >= 0 else None, step)
    return tuple(slices) if all(shape) else tuple(slice(n) for n in shape)


def _update(node: Node, x: Any, value: Any, *starts: Any) -> Any:
    steps, mode = node.attrs
    x, slices = np.array(x), _slices(value.shape, steps, starts)
    x[slices] = x[slices] + value if mode == "add" else value
    return x


def _window_pullback(g: Node, node: Node, inputs: Sequence[Node], wanted: Any) -> Any:
    return [lambda total: update(total, cast(g, total.dtype), node.attrs, inputs[1:], "add")]


def _update_pullback(g: Node, node: Node, inputs: Sequence[Node], wanted: Any) -> Any:
    (steps, mode), (_, value, *starts) = node.attrs, inputs
    rest = update(g, zeros_like(value), steps, starts, "set") if mode == "set" and wanted[0] else g
    return [rest, window(g, value.shape, steps, starts)]


def _after_batch(steps: Any) -> list[tuple[int, int]]:
    return [(axis + 1, step) for axis, step in steps]


def _batch_window(node: Node, inputs: Sequence[Node], batched: Any) -> Node:
    x, *starts = inputs
    return window(x, (x.shape[0], *node.shape), _after_batch(node.attrs), starts)


def _batch_update(node: Node, inputs: Sequence[Node], batched: Any) -> Node:
    x, value = all_batched(inputs[:2], batched)
    return update(x, value, _after_batch(node.attrs[0]), inputs[2:], node.attrs[1])


WINDOW: Primitive = Primitive(
    "window",
    Kind.MOVE,
    lambda node, x, *starts: x[_slices(node.shape, node.attrs, starts)],
    _window_pullback,
    _batch_window,
)
UPDATE: Primitive = Primitive("update", Kind.WRITE, _update, _update_pullback, _batch_update, 1)


class BadIndex(Failure):
    def __init__(self, position: Any, index: int, length: int) -> None:
        message = f"index {index} is out of range for an axis of length {length}"
        super().__init__(position, *Refusal.of(index) or (IndexError, "index", message))


def out_of_range(index: int, length: int) -> Exception:
    """The `IndexError` that a kernel would report, for an index that is known at the call."""
    return BadIndex(None, index, length).at(None)


def _check_index(node: Node, index: Any, length: Any, turn: Any) -> Any:
    index, length = np.broadcast_arrays(index, length)
    bad = (index < -turn) | (index >= length)
    if bad.any():
        raise BadIndex(node.site, int(index[bad].flat[0]), int(length[bad].flat[0]))
    return np.where(index < 0, index + turn, index)


# An int64 index, with the third operand added to it if it is negative. One that is then out of
# range fails the evaluation.
CHECK_INDEX = Map("check_index", np.asarray, cost=4)
CHECK_INDEX.reference = _check_index


def gathered_shape(shape: Shape, axes: Sequence[int], indices: Sequence[Node]) -> Shape:
    picks = broadcast_shapes("index", *[index.shape for index in indices])
    return picks + tuple(n for a, n in enumerate(shape) if a not in axes)


def gather(x: Node, axes: Sequence[int], indices: Sequence[Node]) -> Node:
    """Pick along `axes` with indices that are in range. Their broadcast shape comes first."""
    return Node(GATHER, (x, *indices), gathered_shape(x.shape, axes, indices), x.dtype, tuple(axes))


def scatter(x: Node, value: Node, axes: Sequence[int], indices: Sequence[Node], mode: str) -> Node:
    """`x`, with `value` written where `gather` would read. Repeats land in order."""
    return Node(SCATTER, (x, value, *indices), x.shape, x.dtype, (tuple(axes), mode))


def scatter_maximum(x: Node, value: Node, axes: Sequence[int], indices: Sequence[Node]) -> Node:
    """The largest of each element of `x` and the values that land on it. Ties share a gradient."""
    return scatter(x, value, axes, indices, "maximum")


def along_axis(shape: Shape, index: Node, axis: int) -> list[Node]:
    """Indices for every axis that pick `index` along one, and keep their place on the rest."""
    return [index if a == axis else positions(shape, a) for a in range(len(shape))]


def widest(dtype: DType) -> DType:
    """The dtype in which the NumPy references accumulate."""
    return float64 if dtype in FLOATS else dtype


def _leading(x: Any, axes: Sequence[int]) -> Any:
    return np.moveaxis(x, axes, range(len(axes)))


def _scatter(node: Node, x: Any, value: Any, *indices: Any) -> Any:
    axes, mode = node.attrs
    x, value = (np.array(y, widest(y.dtype) if mode == "add" else y.dtype) for y in (x, value))
    if mode in ("add", "maximum"):
        getattr(np, mode).at(_leading(x, axes), indices, value)
    else:
        flat = tuple(index.ravel() for index in np.broadcast_arrays(*indices))
        target = _leading(x, axes)
        target[flat] = np.reshape(value, (flat[0].size, *target.shape[len(axes) :]))
    return x


def scatter_in_place(x: Any, value: Any, indices: Any, axes: Sequence[int], mode: str) -> None:
    """A scatter that sets or adds, on NumPy arrays. It touches only the elements that it picks."""
    target = _leading(x, axes)
    picks = tuple([index.ravel() for index in np.broadcast_arrays(*indices)])
    value = value.reshape(picks[0].size, *target.shape[len(axes) :])
    with np.errstate(all="ignore"):
        if mode == "add":
            flat = np.ravel_multi_index(picks, target.shape[: len(axes)])
            _, firsts, groups = np.unique(flat, return_index=True, return_inverse=True)
            picks = tuple([index[firsts] for index in picks])
            totals = target[picks].astype(widest(x.dtype))
            np.add.at(totals, groups, value.astype(totals.dtype))
            value = totals
        target[picks] = value


def _gather_pullback(g: Node, node: Node, inputs: Sequence[Node], wanted: Any) -> Any:
    return [lambda total: scatter(total, cast(g, total.dtype), node.attrs, inputs[1:], "add")]


def is_extreme(x: Node, extreme: Node) -> Node:
    """Where `x` attains a maximum or a minimum, as any NaN does."""
    return EQUAL(x, extreme) | is_nan(x) if x.dtype in FLOATS else EQUAL(x, extreme)


def _maximum_pullback(g: Node, top: Node, x: Node, value: Node, *indices: Node) -> list[Node]:
    axes, wide = top.attrs[0], computed_in(g.dtype)
    stays, wins = is_extreme(x, top), is_extreme(value, gather(top, axes, indices))
    ties = scatter(cast(stays, int32), cast(wins, int32), axes, indices, "add")
    share = cast(cast(g, wide) / cast(ties, wide), g.dtype)
    return [where(stays, share, 0), where(wins, gather(share, axes, indices), 0)]


def _scatter_pullback(g: Node, node: Node, inputs: Sequence[Node], wanted: Any) -> Any:
    (axes, mode), (x, value, *indices) = node.attrs, inputs
    if mode == "maximum":
        return _maximum_pullback(g, node, *inputs)
    picked = gather(g, axes, indices)
    if mode == "add":
        return [g, picked]
    # Of several writes to one element, only the last has a gradient.
    ranks = reshape(iota(value.size), value.shape)
    last = gather(scatter(full(x.shape, 0, int64), ranks, axes, indices, "set"), axes, indices)
    return [
        scatter(g, zeros_like(value), axes, indices, "set"),
        where(EQUAL(last, ranks), picked, 0),
    ]


def _batch_indices(indices: Sequence[Node], batched: Sequence[bool], size: int) -> list[Node]:
    """The indices of a batched gather or scatter: one for the batch axis, then the others."""
    ndim = max(index.ndim - marked for index, marked in zip(indices, batched))
    lined_up = [pad_batched(i, ndim) if marked else i for i, marked in zip(indices, batched)]
    return [pad_batched(iota(size), ndim), *lined_up]


def _batch_gather(node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
    x, size = inputs[0], batch_size(inputs, batched)
    examples, *indices = _batch_indices(inputs[1:], batched[1:], size)
    if not batched[0]:
        return gather(x, node.attrs, indices)
    return gather(x, [0, *(a + 1 for a in node.attrs)], [examples, *indices])


def _batch_scatter(node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
    (axes, mode), size = node.attrs, batch_size(inputs, batched)
    x, value = (
        x if marked else expand(x, (size, *x.shape)) for x, marked in zip(inputs[:2], batched)
    )
    indices = _batch_indices(inputs[2:], batched[2:], size)
    return scatter(x, value, [0, *(a + 1 for a in axes)], indices, mode)


GATHER: Primitive = Primitive(
    "gather",
    Kind.MOVE,
    lambda node, x, *indices: _leading(x, node.attrs)[indices],
    _gather_pullback,
    _batch_gather,
    cost=8,
)
SCATTER: Primitive = Primitive(
    "scatter", Kind.WRITE, _scatter, _scatter_pullback, _batch_scatter, cost=8
)

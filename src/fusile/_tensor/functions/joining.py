"""Functions that build a new tensor out of copies of others."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fusile._base.dtypes import INTEGERS, int64
from fusile._base.errors import error
from fusile._graph import indexing
from fusile._graph.elementwise import MAXIMUM, MINIMUM, REMAINDER
from fusile._graph.indexing import narrow, start_of, update
from fusile._graph.movement import expand, move_axis, reshape
from fusile._graph.node import HISTORY, Node, mode
from fusile._graph.sources import iota, scalar
from fusile._lazy.evaluation import from_array, to_array
from fusile._tensor.assembling import (
    Part,
    concatenated,
    node_of,
    stacked,
    stacked_rows,
    stacked_with_gaps,
)
from fusile._tensor.functions.arguments import Axes, Operand
from fusile._tensor.functions.manipulation import as_sizes
from fusile._tensor.functions.picking import flat, taken
from fusile._tensor.live import distinct, larger
from fusile._tensor.operands import (
    as_axis,
    as_node,
    as_shape,
    as_size,
    deliver,
    is_several,
    number_kind,
    promoted,
)
from fusile._tensor.storage import TensorBase, base_of, wrap

if TYPE_CHECKING:
    from fusile._tensor.tensor import Tensor

_PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def _parts(op: str, arrays: Iterable[Operand], keeps_tensors: bool = False) -> list[Part]:
    """Nodes of one dtype. If it `keeps_tensors`, tensors that have one dtype stay as they are."""
    if not isinstance(arrays, Iterable):
        raise error(TypeError, op, f"expected a sequence of tensors, got {type(arrays).__name__}")
    if not (parts := list(arrays)):
        raise error(ValueError, op, "needs at least one tensor")
    if keeps_tensors and mode.trace is None:
        are_tensors = all(issubclass(kind, TensorBase) for kind in set(map(type, parts)))
        if are_tensors and len({base_of(x)._node.dtype for x in parts}) == 1:
            return parts
    return promoted(op, *parts)


def joined(op: str, parts: Sequence[Part], axis: Any) -> Node:
    axis = as_axis(op, axis, parts[0].ndim)
    shapes = list(dict.fromkeys([x.shape for x in parts]))
    if len(distinct([(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes])) > 1:
        raise error(ValueError, op, f"shapes {shapes} may differ only along axis {axis}")
    return concatenated(parts, axis)


def concat(
    arrays: Iterable[Operand], /, axis: int | None = 0, *, out: Tensor | None = None
) -> Tensor:
    """Join tensors along an axis that they have. With `axis=None` they are flattened first."""
    parts = _parts("concat", arrays, keeps_tensors=axis is not None)
    if axis is None:
        parts, axis = [flat(x) for x in parts], 0
    return deliver("concat", joined("concat", parts, axis), out)


def stack(arrays: Iterable[Operand], /, axis: int = 0, *, out: Tensor | None = None) -> Tensor:
    """Join tensors of one shape along a new axis."""
    if isinstance(arrays, list | tuple) and (rows := stacked_rows(arrays)):
        return deliver("stack", move_axis(rows, 0, as_axis("stack", axis, rows.ndim)), out)
    parts = _parts("stack", arrays, keeps_tensors=True)
    shape, *others = distinct([x.shape for x in parts])
    if others:
        raise error(ValueError, "stack", f"the tensors have different shapes: {[shape, *others]}")
    axis = as_axis("stack", axis, len(shape) + 1)
    return deliver("stack", stacked(parts, axis), out)


def collated(samples: Sequence[Operand]) -> Tensor:
    """Samples of one shape as a batch. However few they are, their mix of ops needs no plan."""
    rows = stacked_rows(samples)
    return wrap(rows or stacked(_parts("stack", samples, keeps_tensors=True), 0, is_read=True))


def padded_stack(
    op: str, sequences: Sequence[Tensor], axis: int, fill: Operand, is_left: bool
) -> Tensor:
    """Stack tensors along axis 0 or 1, after extending their first axes to the longest."""
    parts = _parts(op, sequences, keeps_tensors=True)
    if (filler := as_node(op, fill, parts[0].dtype)).shape:
        raise error(ValueError, op, f"expected one padding value, got shape {filler.shape}")
    if node := stacked_with_gaps(parts, axis, filler, is_left):
        return wrap(node)
    lengths, rest = [x.shape[0] for x in parts], parts[0].shape[1:]
    longest = max(lengths)
    gaps = [(longest - n, 0) if is_left else (0, longest - n) for n in lengths]
    nodes = map(node_of, parts)
    rows = [padded(x, [gap, *[(0, 0)] * len(rest)], filler) for x, gap in zip(nodes, gaps)]
    return wrap(stacked(rows, axis))


def _at_least(x: Node, ndim: int) -> Node:
    return reshape(x, (1,) * (ndim - x.ndim) + x.shape)


def hstack(arrays: Iterable[Operand], /) -> Tensor:
    """Join tensors side by side: along the second axis, or the only one."""
    parts = [_at_least(x, 1) for x in _parts("hstack", arrays)]
    return wrap(joined("hstack", parts, min(parts[0].ndim - 1, 1)))


def vstack(arrays: Iterable[Operand], /) -> Tensor:
    """Join tensors along the first axis, taking vectors as rows."""
    return wrap(joined("vstack", [_at_least(x, 2) for x in _parts("vstack", arrays)], 0))


def _repeated(op: str, x: Node, axis: int, count: int, whole: bool) -> Node:
    """Repeat the whole of an axis, or each of its elements."""
    if count == 1:
        return x
    shape = as_shape(op, (*x.shape[:axis], x.shape[axis] * count, *x.shape[axis + 1 :]))
    at = axis if whole else axis + 1
    before, after = x.shape[:at], x.shape[at:]
    return reshape(expand(reshape(x, (*before, 1, *after)), (*before, count, *after)), shape)


def tile(x: Operand, repetitions: Any, /) -> Tensor:
    """Repeat the whole tensor a number of times along each axis."""
    counts = as_shape("tile", repetitions)
    node = _at_least(as_node("tile", x), len(counts))
    for axis, count in enumerate(counts, node.ndim - len(counts)):
        node = _repeated("tile", node, axis, count, whole=True)
    return wrap(node)


def repeat(x: Operand, repeats: Operand, /, axis: int | None = None) -> Tensor:
    """Repeat each element along `axis`. Counts that are a tensor are evaluated at the call."""
    node = as_node("repeat", x)
    node, axis = (flat(node), 0) if axis is None else (node, as_axis("repeat", axis, node.ndim))
    if number_kind(repeats) is not None:
        if (count := as_size("repeat", repeats, "a count")) < 0:
            raise error(ValueError, "repeat", f"got the negative count {count}")
        return wrap(_repeated("repeat", node, axis, count, whole=False))
    counts = to_array(as_node("repeat", repeats))
    if counts.size and counts.dtype not in INTEGERS:
        raise error(TypeError, "repeat", f"counts must be integers, got {counts.dtype}")
    counts = counts.astype(int64)
    if counts.shape not in ((), (1,), (node.shape[axis],)):
        message = f"got counts of shape {counts.shape} for an axis of length {node.shape[axis]}"
        raise error(ValueError, "repeat", message)
    if (counts < 0).any():
        raise error(ValueError, "repeat", f"got the negative count {counts.min()}")
    if counts.size == 1:
        return wrap(_repeated("repeat", node, axis, counts.item(), whole=False))
    as_shape("repeat", sum(counts.tolist()))
    return wrap(taken(node, from_array(np.arange(counts.size).repeat(counts), int64), axis))


def roll(x: Operand, /, shift: Any, axis: Axes = None) -> Tensor:
    """Move elements along axes, or along the flattened tensor, wrapping round at the end."""
    node = as_node("roll", x)
    shape, shifts = node.shape, as_sizes("roll", shift)
    node, axes = (flat(node), [0]) if axis is None else (node, as_sizes("roll", axis))
    if len(shifts) == 1:
        shifts = shifts * len(axes)
    elif len(axes) == 1:
        axes = axes * len(shifts)
    if len(shifts) != len(axes):
        raise error(ValueError, "roll", f"got shifts {shift} for axes {axis}")
    for by, along in zip(shifts, axes):
        along = as_axis("roll", along, node.ndim)
        length = node.shape[along]
        if length and (by := by % length):
            tail, head = narrow(node, along, length - by, by), narrow(node, along, 0, length - by)
            node = indexing.concat([tail, head], along)
    return wrap(reshape(node, shape))


def _pad_widths(pad_width: Any, ndim: int) -> list[list[int]]:
    sizes: list[Any] = []

    def numbered(x: Any) -> Any:
        """NumPy would specialise a symbolic width, so it is given its place among `sizes`."""
        if is_several(x):
            return [numbered(item) for item in x]
        sizes.append(as_size("pad", x, "a width"))
        return len(sizes) - 1

    places = numbered(pad_width)
    try:
        rows = np.broadcast_to(places, (ndim, 2)).tolist()
    except ValueError:
        message = f"expected a (before, after) pair for each of {ndim} axes, got {pad_width}"
        raise error(ValueError, "pad", message) from None
    if any(n < 0 for n in sizes):
        raise error(ValueError, "pad", f"widths must not be negative, got {pad_width}")
    return [[sizes[before], sizes[after]] for before, after in rows]


def padded(
    x: Node, widths: Sequence[Sequence[int]], fill: Node, axes: Sequence[int] | None = None
) -> Node:
    """Naming the `axes` that may be padded gives the same graph when their widths are zero."""
    shape = as_shape("pad", [n + sum(width) for n, width in zip(x.shape, widths)])
    if not x.size and not x.flags & HISTORY:
        return expand(fill, shape)
    axes = [a for a, width in enumerate(widths) if any(width)] if axes is None else axes
    starts = [start_of(shape, a, widths[a][0]) for a in axes]
    return update(expand(fill, shape), x, [(a, 1) for a in axes], starts, "set")


def pad(
    x: Operand, /, pad_width: Any, mode: str = "constant", *, constant_values: Operand = 0
) -> Tensor:
    """Extend each axis by (before, after): "constant", "edge", "reflect", "symmetric" or "wrap"."""
    if mode not in _PAD_MODES:
        raise error(ValueError, "pad", f"the modes are {_PAD_MODES}, got {mode!r}")
    node = as_node("pad", x)
    widths = _pad_widths(pad_width, node.ndim)
    if mode == "constant":
        fill = as_node("pad", constant_values, node.dtype)
        if fill.shape:
            raise error(ValueError, "pad", f"expected one constant, got shape {fill.shape}")
        return wrap(padded(node, widths, fill))
    as_shape("pad", [n + sum(width) for n, width in zip(node.shape, widths)])
    for axis, (length, width) in enumerate(zip(node.shape, widths)):
        if any(width):
            if not length:
                raise error(
                    ValueError, "pad", f"axis {axis} is empty, so {mode!r} cannot extend it"
                )
            node = taken(node, _pad_sources(length, width[0], width[1], mode), axis)
    return wrap(node)


def _pad_sources(length: int, before: int, after: int, mode: str) -> Node:
    """Where each element of a padded axis comes from."""
    places = iota(before + length + after) - scalar(before, int64)
    if mode == "edge":
        return MINIMUM(MAXIMUM(places, 0), scalar(length - 1, int64))
    if mode == "wrap":
        return REMAINDER(places, scalar(length, int64))
    period = 2 * length if mode == "symmetric" else larger(2 * length - 2, 1)
    phase = REMAINDER(places, scalar(period, int64))
    return MINIMUM(phase, scalar(period - int(mode == "symmetric"), int64) - phase)

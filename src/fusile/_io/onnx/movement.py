"""Reading and writing parts of an array. A write lands where the matching read would read."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from fusile._graph.indexing import SCATTER, UPDATE
from fusile._graph.movement import EXPAND
from fusile._graph.node import Node, Shape
from fusile._graph.sources import EMPTY
from fusile._io.onnx.builder import Builder, is_number, number_in
from fusile._io.onnx.elementwise import widened

_BEFORE_START = -(2**62)  # ends a backward slice, since -1 means the last element
_REDUCTIONS = {"set": "none", "fill": "none", "add": "add", "maximum": "max"}


def _are_numbers(nodes: Sequence[Node]) -> bool:
    return all(map(is_number, nodes))


def _window(b: Builder, x: str, shape: Shape, steps: Any, starts: Sequence[Node]) -> str:
    axes, strides = zip(*steps)
    spans = [shape[axis] * step for axis, step in steps]
    if _are_numbers(starts) and min(strides) > 0:
        first = [number_in(start) for start in starts]
        return b.Slice(x, first, [k + n for k, n in zip(first, spans)], axes, strides)
    begins = b.Concat(*[b.reshape(b[start], [1]) for start in starts], axis=0)
    begins = b.Max(begins, 0)  # an empty window may start at -1
    ends = b.Add(begins, spans)
    return b.Slice(x, begins, b.Where(b.Less(ends, 0), _BEFORE_START, ends), axes, strides)


def _gather(b: Builder, x: str, shape: Shape, axes: Sequence[int], indices: Sequence[Node]) -> str:
    rest = [a for a in range(len(shape)) if a not in axes]
    x, flat = b.permute(x, [*axes, *rest]), b[indices[0]]
    for axis, index in zip(axes[1:], indices[1:]):
        flat = b.Add(b.Mul(flat, shape[axis]), b[index])
    if len(axes) > 1:
        x = b.reshape(x, [math.prod(shape[a] for a in axes), *[shape[a] for a in rest]])
    return b.Gather(x, flat)


def _slide(b: Builder, x: str, windows: Shape, strides_dilations: Any) -> str:
    """Each gather turns one axis into a size and a place."""
    rank = len(strides_dilations)
    lead = len(windows) - 2 * rank
    for k, (step, gap) in enumerate(strides_dilations):
        within = b.Unsqueeze(b.range(windows[lead + k], gap), [1])
        x = b.Gather(x, b.Add(within, b.range(windows[lead + rank + k], step)), axis=lead + 2 * k)
    sizes = range(lead, len(windows), 2)
    return b.permute(x, [*range(lead), *sizes, *[a + 1 for a in sizes]])


def _write(b: Builder, node: Node, read: Callable[[str], str]) -> str:
    """`read`, applied to the position of each element, says where the values land."""
    dtype, mode = node.dtype, node.attrs[1]
    x, value = (b.cast(b.reshape(b[x], [x.size]), dtype, widened(dtype)) for x in node.inputs[:2])
    places = b.reshape(read(b.reshape(b.range(node.size), node.shape)), [node.inputs[1].size])
    if mode == "set" and node.op is SCATTER:  # ONNX leaves open which of several writes lands
        turns = b.range(node.inputs[1].size)
        last = b.ScatterElements(b.Expand(0, [node.size]), places, turns, reduction="max")
        value = b.Gather(value, b.Gather(last, places))
    written = b.ScatterElements(x, places, value, reduction=_REDUCTIONS[mode])
    return b.reshape(b.cast(written, widened(dtype), dtype), node.shape)


def _is_zero(size: Any) -> bool:
    """At all sizes."""
    return type(size) is int and not size


def _joined(node: Node) -> tuple[int, list[Node]] | None:
    """The axis and the parts, if this is the last write of a concatenation."""
    attrs = node.attrs
    ((axis, step), *others), mode = attrs
    if mode != "fill" or step != 1 or others:
        return None
    parts, end = [], node.shape[axis]
    while node.op is UPDATE and node.attrs == attrs and node.inputs:
        node, part, start = node.inputs
        end -= part.shape[axis]
        if not _are_numbers([start]) or not _is_zero(number_in(start) - end):
            return None
        parts.append(part)
    return (axis, parts[::-1]) if node.op is EMPTY and _is_zero(end) else None


def _padded(b: Builder, node: Node) -> str | None:
    """A write into the middle of a constant."""
    (steps, mode), (x, value, *starts) = node.attrs, node.inputs
    is_constant = x.op is EXPAND and x.inputs and not x.inputs[0].shape
    is_plain = all(step == 1 for _, step in steps) and widened(x.dtype) is x.dtype
    if mode == "add" or not is_constant or not is_plain or not _are_numbers(starts):
        return None
    first = {axis: number_in(start) for (axis, _), start in zip(steps, starts)}
    before = [first.get(axis, 0) for axis in range(x.ndim)]
    after = [n - k - m for n, k, m in zip(x.shape, before, value.shape)]
    return b.Pad(b[value], before + after, b[x.inputs[0]])


def _update(b: Builder, node: Node) -> str:
    if found := _joined(node):
        axis, parts = found
        return b.Concat(*[b[part] for part in parts], axis=axis)
    _, value, *starts = node.inputs
    return _padded(b, node) or _write(
        b, node, lambda x: _window(b, x, value.shape, node.attrs[0], starts)
    )


RULES: dict[str, Callable[[Builder, Node], str]] = {
    "reshape": lambda b, y: b.reshape(b[y.inputs[0]], y.shape),
    "permute": lambda b, y: b.permute(b[y.inputs[0]], y.attrs),
    "expand": lambda b, y: b.Expand(b[y.inputs[0]], y.shape),
    "window": lambda b, y: _window(b, b[y.inputs[0]], y.shape, y.attrs, y.inputs[1:]),
    "gather": lambda b, y: _gather(b, b[y.inputs[0]], y.inputs[0].shape, y.attrs, y.inputs[1:]),
    "slide": lambda b, y: _slide(b, b[y.inputs[0]], y.shape, y.attrs),
    "update": _update,
    "scatter": lambda b, y: _write(
        b, y, lambda x: _gather(b, x, y.shape, y.attrs[0], y.inputs[2:])
    ),
    "overlap_add": lambda b, y: _write(b, y, lambda x: _slide(b, x, y.inputs[1].shape, y.attrs[0])),
}

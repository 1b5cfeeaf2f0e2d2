"""Windows that slide along the last axes, as in convolution and pooling, and their adjoint.

The attrs of both have (step, dilation) for each axis.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from fusile._graph.elementwise import cast
from fusile._graph.indexing import widest
from fusile._graph.movement import all_batched
from fusile._graph.node import Kind, Node, Primitive, Shape

StridesDilations: TypeAlias = tuple[tuple[int, int], ...]


def places_of(lengths: Shape, sizes: Shape, strides_dilations: StridesDilations) -> Shape:
    """How many windows of these sizes fit along each axis."""
    axes = zip(lengths, sizes, strides_dilations)
    return tuple([(n - (size - 1) * gap - 1) // step + 1 for n, size, (step, gap) in axes])


def slide(
    x: Node, sizes: Shape, strides_dilations: StridesDilations, places: Shape | None = None
) -> Node:
    """The sliding windows of `x`: [..., *lengths] becomes [..., *sizes, *places]."""
    lead = x.ndim - len(sizes)
    places = places or places_of(x.shape[lead:], sizes, strides_dilations)
    return Node(SLIDE, (x,), (*x.shape[:lead], *sizes, *places), x.dtype, strides_dilations)


def overlap_add(x: Node, windows: Node, strides_dilations: StridesDilations) -> Node:
    """`x`, with each window added where `slide` would take it from."""
    return Node(OVERLAP_ADD, (x, windows), x.shape, x.dtype, (strides_dilations, "add"))


def _sizes(windows: Any, strides_dilations: StridesDilations) -> Shape:
    return windows.shape[-2 * len(strides_dilations) : -len(strides_dilations)]


def _parts(shape: Shape, strides_dilations: StridesDilations) -> list[tuple[Any, Any]]:
    """For each place within a window, its key in the windows and its key in the array."""
    rank, keys = len(strides_dilations), []
    for within in np.ndindex(shape[-2 * rank : -rank]):
        axes = zip(within, shape[-rank:], strides_dilations)
        taken = [slice(k * gap, k * gap + n * step, step) for k, n, (step, gap) in axes]
        keys.append(((..., *within, *[slice(None)] * rank), (..., *taken)))
    return keys


def _slide(node: Node, x: Any) -> Any:
    windows = np.empty(node.shape, x.dtype)
    for inside, taken in _parts(node.shape, node.attrs):
        windows[inside] = x[taken]
    return windows


def _overlap_add(node: Node, x: Any, windows: Any) -> Any:
    x = np.array(x, widest(x.dtype))
    for inside, taken in _parts(windows.shape, node.attrs[0]):
        x[taken] += windows[inside].astype(x.dtype)
    return x


def _overlap_add_pullback(g: Node, node: Node, inputs: Sequence[Node], wanted: Any) -> Any:
    return [g, slide(g, _sizes(inputs[1], node.attrs[0]), node.attrs[0])]


def _batch_overlap_add(node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
    x, windows = all_batched(inputs, batched)
    return overlap_add(x, windows, node.attrs[0])


SLIDE: Primitive = Primitive(
    "slide",
    Kind.MOVE,
    _slide,
    lambda g, node, inputs, wanted: [
        lambda total: overlap_add(total, cast(g, total.dtype), node.attrs)
    ],
    lambda node, inputs, batched: slide(inputs[0], _sizes(node, node.attrs), node.attrs),
)
OVERLAP_ADD: Primitive = Primitive(
    "overlap_add", Kind.WRITE, _overlap_add, _overlap_add_pullback, _batch_overlap_add, cost=1
)

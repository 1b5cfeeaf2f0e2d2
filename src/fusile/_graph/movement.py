"""Reshape, permute and expand, and the helpers that line batched operands up."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fusile._base.dtypes import DType
from fusile._graph.node import PRIMITIVES, SHAPES_REMEMBERED, Kind, Node, Primitive, Shape
from fusile._graph.sources import iota, literal


def reshape(x: Node, shape: Shape) -> Node:
    return x if x.shape == shape else Node(RESHAPE, (x,), shape, x.dtype)


def permute(x: Node, axes: Sequence[int]) -> Node:
    shape = _permuted(x.shape, axes := tuple(axes))
    return x if shape is None else Node(PERMUTE, (x,), shape, x.dtype, axes)


@lru_cache(SHAPES_REMEMBERED)
def _permuted(shape: Shape, axes: Shape) -> Shape | None:
    return None if axes == tuple(range(len(axes))) else tuple([shape[a] for a in axes])


def expand(x: Node, shape: Shape) -> Node:
    """Broadcast `x`, which may have fewer axes."""
    return x if x.shape == shape else Node(EXPAND, (x,), shape, x.dtype)


def inverse(axes: Sequence[int]) -> list[int]:
    return sorted(range(len(axes)), key=axes.__getitem__)


def move_axis(x: Node, source: int, destination: int) -> Node:
    axes = [a for a in range(x.ndim) if a != source]
    axes.insert(destination, source)
    return permute(x, axes)


def transpose(x: Node) -> Node:
    """Swap the last two axes."""
    last = len(x.shape) - 1
    return permute(x, (*range(last - 1), last, last - 1))


def full(shape: Shape, value: Any, dtype: DType) -> Node:
    return expand(literal(value, dtype), shape)


def zeros_like(x: Node) -> Node:
    return full(x.shape, 0, x.dtype)


def positions(shape: Shape, axis: int) -> Node:
    """Each element's index along `axis`, ready to broadcast to `shape`."""
    return reshape(iota(shape[axis]), tuple(n if a == axis else 1 for a, n in enumerate(shape)))


def sum_to(x: Node, shape: Shape) -> Node:
    """Undo a broadcast from `shape`, by summing."""
    if x.shape == shape:
        return x
    return reshape(PRIMITIVES["sum"](x, _broadcast_axes(shape, x.shape)), shape)


@lru_cache(SHAPES_REMEMBERED)
def _broadcast_axes(shape: Shape, larger: Shape) -> Shape:
    padded = (1,) * (len(larger) - len(shape)) + shape
    return tuple([a for a, n in enumerate(padded) if n != larger[a]])


def batch_size(inputs: Sequence[Node], batched: Sequence[bool]) -> int:
    return next(x.shape[0] for x, marked in zip(inputs, batched) if marked)


def pad_batched(x: Node, ndim: int) -> Node:
    """Give each example of a batched node `ndim` axes, so that it broadcasts as before."""
    return reshape(x, (x.shape[0], *(1,) * (ndim + 1 - x.ndim), *x.shape[1:]))


def all_batched(inputs: Sequence[Node], batched: Sequence[bool]) -> list[Node]:
    """The inputs of a batching rule, each with a batch axis: those without are broadcast."""
    size = batch_size(inputs, batched)
    return [x if marked else expand(x, (size, *x.shape)) for x, marked in zip(inputs, batched)]


RESHAPE: Primitive = Primitive(
    "reshape",
    Kind.MOVE,
    lambda node, x: np.reshape(x, node.shape),
    lambda g, node, inputs, wanted: [reshape(g, inputs[0].shape)],
    lambda node, inputs, batched: reshape(inputs[0], (inputs[0].shape[0], *node.shape)),
)
PERMUTE: Primitive = Primitive(
    "permute",
    Kind.MOVE,
    lambda node, x: np.transpose(x, node.attrs),
    lambda g, node, inputs, wanted: [permute(g, inverse(node.attrs))],
    lambda node, inputs, batched: permute(inputs[0], (0, *(a + 1 for a in node.attrs))),
)
EXPAND: Primitive = Primitive(
    "expand",
    Kind.MOVE,
    lambda node, x: np.broadcast_to(x, node.shape),
    lambda g, node, inputs, wanted: [sum_to(g, inputs[0].shape)],
    lambda node, inputs, batched: expand(
        pad_batched(inputs[0], node.ndim), (inputs[0].shape[0], *node.shape)
    ),
)

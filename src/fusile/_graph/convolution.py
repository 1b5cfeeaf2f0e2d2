"""Convolution and its two adjoints. Each is the gradient of the others.

They stay whole in the graph, so that a back end or an exporter can choose how to do them.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fusile._base.dtypes import COMPLEXES, HALVES, float32, int64
from fusile._graph.batching import batch_all, example
from fusile._graph.elementwise import cast
from fusile._graph.indexing import update, window
from fusile._graph.matmul import matmul
from fusile._graph.movement import batch_size, full, reshape, sum_to, transpose
from fusile._graph.node import Kind, Node, Primitive, Shape
from fusile._graph.sliding import Paces, overlap_add, slide
from fusile._graph.sources import literal


class Geometry(NamedTuple):
    """Images are [batch, channels, *lengths], and filters [out, channels / groups, *sizes]."""

    images: Shape
    filters: Shape
    paces: Paces
    padding: tuple[tuple[int, int], ...]  # before and after, for each axis
    groups: int

    @property
    def padded(self) -> Shape:
        return (*self.images[:2], *[n + sum(p) for n, p in zip(self.images[2:], self.padding)])

    @property
    def results(self) -> Shape:
        axes = zip(self.padded[2:], self.filters[2:], self.paces)
        places = [(n - (size - 1) * gap - 1) // step + 1 for n, size, (step, gap) in axes]
        return self.images[0], self.filters[0], *places


class Convolution(Primitive):
    """Gives one of images, filters and results from the other two, taken in that order."""

    def __init__(self, name: str, gives: str, formula: Callable[..., Node]) -> None:
        super().__init__(name, Kind.COMPOSITE, NotImplemented, self._pullback, self._batch)
        self.gives, self.formula = gives, formula

    def __call__(self, a: Node, b: Node, geometry: Geometry) -> Node:
        if a.dtype in COMPLEXES:
            return self.of_complex(a, b, geometry)
        if a.dtype in HALVES:
            return cast(self(cast(a, float32), cast(b, float32), geometry), a.dtype)
        return Node(self, (a, b), getattr(geometry, self.gives), a.dtype, geometry)

    def _pullback(self, g: Node, node: Node, inputs: Sequence[Node], wanted: Any) -> Any:
        own = _ALL.index(self)
        known = [*inputs[:own], g, *inputs[own:]]
        pairs = [known[:k] + known[k + 1 :] for k in range(3)]
        return [op(a, b, node.attrs) for op, (a, b) in zip(_ALL, pairs) if op is not self]

    def _batch(self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        owner = object()
        operands = [example(x, owner) if marked else x for x, marked in zip(inputs, batched)]
        single = self.formula(*operands, node.attrs)
        return batch_all([single], owner, batch_size(inputs, batched))[0]


def _inside(at: Geometry) -> tuple[list[tuple[int, int]], list[Node]]:
    """The window that the images take up within their padding."""
    steps = [(axis, 1) for axis, pair in enumerate(at.padding, 2) if any(pair)]
    return steps, [literal(at.padding[axis - 2][0], int64) for axis, _ in steps]


def _columns(images: Node, at: Geometry) -> Node:
    """For each image and group, a matrix with one column for each place."""
    steps, starts = _inside(at)
    padded = update(full(at.padded, 0, images.dtype), images, steps, starts, "set")
    shape = (at.images[0], at.groups, math.prod(at.filters[1:]), math.prod(at.results[2:]))
    return reshape(slide(padded, at.filters[2:], at.paces), shape)


def _by_group(x: Node, lead: int, groups: int) -> Node:
    """Split the axis after the first `lead`, and flatten the rest."""
    rows, columns = x.shape[lead] // groups, math.prod(x.shape[lead + 1 :])
    return reshape(x, (*x.shape[:lead], groups, rows, columns))


def _results(images: Node, filters: Node, at: Geometry) -> Node:
    return reshape(matmul(_by_group(filters, 0, at.groups), _columns(images, at)), at.results)


def _images(filters: Node, results: Node, at: Geometry) -> Node:
    columns = matmul(transpose(_by_group(filters, 0, at.groups)), _by_group(results, 1, at.groups))
    windows = reshape(columns, (*at.images[:2], *at.filters[2:], *at.results[2:]))
    images = overlap_add(full(at.padded, 0, results.dtype), windows, at.paces)
    return window(images, at.images, *_inside(at))


def _filters(images: Node, results: Node, at: Geometry) -> Node:
    each = matmul(_by_group(results, 1, at.groups), transpose(_columns(images, at)))
    return reshape(sum_to(each, each.shape[1:]), at.filters)


TO_IMAGES = Convolution("transposed_convolution", "images", _images)
TO_FILTERS = Convolution("convolution_filters", "filters", _filters)
CONVOLVE = Convolution("convolution", "results", _results)
_ALL = [TO_IMAGES, TO_FILTERS, CONVOLVE]

"""Convolution and its two adjoints. Each is the gradient of the others.

They stay whole in the graph, so that a back end or an exporter can choose how to do them.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from fusile._base.dtypes import COMPLEXES, HALVES, float32, int64
from fusile._graph.batching import batch_all, example
from fusile._graph.elementwise import cast
from fusile._graph.indexing import update, window
from fusile._graph.matmul import matmul
from fusile._graph.movement import batch_size, full, permute, reshape, sum_to, transpose
from fusile._graph.node import Kind, Node, Primitive, Shape
from fusile._graph.sliding import StridesDilations, overlap_add, places_of, slide
from fusile._graph.sources import literal

_T = TypeVar("_T")


class Options(NamedTuple):
    """The attrs of a convolution: all of its geometry but the shapes."""

    strides_dilations: StridesDilations
    padding: tuple[tuple[int, int], ...]  # before and after, for each axis
    groups: int
    strips: int = 1  # the formulas take the first axis of the places in this many equal parts


class Geometry(NamedTuple):
    """Images are [batch, channels, *lengths], and filters [out, channels / groups, *sizes]."""

    images: Shape
    filters: Shape
    results: Shape
    strides_dilations: StridesDilations
    padding: tuple[tuple[int, int], ...]
    groups: int
    strips: int = 1

    @classmethod
    def of(cls, images: Shape, filters: Shape, *options: Any) -> "Geometry":
        """With the results that these shapes and `Options` give."""
        at = cls(images, filters, (), *options)
        places = places_of(at.padded[2:], filters[2:], at.strides_dilations)
        return at._replace(results=(images[0], filters[0], *places))

    @property
    def padded(self) -> Shape:
        return (*self.images[:2], *[n + sum(p) for n, p in zip(self.images[2:], self.padding)])


class Convolution(Primitive):
    """Gives one of images, filters and results from the other two, taken in that order."""

    def __init__(self, name: str, gives: str, formula: Callable[..., Node]) -> None:
        super().__init__(name, Kind.COMPOSITE, NotImplemented, self._pullback, self._batch)
        self._own, self._formula = Geometry._fields.index(gives), formula

    def __call__(self, a: Node, b: Node, geometry: Geometry) -> Node:
        if a.dtype in COMPLEXES:
            return self.of_complex(a, b, geometry)
        if a.dtype in HALVES:
            return cast(self(cast(a, float32), cast(b, float32), geometry), a.dtype)
        shape: Any = geometry[self._own]
        return Node(self, (a, b), shape, a.dtype, Options(*geometry[3:]))

    def in_order(self, result: _T, operands: Sequence[_T]) -> list[_T]:
        """Whichever of these stand for the images, the filters and the results."""
        return [*operands[: self._own], result, *operands[self._own :]]

    def operands(self, all_three: Sequence[_T]) -> list[_T]:
        """The inverse of `in_order`, without the result."""
        return [x for k, x in enumerate(all_three) if k != self._own]

    def geometry(self, result: Node, operands: Sequence[Node]) -> Geometry:
        images, filters, results = [x.shape for x in self.in_order(result, operands)]
        return Geometry(images, filters, results, *result.attrs)

    def formula(self, node: Node) -> Node:
        return self._formula(*node.inputs, self.geometry(node, node.inputs))

    def _pullback(self, g: Node, node: Node, inputs: Sequence[Node], wanted: Any) -> Any:
        known, at = self.in_order(g, inputs), self.geometry(node, inputs)
        pairs = [known[:k] + known[k + 1 :] for k in range(3)]
        return [op(a, b, at) for op, (a, b) in zip(_ALL, pairs) if op is not self]

    def _batch(self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        owner = object()
        operands = [example(x, owner) if marked else x for x, marked in zip(inputs, batched)]
        single = self._formula(*operands, self.geometry(node, operands))
        return batch_all([single], owner, batch_size(inputs, batched))[0]


def _inside(at: Geometry) -> tuple[list[tuple[int, int]], list[Node]]:
    """The window that the images take up within their padding."""
    steps = [(axis, 1) for axis, pair in enumerate(at.padding, 2) if any(pair)]
    return steps, [literal(at.padding[axis - 2][0], int64) for axis, _ in steps]


def _strip(at: Geometry) -> tuple[Shape, Shape, StridesDilations]:
    """The places in a strip, and its sizes, strides and dilations as a window of the image."""
    height, (step, gap) = at.results[2] // at.strips, at.strides_dilations[0]
    sizes = ((height - 1) * step + (at.filters[2] - 1) * gap + 1, *at.padded[3:])
    return (height, *at.results[3:]), sizes, ((height * step, 1), *[(1, 1)] * (len(sizes) - 1))


def _columns(images: Node, at: Geometry) -> Node:
    """For each image, group and strip, a matrix with one column for each place."""
    (places, sizes, strides_dilations), lead = _strip(at), (at.images[0], at.groups)
    x = update(full(at.padded, 0, images.dtype), images, *_inside(at), "set")
    if at.strips > 1:
        x = reshape(slide(x, sizes, strides_dilations), (*lead, at.filters[1], *sizes, at.strips))
        x = permute(x, [0, 1, x.ndim - 1, *range(2, x.ndim - 1)])
    shape = (*lead, at.strips, math.prod(at.filters[1:]), math.prod(places))
    return reshape(slide(x, at.filters[2:], at.strides_dilations, places), shape)


def _overlapped(columns: Node, at: Geometry) -> Node:
    """The adjoint of `_columns`."""
    (places, sizes, strides_dilations), lead = _strip(at), (*columns.shape[:3], at.filters[1])
    if at.strips > 1:
        windows = reshape(columns, (*lead, *at.filters[2:], *places))
        x = overlap_add(full((*lead, *sizes), 0, columns.dtype), windows, at.strides_dilations)
        x = permute(x, [0, 1, *range(3, x.ndim), 2])
        windows = reshape(x, (*at.images[:2], *sizes, at.strips, *[1] * (len(sizes) - 1)))
    else:
        windows, strides_dilations = (
            reshape(columns, (*at.images[:2], *at.filters[2:], *places)),
            at.strides_dilations,
        )
    padded = overlap_add(full(at.padded, 0, columns.dtype), windows, strides_dilations)
    return window(padded, at.images, *_inside(at))


def _rows(filters: Node, at: Geometry) -> Node:
    """For each group, a matrix with one row for each filter."""
    return reshape(filters, (at.groups, 1, at.filters[0] // at.groups, math.prod(at.filters[1:])))


def _by_strip(results: Node, at: Geometry) -> Node:
    """As the product of `_rows` and `_columns` has them."""
    shape = (at.images[0], at.groups, at.filters[0] // at.groups, at.strips)
    return permute(reshape(results, (*shape, math.prod(_strip(at)[0]))), _SWAP_STRIPS)


def _results(images: Node, filters: Node, at: Geometry) -> Node:
    product = matmul(_rows(filters, at), _columns(images, at))
    return reshape(permute(product, _SWAP_STRIPS), at.results)


def _images(filters: Node, results: Node, at: Geometry) -> Node:
    return _overlapped(matmul(transpose(_rows(filters, at)), _by_strip(results, at)), at)


def _filters(images: Node, results: Node, at: Geometry) -> Node:
    each = matmul(_by_strip(results, at), transpose(_columns(images, at)))
    return reshape(sum_to(each, (at.groups, 1, *each.shape[3:])), at.filters)


_SWAP_STRIPS = (0, 1, 3, 2, 4)  # with filters
TO_IMAGES = Convolution("transposed_convolution", "images", _images)
TO_FILTERS = Convolution("convolution_filters", "filters", _filters)
CONVOLVE = Convolution("convolution", "results", _results)
_ALL = [TO_IMAGES, TO_FILTERS, CONVOLVE]

"""Convolution with 3 × 3 filters by Winograd's F(2 × 2, 3 × 3), as a formula of other primitives.

The results are cut into squares of 2 × 2, each of which reads a patch of 4 × 4 pixels. Patches and
filters are both turned into 16 sums, and a square then takes 16 products in place of 36. For each
of the 16 those make one matrix product over the channels, which go last so that every sum runs
along whole vectors.

Larger squares would save more. But they round worse, and an infinite pixel would reach results
whose windows do not hold it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from fusile._base.dtypes import FLOATS, DType, int64
from fusile._compiler import thresholds
from fusile._graph.convolution import CONVOLVE, TO_FILTERS, TO_IMAGES, Geometry
from fusile._graph.elementwise import SHIFT_RIGHT, cast
from fusile._graph.indexing import gather, update, window
from fusile._graph.matmul import matmul
from fusile._graph.movement import full, move_axis, permute, reshape, sum_to, transpose
from fusile._graph.node import Node, Shape
from fusile._graph.sliding import slide
from fusile._graph.sources import empty, iota, literal

_T = TypeVar("_T")
_Matrix: TypeAlias = Sequence[Sequence[float]]

# Along one axis, the results are _TO_SQUARE @ ((_FROM_FILTER @ taps) * (_FROM_PATCH @ pixels)).
_FROM_PATCH = ((1, 0, -1, 0), (0, 1, 1, 0), (0, 1, -1, 0), (0, -1, 0, 1))
_FROM_FILTER = ((1, 0, 0), (0.5, 0.5, 0.5), (-0.5, 0.5, -0.5), (0, 0, 1))
_TO_SQUARE = ((1, 1, 1, 0), (0, 1, -1, 1))


class _Squares(NamedTuple):
    """How the squares that cover a batch of maps are shared among matrix products."""

    batch: int
    strips: int  # in each map
    down: int  # squares in a strip
    across: int
    is_folded: bool  # one product takes them all, and not only those of one strip

    @classmethod
    def covering(cls, maps: Shape, at: Geometry) -> "_Squares":
        down, across = [(n + 1) // 2 for n in maps[2:]]
        wanted = max(thresholds.STRIP_SQUARES, *at.filters[:2])
        strips = 1
        if type(down) is type(across) is int and down * across >= 2 * wanted:
            strips = -(-down // -(-wanted // across))
        is_folded = down * across < max(thresholds.MAP_SQUARES, *at.filters[:2])
        return cls(maps[0], strips, (down + strips - 1) // strips, across, is_folded)

    @property
    def shape(self) -> Shape:
        return (self.batch * self.strips, self.down, self.across)


def suits_winograd(at: Geometry, dtype: DType) -> bool:
    """Whether it applies, and the products that it saves outweigh the sums that it adds."""
    if at.filters[2:] != (3, 3) or at.strides_dilations != ((1, 1), (1, 1)) or at.groups > 1:
        return False
    if dtype not in FLOATS or not all(0 <= n <= 2 for pair in at.padding for n in pair):
        return False
    out, channels = at.filters[:2]
    squares = at.results[0] * math.prod(n // 2 for n in at.results[2:])
    is_wide = out * channels >= thresholds.WINOGRAD_CHANNELS * (out + channels)
    return is_wide and squares >= thresholds.WINOGRAD_SQUARES and min(at.images) > 0


def by_winograd(convolution: Node, at: Geometry) -> Node:
    """The formula for any of the three convolution primitives."""
    formulas: dict[Any, Callable[[Node, Node, Sequence[int], Geometry], Node]]
    formulas = {CONVOLVE: _results, TO_IMAGES: _images, TO_FILTERS: _filters}
    (a, b), before = convolution.inputs, [n for n, _ in at.padding]
    return formulas[convolution.op](a, b, before, at)


def _results(images: Node, filters: Node, before: Sequence[int], at: Geometry) -> Node:
    squares = _Squares.covering(at.results, at)
    sums = _patch_sums(images, before, squares, _FROM_PATCH)
    return _maps(matmul(sums, transpose(_filter_sums(filters))), squares, _TO_SQUARE, at.results)


def _images(filters: Node, results: Node, before: Sequence[int], at: Geometry) -> Node:
    """A convolution of the results with the filters flipped."""
    squares = _Squares.covering(at.images, at)
    sums = _patch_sums(results, [2 - n for n in before], squares, _flipped(_FROM_PATCH))
    to_square = [_flipped(row) for row in _TO_SQUARE]
    return _maps(matmul(sums, _filter_sums(filters)), squares, to_square, at.images)


def _filters(images: Node, results: Node, before: Sequence[int], at: Geometry) -> Node:
    """The adjoint of `_results`.

    Any order of the sums would do. In that of `_results` they would be found equal to its own, and
    be kept from the forward pass at four times the size of the images.
    """
    squares = _Squares.covering(at.results, at)
    patches = _patch_sums(images, before, squares, _flipped(_FROM_PATCH))
    # A square is taken as the middle of a patch, to share the padded copy that `_images` makes.
    from_square = _flipped([(0, *column, 0) for column in zip(*_TO_SQUARE)])
    each = matmul(transpose(_patch_sums(results, (1, 1), squares, from_square)), patches)
    pairs = math.prod(at.filters[:2])
    sums = reshape(sum_to(each, (16, *at.filters[:2])), (4, 4, pairs))
    taps = _stored(_transformed(sums, 0, list(zip(*_flipped(_FROM_FILTER)))))
    return reshape(_stored(transpose(reshape(taps, (9, pairs)))), at.filters)


def _flipped(sums: Sequence[_T]) -> list[_T]:
    """A flipped filter has the same four sums, but the first and the last change places."""
    return [sums[k] for k in (3, 1, 2, 0)]


def _filter_sums(filters: Node) -> Node:
    """As [16, out, channels]."""
    pairs = math.prod(filters.shape[:2])
    taps = _stored(reshape(transpose(reshape(filters, (pairs, 9))), (3, 3, pairs)))
    return reshape(_stored(_transformed(taps, 0, _FROM_FILTER)), (16, *filters.shape[:2]))


def _patch_sums(maps: Node, before: Sequence[int], squares: _Squares, matrix: _Matrix) -> Node:
    """As [strips, 16, squares, channels], without the first axis if the batch is folded."""
    (count, down, across), channels = squares.shape, maps.shape[1]
    height, width = 2 * down + 2, 2 * across + 2
    # Whole rows move first: the channels of a map are often so far apart as to share a cache set.
    zeros = full((squares.batch, 2 * down * squares.strips + 2, channels, width), 0, maps.dtype)
    starts = [literal(n, int64) for n in before]
    x = update(zeros, move_axis(maps, 1, 2), [(1, 1), (3, 1)], starts, "set")
    x = _windows(transpose(x), 1, height, 2 * down, squares.strips)
    x = _stored(reshape(move_axis(x, 2, 1), (count, height, width, channels)))
    x = _stored(_mixed(_windows(x, 1, 4, 2, down), 1, matrix))
    sums = move_axis(_mixed(_windows(x, 3, 4, 2, across), 3, matrix), 3, 2)
    if squares.is_folded:
        return reshape(move_axis(sums, 0, 2), (16, count * down * across, channels))
    return reshape(sums, (count, 16, down * across, channels))


def _maps(products: Node, squares: _Squares, matrix: _Matrix, shape: Shape) -> Node:
    """From products that are laid out as `_patch_sums` are."""
    (count, down, across), channels = squares.shape, shape[1]
    if squares.is_folded:
        x = move_axis(reshape(products, (4, 4, count, down, across, channels)), 2, 0)
    else:
        x = reshape(products, (count, 4, 4, down, across, channels))
    x = permute(_transformed(x, 1, matrix), (0, 3, 1, 4, 2, 5))
    x = _stored(reshape(x, (count, 2 * down, 2 * across, channels)))
    if squares.strips > 1:  # while the strip is in cache
        x = transpose(_stored(transpose(x)))
    x = reshape(x, (squares.batch, 2 * down * squares.strips, 2 * across, channels))
    return _stored(window(move_axis(x, 3, 1), shape, [(2, 1), (3, 1)], [literal(0, int64)] * 2))


def _windows(x: Node, axis: int, size: int, step: int, count: int) -> Node:
    """`x` with two axes in place of one: the place within a window, then the window."""
    windows = slide(move_axis(x, axis, x.ndim - 1), (size,), ((step, 1),), (count,))
    return move_axis(move_axis(windows, x.ndim, axis), x.ndim, axis)


def _transformed(x: Node, axis: int, matrix: _Matrix) -> Node:
    """`x` with the matrix applied along `axis` and the next."""
    return _mixed(_mixed(x, axis, matrix), axis + 1, matrix)


def _mixed(x: Node, axis: int, matrix: _Matrix) -> Node:
    """`x` with the matrix applied along `axis`. A row reads nothing where it has a zero."""
    rows = [[(k, factor) for k, factor in enumerate(row) if factor] for row in matrix]
    most, shape = max(map(len, rows)), (len(rows), *[1] * (x.ndim - axis - 1))
    rows = [row + [(row[0][0], 0)] * (most - len(row)) for row in rows]
    tables = _tables([entry for column in zip(*rows) for entry in column], x.dtype)
    terms = []
    for start in range(0, most * len(rows), len(rows)):
        places, factors = (window(t, shape[:1], [(0, 1)], [literal(start, int64)]) for t in tables)
        terms.append(move_axis(gather(x, [axis], [places]), 0, axis) * reshape(factors, shape))
    return sum(terms[1:], terms[0])


def _tables(entries: Sequence[tuple[int, float]], dtype: DType) -> tuple[Node, Node]:
    """Vectors of up to 12 places from 0 to 3, and of as many factors: halves from -1 to 1.

    A graph's constants are single numbers, so these are the digits of one, in base 32. They are
    read from memory, so that the loops of different matrices have the same code.
    """
    number = sum((k + 4 * int(2 * factor + 2)) << 5 * n for n, (k, factor) in enumerate(entries))
    digits = _stored(SHIFT_RIGHT(literal(number, int64), 5 * iota(len(entries))))
    return digits & 3, cast(digits & 28, dtype) / 8 - 1


def _stored(x: Node) -> Node:
    """`x`, in memory and in C order."""
    return update(empty(x.shape, x.dtype), x, [(x.ndim - 1, 1)], [literal(0, int64)], "fill")

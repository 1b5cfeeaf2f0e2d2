"""Classes of sizes. A graph is compiled once for a class, with symbols in place of its sizes.

A class depends on the graph and its sizes alone, never on those that came before. So the same
shapes always get the same kernels, and the same bits.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from fusile._compiler import thresholds
from fusile._compiler.shapes import Length, Shapes
from fusile._compiler.thresholds import Machine
from fusile._graph.dims import Dim, Formulas, Symbols, value_of
from fusile._graph.graph import Graph
from fusile._graph.indexing import TINY_AXIS
from fusile._graph.node import Shape
from fusile._graph.sources import Several

_NO_LIMIT = 1 << 62


def _by_value(function: Callable[[Any, Any], Any]) -> Any:
    return lambda self, other: function(self.value, value_of(other))


class Estimate(Dim):
    """A size in the compiler. Its `value` is that for the largest sizes of the class.

    `<`, `>` and `/` use the values, so they may guide a choice but prove nothing. `==` holds only
    where it does for all sizes. It has no `__index__`, so it cannot pass for its value by mistake.
    """

    __slots__ = ()

    __lt__, __le__ = _by_value(operator.lt), _by_value(operator.le)
    __gt__, __ge__ = _by_value(operator.gt), _by_value(operator.ge)
    __truediv__ = _by_value(operator.truediv)
    __rtruediv__ = _by_value(lambda value, other: other / value)

    def with_number(self, function: Callable[[Any, Any], Any], other: Any, swap: bool) -> Any:
        if type(other) is not float:
            return NotImplemented
        return function(other, self.value) if swap else function(self.value, other)

    def __abs__(self) -> Any:
        return self if self.value >= 0 else -self


def size_range(size: int) -> tuple[int, int]:
    """The least and the greatest length that share a plan with this one."""
    below = max(n for n in (TINY_AXIS, *thresholds.SIZE_CLASSES) if n < size)
    above = [n for n in thresholds.SIZE_CLASSES if n >= size]
    greatest = above[0] if above else 1 << (size - 1).bit_length()
    return (below if above else greatest // 2) + 1, greatest


class SizeClass:
    """Tells whether some shapes are in the class, and what its symbols then are."""

    def __init__(self, symbolic: Symbolic) -> None:
        self._readings, self._symbols = symbolic.readings, symbolic.symbol_readings
        distinct = {shape: k for k, shape in enumerate(dict.fromkeys(symbolic.shapes))}
        self._which = list(map(distinct.__getitem__, symbolic.shapes))
        self._limits = list(symbolic.limits.values())
        ends = itertools.accumulate(map(len, distinct), initial=len(self._limits))
        self._slices = list(itertools.starmap(slice, itertools.pairwise(ends)))
        sizes = itertools.chain(symbolic.limits, *distinct)
        self._formulas = Formulas.of(symbolic.symbols, sizes)

    def symbols(self, shapes: list[Shape]) -> list[int] | None:
        """`shapes` are `all_shapes()` of a graph with the same entries and ranks."""
        read: list[int] = []
        for function, a, b in self._readings:
            read.append(function(shapes, read, a, b))
        symbols = [read[k] for k in self._symbols]
        sizes = self._formulas(symbols)
        for size, (least, greatest) in zip(sizes, self._limits):
            if not least <= size <= greatest:
                return None
        distinct = [tuple(sizes[part]) for part in self._slices]
        return symbols if list(map(distinct.__getitem__, self._which)) == shapes else None


# The ways to read a size: from a shape, or as a quotient of earlier readings.
def _axis(shapes: list[Shape], read: list[int], position: int, axis: int) -> int:
    return shapes[position][axis]


def _constant(shapes: list[Shape], read: list[int], size: int, _: int) -> int:
    return size


def _quotient(shapes: list[Shape], read: list[int], whole: int, part: int) -> int:
    return read[whole] // (read[part] or 1)


class Symbolic:
    """A graph whose sizes are `Estimate`s. `values` has its symbols' real values."""

    def __init__(self, graph: Graph, machine: Machine) -> None:
        self.symbols, self.values = Symbols(Estimate), list[int]()
        self.limits: dict[Any, tuple[int, int]] = {}
        self.readings: list[tuple[Any, int, int]] = []
        self.symbol_readings: list[int] = []
        self._sizes: dict[Length, Any] = {}
        self._read: dict[Length | int, int] = {}
        self._open: set[Length] = set()
        found = Shapes(graph, machine)
        distinct = {own: tuple(map(self._size, own)) for own in dict.fromkeys(found.shapes)}
        self.shapes = list(map(distinct.__getitem__, found.shapes))
        for factors, greatest in found.limits:
            self._limit(self._product(factors), 0, greatest)
        count = len(graph.entries)
        rest = iter(self.shapes[count:])
        calls = [
            Several((tuple([(next(rest), t) for _, t in x[0]]), k)) if type(x) is Several else k
            for k, x in enumerate(graph.calls)
        ]
        self.graph = graph._replace(shapes=tuple(self.shapes[:count]), calls=tuple(calls))

    def description(self) -> str:
        """Text that is the same for all the graphs of a class, in any process."""
        distinct = {shape: k for k, shape in enumerate(dict.fromkeys(self.shapes))}
        entries = [(op.name, t.char, *rest) for op, t, *rest in self.graph.entries]
        which = list(map(distinct.__getitem__, self.shapes))
        return repr((entries, self.graph[1:3], [*distinct], which, self.limits))

    def _size(self, x: Length | int) -> Any:
        if isinstance(x, int):
            return x
        if x not in self._sizes:
            self._open.add(x)
            if x.factors is not None:
                self._sizes[x] = self._product(x.leaves())
            elif x.formula is not None and self._open.isdisjoint(x.formula[0].leaves()):
                source, offset, step = x.formula
                self._sizes[x] = (self._size(source) + offset) // step
                self._limit(self._sizes[x], TINY_AXIS + 1, _NO_LIMIT)
            else:
                least, greatest = size_range(x.value)
                self._sizes[x] = self.symbols.symbol(greatest, least, x.value)
                self._limit(self._sizes[x], least, greatest)
                self.values.append(x.value)
                self.symbol_readings.append(self._reading(x))
            self._open.remove(x)
        return self._sizes[x]

    def _product(self, factors: Sequence[Length | int]) -> Any:
        return math.prod(map(self._size, factors))

    def _limit(self, size: Any, least: int, greatest: int) -> None:
        if type(size) is not int:
            low, high = self.limits.get(size, (least, greatest))
            self.limits[size] = max(low, least), min(high, greatest)

    def _reading(self, x: Length | int) -> int:
        if x not in self._read:
            if isinstance(x, int):
                self.readings.append((_constant, x, 0))
            elif x.is_quotient:
                whole, part = map(self._reading, x.origin)
                self.readings.append((_quotient, whole, part))
            else:
                self.readings.append((_axis, *x.origin))
            self._read[x] = len(self.readings) - 1
        return self._read[x]

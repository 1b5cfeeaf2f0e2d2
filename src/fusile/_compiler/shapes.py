"""Infers which of a graph's sizes must be equal, or products of others, whatever they are.

Each axis longer than `TINY_AXIS` starts as a variable, and each op unifies some of them. Two axes
that merely happen to be equally long stay apart, so a coincidence needs no plan of its own.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from fusile._compiler import thresholds
from fusile._compiler.strips import windows_for_strips
from fusile._compiler.thresholds import Machine
from fusile._graph.convolution import CONVOLVE, Convolution, Geometry
from fusile._graph.graph import Graph
from fusile._graph.indexing import GATHER, SCATTER, TINY_AXIS, UPDATE, WINDOW
from fusile._graph.lapack import LapackOp
from fusile._graph.movement import EXPAND, PERMUTE, RESHAPE
from fusile._graph.node import Kind, Shape
from fusile._graph.routine import ROUTINE
from fusile._graph.sliding import OVERLAP_ADD, SLIDE
from fusile._graph.sources import Several

_ages = itertools.count()


class Length:
    """A size that may vary. `value` is what it is in the graph at hand."""

    __slots__ = ("age", "factors", "formula", "is_quotient", "origin", "value")

    def __init__(self, value: int, origin: tuple[Any, Any], is_quotient: bool = False) -> None:
        """`origin` is the position of a shape and an axis, or else a dividend and a divisor."""
        self.value, self.origin, self.is_quotient = value, origin, is_quotient
        self.age = next(_ages)
        self.factors: list[Factor] | None = None  # the outermost first, once they are known
        self.formula: tuple[Length, int, int] | None = None  # it is (length + offset) // step

    def leaves(self) -> list[Factor]:
        """Its factors that are constants, or have none of their own."""
        if self.factors is None:
            return [self]
        self.factors = _leaves(self.factors)
        return self.factors


Factor: TypeAlias = Length | int
Axes: TypeAlias = tuple[Factor, ...]


def _value(x: Factor) -> int:
    return x if isinstance(x, int) else x.value


def _leaves(factors: Sequence[Factor]) -> list[Factor]:
    found, stack = [], list(factors[::-1])
    while stack:
        if isinstance(x := stack.pop(), Length) and x.factors is not None:
            stack += x.factors[::-1]
        elif x != 1:
            found.append(x)
    return found


def specialise(factors: Sequence[Factor]) -> None:
    """Make constants of these sizes."""
    for x in _leaves(factors):
        if isinstance(x, Length):
            x.factors = [x.value]


def unify(first: Sequence[Factor], second: Sequence[Factor]) -> None:
    """Note that two runs of axes cover the same elements, as on the two sides of a reshape."""
    a, b = list(first[::-1]), list(second[::-1])
    while (x := _next_leaf(a)) and (y := _next_leaf(b)):
        if _value(x) < _value(y):
            x, y, a, b = y, x, b, a
        if _value(x) % _value(y):
            _specialise_until_level(x, y, a, b)
        elif isinstance(x, int):
            specialise([y])
            a.append(x // _value(y))
        elif x.value > _value(y):
            size = x.value // _value(y)
            rest = size if size <= TINY_AXIS else Length(size, (x, y), is_quotient=True)
            x.factors = [y, rest]
            a.append(rest)
        elif x is not y:
            _join(x, y)


def _next_leaf(stack: list[Factor]) -> Factor:
    """Or 0 if there is none."""
    while stack:
        if isinstance(x := stack.pop(), Length) and x.factors is not None:
            stack += x.leaves()[::-1]
        elif x != 1:
            return x
    return 0


def _specialise_until_level(x: Factor, y: Factor, a: list[Factor], b: list[Factor]) -> None:
    """Axes that cut across each other, as 2 × 3 and 3 × 2 do, have no common factors to vary."""
    specialise([x, y])
    left, right = _value(x), _value(y)
    while left != right:
        specialise([more := _next_leaf(a if left < right else b)])
        left, right = (left * _value(more), right) if left < right else (left, right * _value(more))


def _join(x: Length, y: Factor) -> None:
    if isinstance(y, Length):
        x, y = (x, y) if x.age > y.age else (y, x)
        y.formula = y.formula or x.formula
    x.factors = [y]


def _same(first: Iterable[Factor], second: Iterable[Factor]) -> None:
    for x, y in zip(first, second):
        if x is not y:
            assert _value(x) == _value(y)
            unify([x], [y])


def _broadcast(operand: Axes, result: Axes) -> None:
    for x, y in zip(operand[::-1], result[::-1]):
        if x is not y and x != 1:
            _same([x], [y])


def _without(shape: Axes, axes: Sequence[int]) -> list[Factor]:
    return [x for a, x in enumerate(shape) if a not in axes]


class Shapes:
    """`shapes` has the axes of each of the graph's `all_shapes()`.

    Each of `limits` is some factors, and a bound on their product that the plan will rely on.
    """

    def __init__(self, graph: Graph, machine: Machine) -> None:
        self._machine, self.limits = machine, list[tuple[Axes, int]]()
        count, real = len(graph.entries), graph.all_shapes()
        extra = [_fresh(real[k], k) for k in range(count, len(real))]
        rest = iter(extra)
        results = [[next(rest) for _ in x[0]] if type(x) is Several else [] for x in graph.calls]
        self.shapes: list[Axes] = []
        for position, (op, _, attrs, *inputs) in enumerate(graph.entries):
            operands = [self.shapes[k] for k in inputs]
            is_like_first = op.kind in (Kind.MAP, Kind.WRITE) and real[inputs[0]] == real[position]
            own = operands[0] if is_like_first else _fresh(real[position], position)
            self.shapes.append(own)
            if op.kind is Kind.RESULT:
                source, _, call = graph.entries[inputs[0]][:3]
                _same(own, call[0][attrs][0] if source is ROUTINE else results[call.number][attrs])
            elif isinstance(op, Convolution):
                self._convolution(op, op.in_order(own, operands), attrs)
            elif isinstance(op, LapackOp) and machine.unrolls_matrices:
                if op.unrolls([real[k] for k in inputs], graph.entries[inputs[0]][1]):
                    _small_matrices(results[attrs.number] or [own], operands)
            elif rule := _RULES.get(op) or _RULES.get(op.kind):
                rule(own, operands, attrs)
        self.shapes += extra

    def _convolution(self, op: Convolution, shapes: list[Axes], options: Any) -> None:
        images, filters, results = shapes
        specialise([images[1], *filters, results[1]])
        _same(images[:1], results[:1])
        at = Geometry._make([*[tuple(map(_value, shape)) for shape in shapes], *options])
        axes = zip(images[2:], results[2:], at.filters[2:], at.strides_dilations, at.padding)
        for length, places, size, (step, gap), padding in axes:
            offset = sum(padding) - (size - 1) * gap - 1 + step
            if op is CONVOLVE or (offset, step) == (0, 1):
                _derive(places, length, offset, step)
        if (windows := windows_for_strips(at)) and not self._machine.has_blas:
            if windows >= 2 * thresholds.STRIP:
                specialise(images[2:] + results[2:])
            else:
                self.limits.append(((*filters[1:], *results[2:]), 2 * thresholds.STRIP - 1))


def _fresh(shape: Shape, position: int) -> Axes:
    return tuple([n if n <= TINY_AXIS else Length(n, (position, a)) for a, n in enumerate(shape)])


def _derive(places: Factor, length: Factor, offset: int, step: int) -> None:
    """Nothing relies on this but the classes: a size that follows another needs none of its own."""
    if (offset, step) == (0, 1):
        _same([places], [length])
    elif isinstance(places, Length) and isinstance(length, Length):
        places.formula = places.formula or (length, offset, step)


def _small_matrices(results: list[Axes], operands: list[Axes]) -> None:
    """Their code depends on their sizes, but not on how many there are."""
    rank = max(map(len, operands)) - 2
    stacks = [x[:-2] for x in operands] + [x[:rank] for x in results]
    specialise([n for x, stack in zip(operands + results, stacks) for n in x[len(stack) :]])
    _map(stacks[-1], stacks, None)


# The rules take the axes of an op's result, those of its operands, and its attrs.


def _map(own: Axes, operands: list[Axes], attrs: Any) -> None:
    for x in operands:
        if x is not own:
            _broadcast(x, own)


def _reduce(own: Axes, operands: list[Axes], attrs: Any) -> None:
    _broadcast(own, operands[0])


def _matmul(own: Axes, operands: list[Axes], attrs: Any) -> None:
    a, b = operands
    _map(own[:-2], [a[:-2], b[:-2]], None)
    _same([a[-2], a[-1], b[-1]], [own[-2], b[-2], own[-1]])


def _reshape(own: Axes, operands: list[Axes], attrs: Any) -> None:
    if 0 not in own:
        unify(operands[0], own)


def _window(part: Axes, whole: Axes, steps: Any) -> None:
    axes = [axis for axis, _ in steps]
    _same(_without(part, axes), _without(whole, axes))


def _gather(picked: Axes, whole: Axes, indices: list[Axes], axes: Any) -> None:
    picks = len(picked) - len(whole) + len(axes)
    _same(picked[picks:], _without(whole, axes))
    _map(picked[:picks], indices, None)


def _windows(windows: Axes, whole: Axes, strides_dilations: Any) -> None:
    lead = len(whole) - (rank := len(strides_dilations))
    _same(windows[:lead], whole[:lead])
    specialise(sizes := windows[lead:-rank])
    axes = zip(windows[-rank:], whole[lead:], sizes, strides_dilations)
    for places, length, size, (step, gap) in axes:
        _derive(places, length, step - 1 - (_value(size) - 1) * gap, step)


_RULES: dict[Any, Callable[[Axes, list[Axes], Any], None]] = {
    Kind.MAP: _map,
    Kind.REDUCE: _reduce,
    Kind.MATMUL: _matmul,
    EXPAND: _map,
    RESHAPE: _reshape,
    PERMUTE: lambda own, xs, order: _same(own, [xs[0][a] for a in order]),
    WINDOW: lambda own, xs, steps: _window(own, xs[0], steps),
    UPDATE: lambda own, xs, attrs: _window(xs[1], own, attrs[0]),
    GATHER: lambda own, xs, axes: _gather(own, xs[0], xs[1:], axes),
    SCATTER: lambda own, xs, attrs: _gather(xs[1], own, xs[2:], attrs[0]),
    SLIDE: lambda own, xs, attrs: _windows(own, xs[0], attrs),
    OVERLAP_ADD: lambda own, xs, attrs: _windows(xs[1], own, attrs[0]),
    ROUTINE: lambda own, xs, attrs: specialise(
        [n for x in xs for n in x]
    ),  # its attrs hold its sizes
}

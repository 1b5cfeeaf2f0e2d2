"""Writes a node's element as an expression of loop axes, through all that is not stored."""

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np

from fusile._base.dtypes import bool_, int64
from fusile._compiler.simplify import keeps_axes, without_units
from fusile._compiler.stage import Access, Affine, Expr, Expressions, LogicalBuffer, Role, layout
from fusile._graph.dims import is_provably_at_least
from fusile._graph.indexing import CHECK_INDEX, GATHER, TINY_AXIS, WINDOW
from fusile._graph.movement import EXPAND, PERMUTE, RESHAPE
from fusile._graph.node import Kind, Node, Shape, topological
from fusile._graph.reductions import Reduction
from fusile._graph.sliding import SLIDE, StridesDilations
from fusile._graph.sources import EMPTY, IOTA, LITERAL
from fusile._graph.special import SECOND

Index: TypeAlias = tuple[Affine, ...]

_ZERO = Affine()


class Split(Exception):
    """The loop axis `args[0]` should be two, the inner one of length `args[1]`."""


def access(buffer: LogicalBuffer, shape: Shape, index: Sequence[Affine]) -> Access:
    return Access(buffer, without_units(shape), tuple([i for i, n in zip(index, shape) if n != 1]))


def broadcast(index: Sequence[Affine], shape: Shape) -> Index:
    """The index into an operand of this shape."""
    return tuple([_ZERO if n == 1 else i for i, n in zip(index[len(index) - len(shape) :], shape)])


def slid_index(strides_dilations: StridesDilations, index: Index) -> Index:
    """From an element of a sliding window to the element of the array."""
    rank = len(strides_dilations)
    axes = zip(index[-2 * rank : -rank], index[-rank:], strides_dilations)
    joined = [Affine.total([(k, gap), (place, step)]) for k, place, (step, gap) in axes]
    return (*index[: -2 * rank], *joined)


class Inliner:
    def __init__(
        self,
        homes: dict[Node, LogicalBuffer],
        expressions: Expressions,
        extents: Sequence[int],
        splittable: Sequence[bool],
    ) -> None:
        self._homes, self._make = homes, expressions.make
        self._extents, self._splittable = extents, splittable
        self._known: dict[tuple[Node, Index], Expr] = {}

    def value(self, node: Node, index: Index) -> Expr:
        key = (node, index)
        return self._known.get(key) or self._known.setdefault(key, self._value(node, index))

    def _value(self, node: Node, index: Index) -> Expr:
        op = node.op
        if node in self._homes:
            return self._load(self._homes[node], node.shape, index)
        if op is LITERAL or op is EMPTY:
            return self._make("literal", node.dtype, (), node.attrs or bytes(node.dtype.itemsize))
        if op is IOTA:
            return self._number(index[0])
        if op.kind is Kind.MAP:
            return self._map(node, index)
        x = node.inputs[0]
        if isinstance(op, Reduction):
            points = [
                [Affine(constant=k) for k in range(n)] if a in node.attrs else [index[a]]
                for a, n in enumerate(x.shape)
            ]
            terms = [self.value(x, point) for point in itertools.product(*points)]
            return reduce(lambda a, b: self._make(op.combine.name, x.dtype, (a, b)), terms)
        if op is EXPAND:
            return self.value(x, broadcast(index, x.shape))
        if op is PERMUTE:
            return self.value(x, tuple([i for _, i in sorted(zip(node.attrs, index))]))
        if op is WINDOW:
            return self.value(x, self.window_index(node.attrs, node.inputs[1:], index))
        if op is SLIDE:
            return self.value(x, slid_index(node.attrs, index))
        if op is GATHER:
            return self._gathered(x, self.gather_index(x, node.attrs, node.inputs[1:], index))
        assert op is RESHAPE, op
        return self._reshaped(node, index)

    def _gathered(self, x: Node, index: Index) -> Expr:
        """An index is checked even if the value does not depend on it, as a broadcast's may not."""
        found = self.value(x, index)
        used = set(topological([found], lambda y: y.operands))
        for picked in [value for part in index for value, _ in part.values if value not in used]:
            found = self._make(SECOND.name, found.dtype, (picked, found))
        return found

    def _load(self, buffer: LogicalBuffer, shape: Shape, index: Index) -> Expr:
        return self._make("load", buffer.dtype, (), access(buffer, shape, index))

    def _map(self, node: Node, index: Index) -> Expr:
        first, *rest = node.inputs
        args = [self.value(first, broadcast(index, first.shape))]
        if node.op.name == "where" and args[0].op == "literal":
            taken = rest[0] if any(args[0].attr) else rest[1]
            return self.value(taken, broadcast(index, taken.shape))
        args += [self.value(x, broadcast(index, x.shape)) for x in rest]
        if (
            node.op.name == "equal"
            and first.dtype is int64
            and args[0].op == args[1].op == "literal"
        ):
            return self._make("literal", bool_, (), bytes([args[0] is args[1]]))
        return self._make(
            node.op.name, node.dtype, args, node.site if node.op is CHECK_INDEX else None
        )

    def _number(self, index: Affine) -> Expr:
        """An index as an int64 value."""
        if not index.axes and not index.values and index.constant in range(TINY_AXIS):
            return self._make("literal", int64, (), np.int64(index.constant).tobytes())
        total = self._position(Affine(index.axes, (), index.constant))
        for value, factor in index.values:
            term = self._make("multiply", int64, (value, self._position(Affine(constant=factor))))
            total = self._make("add", int64, (total, term))
        return total

    def _position(self, index: Affine) -> Expr:
        return self._make("position", int64, (), Access(None, (1,), (index,)))

    def _as_index(self, value: Expr) -> Affine:
        if value.op == "literal":
            return Affine(constant=int(np.frombuffer(value.attr, int64)[0]))
        return value.attr.indices[0] if value.op == "position" else Affine((), ((value, 1),))

    def window_index(
        self, steps: Sequence[tuple[int, int]], starts: Sequence[Node], index: Index
    ) -> Index:
        moved = list(index)
        for (axis, step), start in zip(steps, starts):
            first = self._as_index(self.value(start, ()))
            moved[axis] = Affine.total([(index[axis], step), (first, 1)])
        return tuple(moved)

    def gather_index(
        self, x: Node, axes: Sequence[int], indices: Sequence[Node], index: Index
    ) -> Index:
        picks = len(index) - (x.ndim - len(axes))
        picked = {
            axis: self._as_index(self.value(node, broadcast(index[:picks], node.shape)))
            for axis, node in zip(axes, indices)
        }
        rest = iter(index[picks:])
        return tuple([picked[a] if a in picked else next(rest) for a in range(x.ndim)])

    def _reshaped(self, node: Node, index: Index) -> Expr:
        x = node.inputs[0]
        buffer = self._homes.get(x)
        in_order = buffer is not None and not buffer.planes
        if in_order and buffer and buffer.role is Role.INPUT and not keeps_axes(node):
            return self._load(buffer, node.shape, index)
        found: list[Affine] = []
        for flat, lengths in _blocks(node.shape, index, without_units(x.shape)):
            for stride in layout(lengths)[:-1]:
                parts = self._divide(flat, stride)
                if parts is None and in_order and buffer:
                    return self._load(buffer, node.shape, index)
                quotient, flat = parts or self._divide_at_run_time(flat, stride)
                found.append(quotient)
            found.append(flat)
        digits = iter(found)
        return self.value(x, tuple([_ZERO if n == 1 else next(digits) for n in x.shape]))

    def _divide(self, flat: Affine, divisor: int) -> tuple[Affine, Affine] | None:
        """The quotient and the remainder, where both are affine."""
        low = tuple((axis, n) for axis, n in flat.axes if n % divisor)
        reaches = [n * (self._extents[axis] - 1) for axis, n in low]
        least = flat.constant + sum(r for r in reaches if r < 0)
        fits = is_provably_at_least(divisor - least % divisor - sum(map(abs, reaches)), 1)
        if fits and not any(n % divisor for _, n in flat.values):
            axes = tuple((axis, n // divisor) for axis, n in flat.axes if not n % divisor)
            values = tuple((value, n // divisor) for value, n in flat.values)
            carried = least // divisor
            return Affine(axes, values, carried), Affine(low, (), flat.constant - carried * divisor)
        for axis, n in low:
            inner, extent = divisor // abs(n), self._extents[axis]
            if self._splittable[axis] and not divisor % n and inner < extent and not extent % inner:
                raise Split(axis, inner)
        return None

    def _divide_at_run_time(self, flat: Affine, divisor: int) -> tuple[Affine, Affine]:
        operands = self._number(flat), self._position(Affine(constant=divisor))
        quotient = Affine((), ((self._make("floor_divide", int64, operands), 1),))
        return quotient, Affine.total([(flat, 1), (quotient, -divisor)])


def _blocks(shape: Shape, index: Index, source: Shape) -> list[tuple[Affine, Shape]]:
    """The smallest runs of axes with equal sizes on both sides: a flat index, and source axes."""
    own = [(i, n) for i, n in zip(index, shape) if n != 1]
    blocks, start, source_start = [], 0, 0
    while start < len(own):
        stop, source_stop = start + 1, source_start + 1
        while excess := (
            math.prod(n for _, n in own[start:stop]) - math.prod(source[source_start:source_stop])
        ):
            stop, source_stop = stop + (excess < 0), source_stop + (excess > 0)
        indices, lengths = zip(*own[start:stop])
        blocks.append(
            (Affine.total(zip(indices, layout(lengths))), source[source_start:source_stop])
        )
        start, source_start = stop, source_stop
    return blocks

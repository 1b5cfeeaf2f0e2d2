"""Arithmetic on numbers written as s·e^m.

A shift never has a gradient: it is added to m and taken out of s, so the product ignores it.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fusile._base.dtypes import DType, float32
from fusile._graph import elementwise as maps
from fusile._graph.elementwise import EQUAL, NOT_EQUAL, broadcast_shapes, is_finite, where
from fusile._graph.indexing import shift
from fusile._graph.matmul import matmul
from fusile._graph.movement import expand, reshape
from fusile._graph.node import Node, Shape
from fusile._graph.reductions import MAX, SUM
from fusile._graph.sources import detach, literal

_EXACT_PRODUCT = (4, 32 * 32)  # a matmul this thin, or by a matrix this small, is a plain sum


class Form(NamedTuple):
    """The parts broadcast. None is 1 for s, and 0 for m."""

    s: Node | None
    m: Node | None

    @property
    def dtype(self) -> DType:
        part = self.s or self.m
        assert part
        return part.dtype

    def both(self, shape: Shape | None = None) -> tuple[Node, Node]:
        s, m = self.s or literal(1, self.dtype), self.m or literal(0, self.dtype)
        return (s, m) if shape is None else (expand(s, shape), expand(m, shape))

    def map(self, function: Callable[[Node], Node]) -> "Form":
        return Form(*[part and function(part) for part in self])

    def value(self) -> Node:
        s, m = self
        if m is None:
            return self.both()[0]
        return maps.EXP(m) if s is None else maps.SCALED_EXP(s, m)

    def log(self, attrs: str | None = None) -> Node:
        logarithm = _plus(self.s and maps.LOG(self.s, attrs=attrs), self.m)
        assert logarithm
        return logarithm

    def negated(self) -> "Form":
        return Form(-self.both()[0], self.m)

    def folded(self) -> "Form":
        """With s near ±1. What rounding takes from the new m stays in s, so no digit is lost."""
        s, m = self.both()
        size = maps.LOG(maps.ABS(detach(s)))
        top = detach(m) + size
        usable = is_finite(top)
        rest = where(usable, m - top, 0)
        return Form(maps.SCALED_EXP(s, rest), where(usable, top, m))

    def times(self, other: "Form") -> "Form":
        s = self.s * other.s if self.s and other.s else self.s or other.s
        return Form(s, _plus(self.m, other.m))

    def over(self, other: "Form") -> "Form":
        s = self.both()[0] / other.s if other.s else self.s
        return Form(s, (self.m - other.m if self.m else -other.m) if other.m else self.m)

    def power(self, exponent: Node) -> "Form":
        m = self.m and where(EQUAL(exponent, 0) & ~is_finite(self.m), 0, self.m) * exponent
        return Form(self.s and maps.POWER(self.s, exponent), m)

    def weight(self) -> Node:
        """m, where the number is not zero: a masked entry must not decide a shift."""
        m = detach(self.both()[1])
        return m if self.s is None else where(NOT_EQUAL(self.s, 0), m, -math.inf)

    def relative_to(self, top: Node) -> Node:
        """The value, over e^top."""
        m = self.both()[1] - top
        if self.s is None:
            return maps.EXP(m)
        # Only a masked entry can be far above the top. Its weight's gradient must stay finite.
        most = 80 if m.dtype is float32 else 700
        return maps.SCALED_EXP(self.s, where(EQUAL(self.s, 0) & (m > most), most, m))

    def top(self, shape: Shape, axes: Sequence[int]) -> Node:
        return as_shift(MAX(expand(self.weight(), shape), axes))


def _plus(a: Node | None, b: Node | None) -> Node | None:
    return a + b if a and b else a or b


def as_shift(top: Node) -> Node:
    """Infinities and NaN go through unshifted, and so give what they would as written."""
    return where(is_finite(top), top, 0)


def add(a: Form, b: Form) -> Form:
    top = as_shift(maps.MAXIMUM(a.weight(), b.weight()))
    return Form(a.relative_to(top) + b.relative_to(top), top)


def choose(condition: Node, a: Form, b: Form, attrs: str | None) -> Form:
    (s, m), (t, n) = a.both(), b.both()
    return Form((a.s or b.s) and where(condition, s, t, attrs), where(condition, m, n, attrs))


def total(terms: Form, shape: Shape, axes: Sequence[int]) -> Form:
    if terms.s and terms.m and not terms.s.shape:  # a common factor
        return Form(terms.s, None).times(total(Form(None, terms.m), shape, axes))
    top = terms.top(shape, axes)
    return Form(SUM(expand(terms.relative_to(top), shape), axes), top)


def running_total(terms: Form, shape: Shape, axis: int) -> Form:
    """By doubling, since each partial sum needs a shift of its own."""
    reach = 1
    while reach < shape[axis]:
        s, m = terms.both(shape)
        terms = add(terms, Form(shift(s, axis, reach, 0), shift(m, axis, reach, 0)))
        reach *= 2
    return terms


def product(a: Form, b: Form, left: Shape, right: Shape) -> Form:
    """Of two matrices."""
    (rows, terms), columns = left[-2:], right[-1]
    if min(rows, columns) <= _EXACT_PRODUCT[0] or terms * columns <= _EXACT_PRODUCT[1]:
        wide, tall = (*left, 1), (*right[:-2], 1, terms, columns)
        a = a.map(lambda x: reshape(expand(x, left), wide))
        b = b.map(lambda x: reshape(expand(x, right), tall))
        shape = broadcast_shapes("matmul", wide, tall)
        found = total(a.times(b), shape, [len(shape) - 2])
        return found.map(lambda x: reshape(x, (*shape[:-2], columns)))
    # One shift for each row and for each column, and only as much as keeps the sum finite.
    room = 35 if a.dtype is float32 else 340
    operands, shifts = [], []
    for x, shape, axis in ((a, left, len(left) - 1), (b, right, len(right) - 2)):
        top = x.top(shape, [axis])
        shifts.append(top - maps.MINIMUM(maps.MAXIMUM(top, -room), room) if x.m else None)
        operands.append(expand(x.relative_to(shifts[-1]) if x.m else x.value(), shape))  # type: ignore[arg-type]
    return Form(matmul(*operands), _plus(*shifts))

"""Arithmetic on numbers written as s·e^m.

A shift never has a gradient: it is added to m and taken out of s, so the product ignores it.
Each form has a bound on how far s may be from 1. Where a result's s could leave its dtype's
range, the size of each operand's s is first folded into its m.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fusile._base.dtypes import DType, computed_in, float32, float64
from fusile._graph import elementwise as maps
from fusile._graph.elementwise import (
    ABS,
    EQUAL,
    NOT_EQUAL,
    SATURATING,
    SHIELDED,
    is_finite,
    is_nan,
    sign,
    where,
)
from fusile._graph.heuristics import heuristic
from fusile._graph.movement import expand
from fusile._graph.node import Node, Shape
from fusile._graph.reductions import MAX, SUM, Reduction, identity
from fusile._graph.sources import detach, literal

# Bounds on a nonzero |s|. Multiplying adds them, and is safe up to WIDEST.
UNIT = 0
SLIGHT = 1  # within a factor of NEAR of 1
TAME = 2  # within a factor of 2^32
LOOSE = 3  # any number of its dtype
WIDEST = 4
UNSETTLED = 5  # a sum of loose terms, which is folded before any product
NEAR = 256

_HALF_RANGE = {float32: 44, float64: 355}  # of exponents
_MODERATE = {float32: 1e18, float64: 1e150}  # whose reciprocal and square are in range too


class Form(NamedTuple):
    """The number s·e^m. The parts broadcast. None is 1 for s, and 0 for m."""

    s: Node | None
    m: Node | None
    spread: int  # the bound on s

    @property
    def dtype(self) -> DType:
        part = self.s or self.m
        assert part
        return part.dtype

    def both(self, shape: Shape | None = None) -> tuple[Node, Node]:
        """s and m as nodes, with constants for None, and broadcast to `shape` if it is given."""
        s, m = self.s or literal(1, self.dtype), self.m or literal(0, self.dtype)
        return (s, m) if shape is None else (expand(s, shape), expand(m, shape))

    def map(self, function: Callable[[Node], Node]) -> "Form":
        return Form(self.s and function(self.s), self.m and function(self.m), self.spread)

    def value(self) -> Node:
        s, m, spread = self
        if m is None:
            return self.both()[0]
        if s is None:
            return maps.EXP(m)
        may_mask = spread > LOOSE and s.op in (maps.MULTIPLY, maps.DIVIDE)
        may_mask = may_mask and all(x.shape for x in s.inputs)
        return maps.SCALED_EXP(s, m, attrs=SATURATING if may_mask else None)

    def log(self, attrs: str | None = None) -> Node:
        logarithm = plus(self.s and maps.LOG(self.s, attrs=attrs), self.m)
        assert logarithm
        return logarithm

    def negated(self) -> "Form":
        return self._replace(s=-self.both()[0])

    def folded(self, near: float = 1) -> "Form":
        """The same number, with the magnitude of s moved into m.

        An s that is 0, not finite, or within a factor of `near` of ±1 stays as it is.
        """
        if self.s is None or self.spread == UNIT:
            return self
        size = maps.LOG(ABS(detach(self.s)))
        step = where(is_finite(size) & (ABS(size) > math.log(near)), size, 0)
        return Form(maps.SCALED_EXP(self.s, -step), plus(self.m, step), SLIGHT)

    def of_size_one(self) -> "Form":
        """An ordinary number, with all of its size in m, unless that is 0 or not finite."""
        s = self.both()[0]
        is_regular = is_finite(s) & NOT_EQUAL(s, 0)
        size = maps.LOG(where(is_regular, ABS(s), 1, SHIELDED))
        return Form(where(is_regular, sign(s), s, SHIELDED), plus(self.m, size), UNIT)

    def for_products(self) -> "Form":
        """The same number, with an s of which any power or product is in range."""
        return self.folded() if self.m else self.of_size_one()

    def tamed(self) -> "Form":
        """The same number, folded only if s may be far from 1."""
        return self.folded(NEAR) if self.spread > SLIGHT else self

    def invertible(self) -> "Form":
        """The same number, with a subnormal s scaled up so that its reciprocal is finite."""
        if self.s is None or self.spread < LOOSE:
            return self
        is_tiny = ABS(self.s) < float(np.finfo(self.dtype).tiny)
        scale, step = (literal(x, self.dtype) for x in (math.exp(37), -37))
        s, m = self.s * where(is_tiny, scale, 1), plus(self.m, where(is_tiny, step, 0))
        return Form(s, m, self.spread)

    def times(self, other: "Form") -> "Form":
        a, b = _fit_to_multiply(self, other)
        return Form(a.s * b.s if a.s and b.s else a.s or b.s, plus(a.m, b.m), a.spread + b.spread)

    def over(self, other: "Form") -> "Form":
        a, b = _fit_to_multiply(self, other)
        b = b.invertible()
        m = (a.m - b.m if a.m else -b.m) if b.m else a.m
        return Form(a.both()[0] / b.s if b.s else a.s, m, a.spread + b.spread)

    def root(self, attrs: str | None) -> "Form":
        return Form(self.s and maps.SQRT(self.s, attrs=attrs), self.m and self.m * 0.5, self.spread)

    def power(self, exponent: Node) -> "Form":
        s, m, spread = self.for_products()
        if s and spread != UNIT:  # what rounding left in s would grow without bound
            size = ABS(detach(s))
            s = s / where((ABS(exponent) > 1e6) & (size > 0) & is_finite(size), size, 1)
        if m:  # 0 · inf is no exponent: x^0 and 1^inf are 1, and 0^y is flat in y
            factor = where(EQUAL(m, -math.inf), detach(exponent), exponent)
            m = where(EQUAL(exponent, 0) & ~is_finite(m), 0, m)
            m = m * where(EQUAL(m, 0) & ~is_finite(exponent), 0, factor)
        return Form(s and maps.POWER(s, exponent), m, spread)

    def weight(self) -> Node:
        """Roughly the number's logarithm, by which to choose a shift. It is -inf where s is 0."""
        m = detach(self.both()[1])
        if self.s is None:
            return m
        if self.spread >= LOOSE:
            size, half = ABS(detach(self.s)), literal(_HALF_RANGE[m.dtype], m.dtype)
            limit = math.exp(_HALF_RANGE[m.dtype])
            m = m + where(size > limit, half, where(size < 1 / limit, -half, 0))
        return where(NOT_EQUAL(self.s, 0), m, -math.inf)

    def relative_to(self, top: Node) -> Node:
        """The number divided by e^top, as a plain node."""
        m = self.both()[1] - top
        return maps.EXP(m) if self.s is None else maps.SCALED_EXP(self.s, m, attrs=SATURATING)

    def top(self, shape: Shape, axes: Sequence[int]) -> Node:
        """The shift for a sum along `axes`: the largest `weight`."""
        return as_shift(MAX(expand(self.weight(), shape), axes))


def plus(a: Node | None, b: Node | None) -> Node | None:
    return a + b if a and b else a or b


def _fit_to_multiply(a: Form, b: Form) -> tuple[Form, Form]:
    """The two forms, folded as far as it takes for the product of their s to fit.

    Folding costs a logarithm for each element, so the smaller array goes first.
    """
    forms = [a, b]
    for k in _by_size(forms):
        if forms[0].spread + forms[1].spread > WIDEST:
            forms[k] = forms[k].tamed()
    return forms[0], forms[1]


@heuristic
def _by_size(forms: list[Form]) -> list[int]:
    return sorted((0, 1), key=lambda k: (forms[k].both()[0].size, -forms[k].spread))


def spread_of_sum(*terms: Form) -> int:
    return TAME if all(x.spread <= SLIGHT for x in terms) else UNSETTLED


def as_shift(top: Node) -> Node:
    """`top`, with 0 for infinities and NaN, which then give what they would as written."""
    return where(is_finite(top), top, 0)


def add(a: Form, b: Form) -> Form:
    top = as_shift(maps.MAXIMUM(a.weight(), b.weight()))
    return Form(a.relative_to(top) + b.relative_to(top), top, spread_of_sum(a, b))


def choose(condition: Node, a: Form, b: Form, attrs: str | None) -> Form:
    """The form of `where(condition, a, b)`."""
    (s, m), (t, n) = a.both(), b.both()
    chosen = (a.s or b.s) and where(condition, s, t, attrs)
    return Form(chosen, where(condition, m, n, attrs), max(a.spread, b.spread))


def is_normal(value: Node) -> Node:
    """Whether it is none of zero, subnormal, infinite and NaN."""
    size = ABS(maps.cast(detach(value), computed_in(value.dtype)))
    return (size >= float(np.finfo(size.dtype).tiny)) & (size < math.inf)


def is_moderate(x: Node, least: Node | float = 1) -> Node:
    size, most = ABS(detach(x)), _MODERATE[x.dtype]
    return (size >= least * (1 / most)) & (size <= most)


def tie_break(x: Form, value: Node) -> Node:
    """Sort keys for the elements of `value` that are out of range, from its form `x`.

    They are 0 where `value` is a normal number, and elsewhere rise with the exact value.
    """
    s, m = x.map(detach).both()
    logarithm = maps.LOG(ABS(s)) + m if x.s else m
    key = where(logarithm > 0, logarithm, -1 / logarithm)
    return where(is_normal(value) | is_nan(key), 0, key * sign(s) if x.s else key)


def contenders(extreme: Reduction, value: Node, ties: Node, axes: Sequence[int]) -> Node:
    """Keys for finding the exact extreme: `ties` where `value` is extreme, else a loser."""
    value = detach(value)
    is_extreme = EQUAL(value, extreme(value, axes))
    keys = where(is_extreme, ties, identity(extreme.combine.name, ties.dtype))
    return where(is_nan(value), math.nan, keys)


def extreme_along(extreme: Reduction, x: Form, shape: Shape, axes: Sequence[int]) -> Form:
    """The form of the largest or the smallest element along `axes`."""
    _, m = x.both(shape)
    if x.s is None:
        return Form(None, extreme(m, axes), UNIT)
    value = expand(x.map(detach).value(), shape)
    keys = contenders(extreme, value, tie_break(x, value), axes)
    wins = EQUAL(keys, extreme(keys, axes)) | is_nan(keys)
    top = as_shift(MAX(where(wins, detach(m), -math.inf), axes))
    worst = identity(extreme.combine.name, x.dtype)
    return Form(extreme(where(wins, x.relative_to(top), worst, SHIELDED), axes), top, x.spread)


def total(terms: Form, shape: Shape, axes: Sequence[int]) -> Form:
    """The form of a sum along `axes`, which is shifted by its largest term."""
    if terms.s and terms.m and not terms.s.shape:  # a common factor
        return terms._replace(m=None).times(total(Form(None, terms.m, UNIT), shape, axes))
    top = terms.top(shape, axes)
    return Form(SUM(expand(terms.relative_to(top), shape), axes), top, spread_of_sum(terms))

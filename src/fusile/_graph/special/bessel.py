"""The modified Bessel functions I0 and I1, plain and scaled by e^-|x|."""

import math
from functools import partial

from fusile._graph.elementwise import ABS, COPYSIGN, EQUAL, EXP, SCALED_EXP, SQRT, Map, sign, where
from fusile._graph.formula_writing import when
from fusile._graph.node import Node
from fusile._graph.special import coefficients
from fusile._graph.special.polynomials import Polynomial, horner
from fusile._graph.special.primitives import SpecialFunction

_LARGE = 8  # where the power series ends
_ASYMPTOTIC, _ASYMPTOTIC_TERMS = 25, 22  # from where that series is exact, and with how many terms


def _power_series(order: int, count: int) -> list[float]:
    """The coefficients of I(x) / x^order, in powers of x²."""
    return [
        1 / (2 ** (2 * k + order) * math.factorial(k) * math.factorial(k + order))
        for k in range(count)
    ]


def _bessel(order: int, is_scaled: bool, x: Node) -> Node:
    size = ABS(x)
    near = Polynomial(_power_series(order, 22))(x * x)
    near = near * size if order else near
    far = (coefficients.I1_TAIL if order else coefficients.I0_TAIL)(1 / size) / SQRT(size)
    if is_scaled:
        near = near * EXP(-size)
    else:
        far = where(EQUAL(size, math.inf), size, SCALED_EXP(far, size))
    value = when(size < _LARGE, near, when(~(size < _LARGE), far, 0))
    return COPYSIGN(value, x) if order else value


def _i1_over_x(x: Node, value: Node, scale: Node | float = 1) -> Node:
    """`value / x`, where `value` is I1(x)·scale. Near 0, its derivatives would cancel."""
    is_near = ABS(x) < 2
    near = where(is_near, x, 0)
    series = horner(near * near, _power_series(1, 16))
    return where(is_near, series * scale, value / where(is_near, 1, x))


def _scaled_slope(order: int, x: Node, plain: Node) -> Node:
    """The `plain` derivative cancels for large |x|, where the asymptotic series takes its place."""
    is_far, term, slopes = ABS(x) > _ASYMPTOTIC, 1 / math.sqrt(2 * math.pi), []
    for k in range(_ASYMPTOTIC_TERMS):
        slopes.append(-(k + 0.5) * term / _ASYMPTOTIC ** (k + 1.5))
        term *= ((2 * k + 1) ** 2 - 4 * order**2) / (8 * (k + 1))
    t = _ASYMPTOTIC / where(is_far, ABS(x), _ASYMPTOTIC)
    far = t * SQRT(t) * horner(t, slopes)
    return where(is_far, far if order else far * sign(x), plain)


def _i0e_slope(g: Node, y: Node, x: Node) -> Node:
    return g * _scaled_slope(0, x, I1E(x) - sign(x) * y)


def _i1e_slope(g: Node, y: Node, x: Node) -> Node:
    return g * _scaled_slope(1, x, I0E(x) - _i1_over_x(x, y, EXP(-ABS(x))) - sign(x) * y)


def _i1_slope(g: Node, y: Node, x: Node) -> Node:
    return g * (I0(x) - _i1_over_x(x, where(EQUAL(ABS(y), math.inf), 0, y)))


I0: Map = SpecialFunction("i0", partial(_bessel, 0, False), lambda g, y, x: g * I1(x), cost=100)
I1: Map = SpecialFunction("i1", partial(_bessel, 1, False), _i1_slope, cost=100)
I0E: Map = SpecialFunction("i0e", partial(_bessel, 0, True), _i0e_slope, cost=100)
I1E: Map = SpecialFunction("i1e", partial(_bessel, 1, True), _i1e_slope, cost=100)

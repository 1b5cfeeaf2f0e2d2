"""The complementary error function, the normal distribution, and their inverses.

Tails are erfcx(x)·e^(-x²), where the first factor is smooth and the exponent is exact.
"""

import math

from fusile._base.dtypes import float32, float64
from fusile._graph.elementwise import (
    ABS,
    EQUAL,
    EXP,
    LOG,
    LOG1P,
    MINIMUM,
    SQRT,
    Map,
    where,
)
from fusile._graph.formula_writing import when
from fusile._graph.node import Node
from fusile._graph.special import coefficients, double_double
from fusile._graph.special.double_double import Wide, wide
from fusile._graph.special.polynomials import MULTIPLY_ADD, horner
from fusile._graph.special.primitives import SpecialFunction, number

_ROOT_PI, _ROOT_HALF = math.sqrt(math.pi), math.sqrt(0.5)
# From where the asymptotic series of erfcx is exact, and with how many terms.
_ASYMPTOTIC = {float32: (4.5, 14), float64: (8, 18)}


def _square(x: Node) -> Wide:
    """x², for an exponent: beyond 40, the result is out of range anyway."""
    size = MINIMUM(ABS(x), 40)
    return wide(size) * size


def _erfcx_of_positive(x: Node) -> Node:
    u = where(x < 1e300, x / (x + 4), 1)
    return MULTIPLY_ADD(u * 0.5, coefficients.ERFCX(u), number(0.5)) / (x + 0.5)


def _erfcx(x: Node) -> Node:
    value = _erfcx_of_positive(ABS(x))
    return when(x < 0, double_double.exp(_square(x), number(2)) - value, value)


def _erfcx_slope(g: Node, y: Node, x: Node) -> Node:
    """2xy - 2/√π cancels for large x, where the asymptotic series takes its place."""
    start, count = _ASYMPTOTIC[x.dtype]
    is_far = x > start
    inverse = 1 / where(is_far, x, start)
    t = 0.5 * inverse * inverse
    terms = [(-1.0) ** k * math.prod(range(1, 2 * k, 2)) for k in range(1, count + 1)]
    half = where(is_far, t * horner(t, terms) / _ROOT_PI, where(is_far, 0, x) * y - 1 / _ROOT_PI)
    return g * 2 * half


def _erfc(x: Node) -> Node:
    tail = double_double.exp(-_square(x), _erfcx_of_positive(ABS(x)))
    return where(x < 0, 2 - tail, tail)


def ndtr(x: Node) -> Node:
    return 0.5 * ERFC(x * -_ROOT_HALF)


def _log_ndtr(x: Node) -> Node:
    scaled = 0.5 * _erfcx_of_positive(ABS(x) * _ROOT_HALF)
    upper = LOG1P(-double_double.exp(_square(x) * -0.5, scaled))
    return when(x < 0, LOG(scaled) - 0.5 * x * x, when(~(x < 0), upper, 0))


def _log_ndtr_slope(g: Node, y: Node, x: Node) -> Node:
    """The density over the mass. Each side sees only arguments for which it is finite."""
    is_lower = x < 0
    lower = math.sqrt(2 / math.pi) / ERFCX(where(is_lower, x, 0) * -_ROOT_HALF)
    z = where(is_lower, 0, x)
    upper = EXP(-0.5 * z * z - where(is_lower, 0, y)) / math.sqrt(2 * math.pi)
    return g * where(is_lower, lower, upper)


def _inverse(y: Node, rest: Node) -> Node:
    """erfinv(y), given `rest` = 1 - |y| to all its digits."""
    w = -LOG(rest * (2 - rest))
    z, is_central = LOG(w), w < 5
    tail = when(z > 3.65, coefficients.ERFINV_FAR_TAIL(z), coefficients.ERFINV_TAIL(z))
    tail = where(EQUAL(rest, 0), math.inf, SQRT(w) * tail)
    return y * when(~is_central, tail, coefficients.ERFINV(w))


def _ndtri(p: Node) -> Node:
    return math.sqrt(2) * _inverse(2 * p - 1, 2 * MINIMUM(p, 1 - p))


ERFC = SpecialFunction(
    "erfc", _erfc, lambda g, y, x: g * (-2 / _ROOT_PI) * EXP(-(x * x)), cost=100, c="erfc"
)
ERFCX: Map = SpecialFunction("erfcx", _erfcx, _erfcx_slope, cost=80)
LOG_NDTR = SpecialFunction("log_ndtr", _log_ndtr, _log_ndtr_slope, cost=150)
ERFINV = SpecialFunction(
    "erfinv",
    lambda y: _inverse(y, 1 - ABS(y)),
    lambda g, y, x: g * (_ROOT_PI / 2) * EXP(y * y),
    cost=100,
)
NDTRI = SpecialFunction(
    "ndtri", _ndtri, lambda g, y, p: g * math.sqrt(2 * math.pi) * EXP(0.5 * y * y), cost=100
)

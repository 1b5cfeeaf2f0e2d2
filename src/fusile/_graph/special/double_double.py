"""Numbers held as the sum of two float64 nodes.

An error in an exponent is a relative error in the result, so e^700 needs ten more bits of its
exponent than float64 has.
"""

from __future__ import annotations

from dataclasses import dataclass

from fusile._base.dtypes import float64, int64
from fusile._graph.elementwise import ABS, LOG2, ROUND, SCALED_EXP, SHIFT_LEFT, Map, where
from fusile._graph.node import Node
from fusile._graph.sources import literal
from fusile._graph.special import coefficients
from fusile._graph.special.c_library import BITCAST
from fusile._graph.special.polynomials import MULTIPLY_ADD, Polynomial
from fusile._graph.special.primitives import SpecialFunction, number


def _halves(x: Node) -> tuple[Node, Node]:
    """Two floats of 26 bits that add up to `x`. A large one is scaled, or it would overflow."""
    is_large = ABS(x) > 1
    small = where(is_large, x * 2.0**-30, x)
    spread = small * (2.0**27 + 1)
    high = spread - (spread - small)
    high = where(is_large, high * 2.0**30, high)
    return high, x - high


def _product_error(a: Node, b: Node) -> Node:
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return a_high * b_high - a * b + a_high * b_low + a_low * b_high + a_low * b_low


# What rounding takes from a·b. Where the processor has a fused multiply-add, it is one of those.
PRODUCT_ERROR: Map = SpecialFunction("product_error", _product_error, cost=2)


@dataclass(frozen=True)
class Wide:
    """`high + low`, where `low` is no more than a rounding error in `high`."""

    high: Node
    low: Node

    def __add__(self, other: Operand) -> Wide:
        other = wide(other)
        high = self.high + other.high
        taken = high - self.high
        lost = (self.high - (high - taken)) + (other.high - taken)
        return _normalised(high, lost + (self.low + other.low))

    def __neg__(self) -> Wide:
        return Wide(-self.high, -self.low)

    def __sub__(self, other: Operand) -> Wide:
        return self + -wide(other)

    def __mul__(self, other: Operand) -> Wide:
        factor = wide(other)
        low = MULTIPLY_ADD(self.low, factor.high, PRODUCT_ERROR(self.high, factor.high))
        if isinstance(other, Wide | tuple):
            low = MULTIPLY_ADD(self.high, factor.low, low)
        return Wide(self.high * factor.high, low)

    def __truediv__(self, other: Wide) -> Wide:
        high = self.high / other.high
        back = other * high
        return Wide(high, ((self.high - back.high) + (self.low - back.low)) / other.high)

    def rounded(self) -> Node:
        return self.high + self.low

    def scaled(self, k: Node) -> Wide:
        """Times 2^k, exactly. It takes two factors to get from a subnormal to 1."""
        half = ROUND(k * 0.5)
        first, second = _power_of_two(half), _power_of_two(k - half)
        return Wide(self.high * first * second, self.low * first * second)


Operand = Wide | Node | float | tuple[float, float]


def wide(x: Operand) -> Wide:
    if isinstance(x, Wide):
        return x
    if isinstance(x, tuple):
        return Wide(number(x[0]), number(x[1]))
    return Wide(x if isinstance(x, Node) else number(x), number(0))


def choose(condition: Node, a: Wide, b: Wide) -> Wide:
    return Wide(where(condition, a.high, b.high), where(condition, a.low, b.low))


def _normalised(high: Node, low: Node) -> Wide:
    total = high + low
    return Wide(total, low - (total - high))


def _power_of_two(k: Node) -> Node:
    """The sum leaves the exponent's field in the lowest bits."""
    field = Node(BITCAST, (k + (2.0**52 + 1023),), (), int64)
    return Node(BITCAST, (SHIFT_LEFT(field, literal(52, int64)),), (), float64)


def exp(exponent: Wide, factor: Node) -> Node:
    """`factor` times e to a finite power, even where that power alone is out of range."""
    return SCALED_EXP(MULTIPLY_ADD(factor, exponent.low, factor), exponent.high)


def _log_of_quotient(p: Wide, q: Wide, k: Node) -> Wide:
    """log(2^k·p / q), where p / q is within √2 of 1. That is k·log 2 + 2·atanh(s)."""
    s = (p - q) / (p + q)
    square = s * s
    rest = square.high * Polynomial([1 / n for n in range(5, 29, 2)])(square.high)
    half = s + s * square * (wide(coefficients.THIRD) + rest)
    return wide(coefficients.LOG_TWO) * k + Wide(half.high * 2, half.low * 2)


def log(x: Node) -> Wide:
    """The logarithm of a positive, finite number."""
    k = ROUND(LOG2(x))
    return _log_of_quotient(wide(x).scaled(-k), wide(1), k)


def log_of_ratio(x: Wide, factor: Wide, divisor: Node) -> Wide:
    """log(x·factor / divisor). No step overflows, and a ratio near 1 keeps its digits."""
    sizes = [LOG2(z) for z in (x.high, factor.high, divisor)]
    i, j = ROUND(sizes[0]), ROUND(sizes[1])
    k = ROUND(sizes[0] + sizes[1] - sizes[2])
    return _log_of_quotient(x.scaled(-i) * factor.scaled(-j), wide(divisor).scaled(k - i - j), k)

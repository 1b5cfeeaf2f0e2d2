"""The gamma function, its logarithm, and that one's derivatives.

Small arguments use a polynomial, large ones Stirling's series, and negative ones the reflection
Γ(x)·Γ(1 - x) = π / sin πx.
"""

import math
from fractions import Fraction
from functools import cache, partial

from fusile._base.errors import error
from fusile._graph.elementwise import ABS, EQUAL, FLOOR, LOG, MAXIMUM, MINIMUM, ROUND, Map, where
from fusile._graph.formula_writing import repeat, when
from fusile._graph.node import Node
from fusile._graph.special import coefficients, double_double
from fusile._graph.special.double_double import Wide, choose, wide
from fusile._graph.special.polynomials import MULTIPLY_ADD, Polynomial, horner
from fusile._graph.special.primitives import SpecialFunction, number

LARGE = 3  # where the polynomials end, and the series in 1/x begin
_EXACT_FACTORIALS = 24  # up to here, Γ is a product
_HIGHEST_ORDER = 170  # of `polygamma`, whose factorial must be a float
_SUMMED = _CORRECTIONS = 10  # terms of the Hurwitz zeta function, and of its remainder


def _sine(r: Node) -> Node:
    """sin(πr) / π, for |r| ≤ ½."""
    square = r * r
    return MULTIPLY_ADD(r * square, coefficients.SINE(square), r)


def _cotangent(x: Node) -> Node:
    """π·cot πx."""
    r = x - ROUND(x)
    return math.pi * _sine(0.5 - ABS(r)) / _sine(r)


def is_pole(x: Node) -> Node:
    return (x <= 0) & EQUAL(FLOOR(x), x)


def stirling_error(x: Node) -> Node:
    """What Stirling's formula leaves of log Γ(x), for large x."""
    inverse = 1 / x
    return inverse * coefficients.STIRLING(inverse * inverse)


def _gamma_by_product(x: Node) -> Node:
    """Γ(n + t) is Γ(2 + t), times or over the factors t + k that lie between."""
    n = ROUND(x)
    t, end = x - n, MAXIMUM(n, 2)

    def step(k: Node, high: Node, low: Node) -> list[Node]:
        product = Wide(high, low) * (t + k)
        return [k + 1, product.high, product.low]

    _, high, low = repeat(
        lambda k, *_: k < end, step, [MINIMUM(n, 2), number(1), number(0)], [t, end]
    )
    near_two, product = wide(1) + t * coefficients.GAMMA(t), Wide(high, low)
    value = choose(n < 2, near_two / product, near_two * product).rounded()
    return where(ABS(x) < 1e-20, 1 / x, value)


def _gamma_by_series(x: Node) -> Node:
    z = MINIMUM(ABS(x), 200)
    exponent = (
        double_double.log(z) * (z - 0.5) - z + coefficients.LOG_ROOT_TWO_PI + stirling_error(z)
    )
    n = ROUND(x)
    sign = where(EQUAL(FLOOR(n * 0.5), n * 0.5), number(1), -1)
    factor = when(x < 0, sign / (z * _sine(x - n)), 1)
    return double_double.exp(choose(x < 0, -exponent, exponent), factor)


def _gamma(x: Node) -> Node:
    is_small = ABS(x) < _EXACT_FACTORIALS
    value = when(is_small, _gamma_by_product(x), when(~is_small, _gamma_by_series(x), 0))
    return where(is_pole(x) & (x < 0), math.nan, value)


def log_gamma_near_two(x: Node) -> Node:
    """log Γ(x) on [1, 3], and log Γ(x + 1) below that."""
    is_raised = x < 1
    roots = (x - 1) * where(is_raised, x, x - 2)
    return roots * coefficients.LOG_GAMMA(where(is_raised, x + 1, x))


def _log_gamma_of_positive(x: Node) -> Node:
    """Just above `LARGE` the series would cancel, so there the argument is lowered."""
    is_large, lowered, product = x >= 7, x, number(1)
    for k in range(1, 5):
        is_above = x > k + 2
        lowered, product = (
            where(is_above, x - k, lowered),
            where(is_above, product * (x - k), product),
        )
    log = LOG(where(is_large | (x < 1), x, product))
    constant = coefficients.LOG_ROOT_TWO_PI[0] - 0.5
    series = MULTIPLY_ADD(x - 0.5, log - 1, constant + stirling_error(x))
    shifted = log_gamma_near_two(lowered) + where(x < 1, -log, log)
    return when(~is_large, shifted, when(is_large, series, 0))


def _log_gamma(x: Node) -> Node:
    value = _log_gamma_of_positive(where(x < 0, 1 - x, x))
    reflected = where(is_pole(x), math.inf, -LOG(ABS(_sine(x - ROUND(x)))) - value)
    return when(x < 0, reflected, value)


def digamma_tail(x: Node) -> Node:
    """log x - 1 / 2x - ψ(x), for large x."""
    inverse = 1 / x
    square = inverse * inverse
    return square * coefficients.DIGAMMA_TAIL(square)


def _digamma(x: Node) -> Node:
    z = where(x < 0, 1 - x, x)
    is_raised, (root, rest) = z < 1, coefficients.DIGAMMA_ROOT
    distance = z - where(is_raised, number(root - 1), root) - rest
    near = distance * coefficients.DIGAMMA(where(is_raised, z + 1, z)) - where(is_raised, 1 / z, 0)
    far = LOG(z) - (0.5 / z + digamma_tail(z))
    value = when(z < LARGE, near, when(~(z < LARGE), far, 0))
    return when(x < 0, where(is_pole(x), math.nan, value - _cotangent(x)), value)


def _power(x: Node, n: int) -> Node:
    if n == 1:
        return x
    half = _power(x, n // 2)
    return half * half * x if n % 2 else half * half


@cache
def _bernoulli(n: int) -> Fraction:
    return 1 - sum((math.comb(n, k) * _bernoulli(k) / (n - k + 1) for k in range(n)), Fraction())


def _hurwitz_zeta(s: int, x: Node) -> Node:
    """(s - 1)!·Σ (x + k)^-s, for x > 0, with the remainder of Euler and Maclaurin.

    The terms are taken relative to the first, which alone may be out of range.
    """
    is_near = x < _SUMMED + s
    z = where(is_near, x + _SUMMED, x)
    corrections = [
        float(_bernoulli(k) * math.comb(s + k - 2, k - 1) / k)
        for k in range(2, 2 * _CORRECTIONS + 1, 2)
    ]
    inverse = 1 / z
    remainder = z / (s - 1) + (0.5 + inverse * Polynomial(corrections)(inverse * inverse))
    total = _power(x / z, s) * remainder
    for k in range(_SUMMED - 1, 0, -1):
        total = total + _power(x / (x + k), s)
    factorial = float(math.factorial(s - 1))
    value = (
        factorial
        / _power(x, s // 2)
        * (when(is_near, total + 1, remainder) / _power(x, s - s // 2))
    )
    return where(EQUAL(x, math.inf), 0, value)


def _sum_over_all_integers(s: int, x: Node) -> Node:
    """Σ (x + k)^-s, which is a polynomial in c = π·cot πx, since c' = -c² - π²."""
    terms = {1: 1.0}
    for order in range(1, s):
        slopes = {power: power * c / order for power, c in terms.items()}
        terms = {
            power: slopes.get(power - 1, 0) + math.pi**2 * slopes.get(power + 1, 0)
            for power in range((order + 1) % 2, order + 2, 2)
        }
    c = _cotangent(x)
    even = horner(c * c, list(terms.values()))
    return even * c if s % 2 else even


def _polygamma(n: int, x: Node) -> Node:
    value = _hurwitz_zeta(n + 1, where(x < 0, 1 - x, x))
    whole = float(math.factorial(n)) * _sum_over_all_integers(n + 1, x)
    value = when(x < 0, whole - value if n % 2 else whole + value, value)
    value = where(is_pole(x) & (x > -math.inf), math.inf, value)
    return value if n % 2 else -value


@cache
def polygamma(n: int) -> Map:
    """The primitive for the `n`th derivative of ψ."""
    if not 0 <= n <= _HIGHEST_ORDER:
        raise error(ValueError, "polygamma", f"n must be from 0 to {_HIGHEST_ORDER}, got {n}")
    name, formula = (f"polygamma_{n}", partial(_polygamma, n)) if n else ("digamma", _digamma)
    return SpecialFunction(name, formula, lambda g, y, x: g * polygamma(n + 1)(x), cost=150)


DIGAMMA = polygamma(0)
GAMMA = SpecialFunction("gamma", _gamma, lambda g, y, x: g * y * DIGAMMA(x), cost=200)
LGAMMA = SpecialFunction("lgamma", _log_gamma, lambda g, y, x: g * DIGAMMA(x), cost=150, c="lgamma")

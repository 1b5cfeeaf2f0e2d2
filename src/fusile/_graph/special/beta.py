"""The logarithm of the beta function, whose three log-gammas cancel if an argument is large."""

import math
from functools import cache, partial

from fusile._graph.elementwise import (
    ABS,
    EQUAL,
    FLOOR,
    LOG,
    LOG1P,
    MAXIMUM,
    MINIMUM,
    Map,
    is_finite,
    where,
)
from fusile._graph.formula_writing import total, when
from fusile._graph.node import Node
from fusile._graph.special import coefficients
from fusile._graph.special.gamma import (
    LARGE,
    LGAMMA,
    digamma_tail,
    is_pole,
    polygamma,
    stirling_error,
)
from fusile._graph.special.primitives import SpecialFunction


def _log_beta(x: Node, y: Node) -> Node:
    a, b = MINIMUM(x, y), MAXIMUM(x, y)
    # Where the poles of Γ(a) and Γ(a + b) cancel, |B(a, b)| = B(1 - a - b, b).
    cancels = is_pole(a) & is_finite(a) & EQUAL(FLOOR(b), b) & (b > 0) & (a + b < 1)
    a = where(cancels, 1 - a - b, a)
    a, b = MINIMUM(a, b), MAXIMUM(a, b)
    whole = a + b
    has_series, first = (b >= LARGE) & (whole >= LARGE), LGAMMA(a)
    growth = LOG1P(a / b)
    shared = stirling_error(b) - stirling_error(whole) - (b - 0.5) * growth
    rest = coefficients.LOG_ROOT_TWO_PI[0] + stirling_error(a) - 0.5 * (LOG(b) + growth)
    both_large = rest - (a - 0.5) * LOG1P(b / a) + shared
    one_large = first + (shared + a - a * LOG(whole))
    series = when(a < LARGE, one_large, when(a >= LARGE, both_large, 0))
    value = when(has_series, series, when(~has_series, first + (LGAMMA(b) - LGAMMA(whole)), 0))
    value = where(EQUAL(b, math.inf), where(a > 0, -b, b), value)
    return where(is_pole(a) | is_pole(b), math.inf, value)


def _rise(n: int, a: Node, b: Node) -> Node:
    """Where `b` is small the difference would cancel, so the next derivative is integrated."""
    is_small = ABS(b) < a / (16 * (n + 1))
    rule, slope = coefficients.GAUSS_LEGENDRE, polygamma(n + 1)
    integral = b * total(lambda place, share: share * slope(a + place * b), rule)
    return when(is_small, integral, polygamma(n)(a + b) - polygamma(n)(a))


def _digamma_rise(a: Node, b: Node) -> Node:
    end = a + b
    has_series = (a >= LARGE) & (end >= LARGE) & (ABS(b) * a > 1 / 16)
    series = LOG1P(b / a) + (0.5 * (b / a) / end + (digamma_tail(a) - digamma_tail(end)))
    return when(has_series, series, when(~has_series, _rise(0, a, b), 0))


@cache
def polygamma_rise(n: int) -> Map:
    """The primitive for f(a + b) - f(a), where f is the `n`th derivative of ψ."""
    return SpecialFunction(
        f"polygamma_rise_{n}",
        partial(_rise, n) if n else _digamma_rise,
        lambda g, y, a, b: g * polygamma_rise(n + 1)(a, b),
        lambda g, y, a, b: g * polygamma(n + 1)(a + b),
        cost=400,
    )


BETALN = SpecialFunction(
    "betaln",
    _log_beta,
    lambda g, y, a, b: -g * polygamma_rise(0)(a, b),
    lambda g, y, a, b: -g * polygamma_rise(0)(b, a),
    cost=400,
)

"""The regularised incomplete gamma and beta functions, and their derivatives.

Each integrates whichever tail is the smaller, and subtracts it from 1 if the other is wanted. A
derivative in the shape parameters integrates that derivative of the density, whose whole integral
is 0. There is a primitive for each order, made when it is first needed.
"""

import itertools
import math
from functools import cache, partial

from fusile._graph.elementwise import (
    EQUAL,
    LOG,
    LOG1P,
    MAXIMUM,
    MINIMUM,
    SOFTPLUS,
    Map,
    where,
)
from fusile._graph.formula_writing import when
from fusile._graph.node import Node
from fusile._graph.special import coefficients, double_double
from fusile._graph.special.beta import polygamma_rise
from fusile._graph.special.double_double import Wide, choose, log_of_ratio, wide
from fusile._graph.special.gamma import LARGE, log_gamma_near_two, polygamma, stirling_error
from fusile._graph.special.primitives import SpecialFunction, number
from fusile._graph.special.tails import BetaCurve, GammaCurve, by_quadrature, tail_integral

Orders = tuple[int, ...]  # how many derivatives are taken in each shape parameter
_UNDERFLOW = -1500  # an exponent that no integral makes up for
_COST = 5000


def _up_to(orders: Orders) -> list[Orders]:
    return list(itertools.product(*[range(n + 1) for n in orders]))


def _relative_derivative(orders: Orders, of_log: dict[Orders, Node]) -> Node:
    """A derivative of f over f, from those of log f, by Leibniz's rule on f' = f·(log f)'."""
    found: dict[Orders, Node] = {}
    for current in _up_to(orders)[1:]:
        axis = next(k for k, n in enumerate(current) if n)
        lower = tuple(n - (k == axis) for k, n in enumerate(current))
        found[current] = of_log[current]
        for taken in _up_to(lower)[1:]:
            ways = float(math.prod(map(math.comb, lower, taken)))
            rest = tuple(n - k for n, k in zip(current, taken))
            found[current] += ways * found[taken] * of_log[rest]
    return found[orders]


def _times(density: Node, factor: Node) -> Node:
    """Where a density vanishes, it does so faster than any logarithm grows."""
    return density * where(EQUAL(density, 0), 0, factor)


def _log_scaled_gamma(z: Node) -> Wide:
    """log(Γ(z)·e^z / z^z), which grows only slowly."""
    log = double_double.log(z)
    large = log * -0.5 + coefficients.LOG_ROOT_TWO_PI + stirling_error(z)
    small = wide(z) + log_gamma_near_two(z) - log * (wide(z) + where(z < 1, number(1), 0))
    return choose(z < LARGE, small, large)


def _scaled(exponent: Wide, factor: Node) -> Node:
    """An exponent that overflowed on its way to -∞ is NaN, and gives 0 too."""
    return when(exponent.high > _UNDERFLOW, double_double.exp(exponent, factor), 0)


def _density_at_zero(a: Node, at_one: Node | float) -> Node:
    return where(EQUAL(a, 1), at_one, where(a < 1, number(math.inf), 0))


def _is_regular(x: Node) -> Node:
    return (x > 0) & (x < math.inf)


def _gamma_exponent(a: Node, x: Node) -> Wide:
    """log(x^a·e^-x / Γ(a))."""
    return log_of_ratio(wide(x), wide(1), a) * a + (wide(a) - x) - _log_scaled_gamma(a)


def _is_gamma_defined(a: Node, x: Node) -> Node:
    return (a >= 0) & (x >= 0) & _is_regular(where(EQUAL(a, x), a, 1))


def _gamma_density(a: Node, x: Node) -> Node:
    value = _scaled(_gamma_exponent(a, x) - double_double.log(x), number(1))
    value = when(_is_regular(a) & _is_regular(x), value, 0)
    value = where(EQUAL(x, 0), _density_at_zero(a, 1), value)
    return where(_is_gamma_defined(a, x), value, math.nan)


def _gamma_normaliser(order: int, a: Node) -> dict[Orders, Node]:
    """The derivatives of -log Γ(a)."""
    return {(n + 1,): -polygamma(n)(a) for n in range(order)}


def _gamma_weight(order: int, normaliser: dict[Orders, Node], log: Node) -> Node:
    return _relative_derivative((order,), normaliser | {(1,): normaliser[1,] + log})


def _incomplete_gamma(order: int, is_upper: bool, a: Node, x: Node) -> Node:
    takes_upper = (x > a) | (a < 1) & (a * LOG(x) > math.log(0.5))
    direction = where(takes_upper, number(1), -1)
    curve = GammaCurve(direction * (x - a), x, a, direction)
    if order:
        normaliser, start = _gamma_normaliser(order, a), LOG(x)
        integral = by_quadrature(
            curve,
            lambda v: _gamma_weight(order, normaliser, start + direction * v),
            [start, *normaliser.values()],
        )
    else:
        integral = tail_integral(curve)
    tail = when(_is_regular(a) & _is_regular(x), _scaled(_gamma_exponent(a, x), integral), 0)
    other = (0 if order else 1) - tail
    value = where(takes_upper, tail, other) if is_upper else where(takes_upper, other, tail)
    is_defined = _is_gamma_defined(a, x)
    return where(is_defined & (a > 0) if order else is_defined, value, math.nan)


def _gamma_slope(order: int, a: Node, x: Node) -> Node:
    """A derivative of the density in `a`."""
    density = GAMMA_DENSITY(a, x)
    if not order:
        return density
    return _times(density, _gamma_weight(order, _gamma_normaliser(order, a), LOG(x)))


@cache
def _gammainc(order: int) -> Map:
    return SpecialFunction(
        f"gammainc_{order}" if order else "gammainc",
        partial(_incomplete_gamma, order, False),
        lambda g, y, a, x: g * _gammainc(order + 1)(a, x),
        lambda g, y, a, x: g * _gamma_slope(order, a, x),
        cost=_COST,
    )


GAMMA_DENSITY: Map = SpecialFunction(
    "gamma_density",
    _gamma_density,
    lambda g, y, a, x: g * _gamma_slope(1, a, x),
    lambda g, y, a, x: g * y * ((a - 1 - x) / x),
    cost=600,
)
GAMMAINC = _gammainc(0)
GAMMAINCC = SpecialFunction(
    "gammaincc",
    partial(_incomplete_gamma, 0, True),
    lambda g, y, a, x: -g * _gammainc(1)(a, x),
    lambda g, y, a, x: -g * GAMMA_DENSITY(a, x),
    cost=_COST,
)


def _beta_exponent(a: Node, b: Node, x: Node) -> Wide:
    """log(x^a·(1 - x)^b / B(a, b))."""
    whole = wide(a) + b
    powers = log_of_ratio(wide(x), whole, a) * a + log_of_ratio(wide(1) - x, whole, b) * b
    return powers + _log_scaled_gamma(whole.high) - _log_scaled_gamma(a) - _log_scaled_gamma(b)


def _is_beta_defined(a: Node, b: Node, x: Node) -> Node:
    return _is_gamma_defined(a, b) & (x >= 0) & (x <= 1)


def _is_beta_regular(a: Node, b: Node, x: Node) -> Node:
    return _is_regular(a) & _is_regular(b) & (x > 0) & (x < 1)


def _beta_density(a: Node, b: Node, x: Node) -> Node:
    value = _scaled(_beta_exponent(a, b, x) - double_double.log(x), 1 / (1 - x))
    value = when(_is_beta_regular(a, b, x), value, 0)
    value = where(EQUAL(x, 0), _density_at_zero(a, b), value)
    value = where(EQUAL(x, 1), _density_at_zero(b, a), value)
    return where(_is_beta_defined(a, b, x), value, math.nan)


def _beta_normaliser(orders: Orders, a: Node, b: Node) -> dict[Orders, Node]:
    """The derivatives of -log B(a, b)."""

    def derivative(i: int, j: int) -> Node:
        if i and j:
            return polygamma(i + j - 1)(a + b)
        return polygamma_rise(i - 1)(a, b) if i else polygamma_rise(j - 1)(b, a)

    return {taken: derivative(*taken) for taken in _up_to(orders)[1:]}


def _beta_weight(orders: Orders, normaliser: dict[Orders, Node], log: Node, log_rest: Node) -> Node:
    logs: dict[Orders, Node] = {(1, 0): log, (0, 1): log_rest}
    of_log = {k: x + logs[k] if k in logs else x for k, x in normaliser.items()}
    return _relative_derivative(orders, of_log)


def _is_mostly_below(a: Node, b: Node, x: Node) -> Node:
    """Whether a small `a` puts over half of the mass below `x`, though the mean is above."""
    return (a < 1) & (a * LOG(x * (1 + b)) - LOG1P(a / b) > math.log(0.5))


def _incomplete_beta(orders: Orders, a: Node, b: Node, x: Node) -> Node:
    # Parameters beyond these sizes act only through their ratio.
    is_tiny, is_huge = MAXIMUM(a, b) < 1e-280, (MINIMUM(a, b) > 1e280)
    scale = where(is_tiny, 2.0**200, where(is_huge, number(0.25), 1))
    a, b, y = a * scale, b * scale, 1 - x
    slope = ((wide(1) - x) * a - wide(x) * b).high
    takes_upper = where(slope < 0, ~_is_mostly_below(b, a, y), _is_mostly_below(a, b, x))
    pairs = zip((-slope, y, x, b, a), (slope, x, y, a, b))
    curve = BetaCurve(*[where(takes_upper, mirrored, plain) for mirrored, plain in pairs])
    if any(orders):
        normaliser, start = _beta_normaliser(orders, a, b), LOG(x) - LOG1P(-x)

        def weight(v: Node) -> Node:
            u = start + where(takes_upper, v, -v)
            return _beta_weight(orders, normaliser, -SOFTPLUS(-u), -SOFTPLUS(u))

        integral = by_quadrature(curve, weight, [start, *normaliser.values()])
        integral = math.prod([scale] * sum(orders), start=integral)
    else:
        integral = tail_integral(curve)
    is_regular = _is_beta_regular(a, b, x)
    tail = when(is_regular, _scaled(_beta_exponent(a, b, x), integral), 0)
    is_all_below = EQUAL(x, 1) | (x > 0) & (EQUAL(a, 0) | EQUAL(b, math.inf))
    value = where(
        where(is_regular, takes_upper, is_all_below), (0 if any(orders) else 1) - tail, tail
    )
    is_defined = _is_beta_defined(a, b, x)
    return where(is_defined & (MINIMUM(a, b) > 0) if any(orders) else is_defined, value, math.nan)


def _beta_slope(orders: Orders, a: Node, b: Node, x: Node) -> Node:
    """A derivative of the density in `a` and `b`."""
    density = BETA_DENSITY(a, b, x)
    if not any(orders):
        return density
    return _times(density, _beta_weight(orders, _beta_normaliser(orders, a, b), LOG(x), LOG1P(-x)))


@cache
def _betainc(i: int, j: int) -> Map:
    return SpecialFunction(
        f"betainc_{i}_{j}" if i or j else "betainc",
        partial(_incomplete_beta, (i, j)),
        lambda g, y, a, b, x: g * _betainc(i + 1, j)(a, b, x),
        lambda g, y, a, b, x: g * _betainc(i, j + 1)(a, b, x),
        lambda g, y, a, b, x: g * _beta_slope((i, j), a, b, x),
        cost=2 * _COST,
    )


BETA_DENSITY: Map = SpecialFunction(
    "beta_density",
    _beta_density,
    lambda g, y, a, b, x: g * _beta_slope((1, 0), a, b, x),
    lambda g, y, a, b, x: g * _beta_slope((0, 1), a, b, x),
    lambda g, y, a, b, x: g * y * ((a - 1) / x - (b - 1) / (1 - x)),
    cost=1200,
)
BETAINC = _betainc(0, 0)

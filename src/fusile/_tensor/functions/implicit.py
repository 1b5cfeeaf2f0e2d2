"""The gradient of a gamma draw in its shape: how it moves while its quantile stays the same.

That is the implicit reparameterisation of Figurnov, Mohamed and Mnih (2018).
"""

import functools
from typing import Any

import numpy as np

from fusile._base.dtypes import float64
from fusile._graph import variates
from fusile._graph.elementwise import (
    ABS,
    EXP,
    EXPM1,
    LOG,
    LOG1P,
    MAXIMUM,
    SHIELDED,
    SQRT,
    Map,
    where,
)
from fusile._graph.movement import reshape
from fusile._graph.node import HISTORY, Node
from fusile._graph.reductions import SUM
from fusile._graph.sources import detach, literal
from fusile._graph.special import DIGAMMA
from fusile._lazy.evaluation import from_array

_SHIFT = 4  # below this, a shape leaves the integrand too long a tail
_DEPTH = 36  # the integral stops where its integrand is down by e^36
_NEARLY_NORMAL = 1e9  # a shape beyond which two terms of an expansion beat the integral


@functools.cache
def _quadrature() -> tuple[Any, Any]:
    """Gauss-Legendre nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(24)
    return (nodes + 1) / 2, weights / 2


def _by_integral(a: Node, y: Node) -> Node:
    """The slope as ∫ (y + s - ψ(a)) exp(a s - x (e^s - 1)) ds, from 0 to ±∞, where x = e^y.

    It takes the direction in which the first factor keeps its sign.
    """
    x, lead = EXP(y), y - DIGAMMA(a)
    sign = where(lead > 0, literal(1, float64), -1)
    # Start where a parabola has the depth, and improve on that by Newton's method.
    gap = ABS(x - a)
    reach = 2 * _DEPTH / (gap + SQRT(gap * gap + 2 * _DEPTH * x))
    end = sign * where(lead > 0, LOG1P(reach), reach)
    for _ in range(2):
        growth = x * EXPM1(end)
        end = end - (growth - a * end - _DEPTH) / (growth + x - a)
    end = detach(end)
    nodes, weights = (from_array(column, float64) for column in _quadrature())
    a, x, lead, last = (reshape(each, (*each.shape, 1)) for each in (a, x, lead, end))
    s = last * nodes
    total = SUM(weights * (lead + s) * EXP(a * s - x * EXPM1(s)), [y.ndim])
    return end * reshape(total, y.shape)


def _slope(a: Node, y: Node) -> Node:
    """The derivative in the shape `a` of `y`, the logarithm of a draw."""
    x = EXP(y)
    shifted = _by_integral(where(MAXIMUM(x, a) < _SHIFT, a + _SHIFT, a), y)
    slope, psi = shifted, DIGAMMA(a + _SHIFT)
    for k in reversed(range(_SHIFT)):  # from P(a, x) = P(a + 1, x) + x^a e^-x / Γ(a + 1)
        slope, psi = (psi - y + x * slope) / (a + k), psi - 1 / (a + k)
    slope = where(MAXIMUM(x, a) < _SHIFT, slope, shifted, SHIELDED)
    return where(a > _NEARLY_NORMAL, (1 - (y - LOG(a)) / 2) / a, slope, SHIELDED)


# Its first operand, the logarithm of a draw, as a function of the second, its shape.
_AT_QUANTILE = Map(
    "at_gamma_quantile",
    lambda y, a: np.broadcast_arrays(y, a)[0],
    None,
    lambda g, y, _, a: g * _slope(a, y),
    formula=lambda y, a: y,
)


def log_gamma_draw(key: Node, shape: Node) -> Node:
    """The logarithm of a gamma draw for each key, with derivatives of every order."""
    drawn = detach(variates.log_gamma(key, detach(shape)))
    return _AT_QUANTILE(drawn, shape) if shape.flags & HISTORY else drawn

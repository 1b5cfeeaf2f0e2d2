"""Elementwise primitives that C has and the Array API lacks."""

import math
from typing import Any

import numpy as np

from fusile._base.dtypes import SIGNED
from fusile._graph.elementwise import (
    EQUAL,
    EXP,
    LIBRARY_COST,
    LOG,
    MAXIMUM,
    MINIMUM,
    ROUND,
    TAN,
    Map,
    is_nan,
    where,
)
from fusile._graph.node import Node
from fusile._graph.sources import literal


def _truncate_divide(a: Any, b: Any) -> Any:
    quotient = np.floor_divide(a, b)
    return quotient + ((a - quotient * b != 0) & (b != 0) & ((a < 0) != (b < 0))).astype(a.dtype)


def _unsigned(x: Any) -> Any:
    return x.astype(f"u{x.itemsize}") if x.dtype in SIGNED else x


def _leading_zeros(x: Any) -> Any:
    return np.vectorize(lambda n: 8 * x.itemsize - int(n).bit_length(), [x.dtype])(_unsigned(x))


def _log_gamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


def digamma(x: Node) -> Node:
    """By reflection, a shift to where the asymptotic series is exact, and that series."""
    z = where(x < 0.5, 1 - x, x)
    shifted = sum((1 / (z + k) for k in range(1, 12)), 1 / z)
    square, series = 1 / ((z + 12) * (z + 12)), literal(0, x.dtype)
    for coefficient in (-691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        series = (series + coefficient) * square
    value = LOG(z + 12) - 0.5 / (z + 12) - series - shifted
    fraction = where(x < 0.5, x - ROUND(x), 0.25)
    reflected = value - where(x < 0.5, math.pi / TAN(math.pi * fraction), 0)
    return where(EQUAL(fraction, 0), where(x < 0, math.nan, -1 / x), reflected)


def _ignoring_nan(name: str, function: Any, plain: Map) -> Map:
    def vjp(k: int) -> Any:
        def of(g: Node, y: Node, *pair: Node) -> Node:
            shared = plain.vjps[k](g, y, *pair)  # type: ignore[misc]
            return where(is_nan(pair[1 - k]), g, where(is_nan(pair[k]), 0, shared))

        return of

    return Map(name, function, vjp(0), vjp(1), cost=2, c=name)


FMAX = _ignoring_nan("fmax", np.fmax, MAXIMUM)
FMIN = _ignoring_nan("fmin", np.fmin, MINIMUM)
FMOD = Map(
    "fmod", np.fmod, lambda g, y, a, b: g, lambda g, y, a, b: g * (y - a) / b, cost=60, c="fmod"
)
CBRT = Map("cbrt", np.cbrt, lambda g, y, x: g / (3 * y * y), cost=LIBRARY_COST, c="cbrt")
ERFC = Map(
    "erfc",
    np.vectorize(math.erfc, otypes=[float]),
    lambda g, y, x: g * (-2 / math.sqrt(math.pi)) * EXP(-(x * x)),
    cost=LIBRARY_COST,
    c="erfc",
)
LGAMMA = Map(
    "lgamma",
    np.vectorize(_log_gamma, otypes=[float]),
    lambda g, y, x: g * digamma(x),
    cost=LIBRARY_COST,
    c="lgamma",
)
TRUNCATE_DIVIDE = Map("truncate_divide", _truncate_divide, cost=20)
COUNT_ONES = Map("count_ones", lambda x: np.bitwise_count(_unsigned(x)), cost=6)
LEADING_ZEROS = Map("leading_zeros", _leading_zeros, cost=10)
SECOND = Map("second", lambda a, b: b)  # the first operand is computed only for its effects
# The same bits as another dtype of the same size.
BITCAST = Map("bitcast", np.asarray)
BITCAST.reference = lambda node, x: np.asarray(x).view(node.dtype)

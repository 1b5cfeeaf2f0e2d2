"""Elementwise primitives that C has and the Array API lacks."""

import math
from typing import Any

import numpy as np

from fusile._base.dtypes import SIGNED, float64
from fusile._graph.elementwise import (
    ABS,
    COPYSIGN,
    EQUAL,
    EXP,
    FLOOR,
    LIBRARY_COST,
    LOG,
    LOG1P,
    MAXIMUM,
    MINIMUM,
    POWER,
    ROUND,
    SQRT,
    TAN,
    Map,
    cast,
    is_nan,
    where,
)
from fusile._graph.node import Node, topological
from fusile._graph.sources import literal, placeholder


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


def _in_float64(formula: Any) -> Any:
    return lambda *operands: cast(formula(*[cast(x, float64) for x in operands]), operands[0].dtype)


def _with_numpy(formula: Any) -> Any:
    def function(*arrays: Any) -> Any:
        values = {placeholder((), x.dtype): x for x in arrays}
        root = formula(*values)
        for x in topological([root], lambda x: x.inputs):
            if x not in values:
                values[x] = np.asarray(x.op.reference(x, *map(values.get, x.inputs)), x.dtype)
        return values[root]

    return function


@_in_float64
def _gamma(x: Node) -> Node:
    size = EXP(LGAMMA(x))
    signed = where(EQUAL(FLOOR(x * 0.5), FLOOR(x) * 0.5), size, -size)
    value = where(x < 0, where(EQUAL(FLOOR(x), x), math.nan, signed), size)
    return where(EQUAL(x, 0), 1 / x, value)


@_in_float64
def _erfcx(x: Node) -> Node:
    t = 0.5 / (x * x)
    far = (1 - t * (1 - 3 * t * (1 - 5 * t * (1 - 7 * t * (1 - 9 * t))))) / (x * math.sqrt(math.pi))
    return where(x < 25, EXP(x * x) * ERFC(x), far)


GAMMA = Map(
    "gamma",
    _with_numpy(_gamma),
    lambda g, y, x: g * y * digamma(x),
    cost=LIBRARY_COST,
    formula=_gamma,
)
ERFCX = Map(
    "erfcx",
    _with_numpy(_erfcx),
    lambda g, y, x: g * (2 * x * y - 2 / math.sqrt(math.pi)),
    cost=LIBRARY_COST,
    formula=_erfcx,
)


def ndtr(x: Node) -> Node:
    return 0.5 * ERFC(x * -math.sqrt(0.5))


def log_ndtr(x: Node) -> Node:
    low, high = MINIMUM(x, 1), MAXIMUM(x, -1)
    return where(
        x < 0, LOG(0.5 * ERFCX(low * -math.sqrt(0.5))) - 0.5 * low * low, LOG1P(-ndtr(-high))
    )


@_in_float64
def ndtri(p: Node) -> Node:
    target = LOG(where(p < 0.5, p, 1 - p))
    x = -SQRT(-2 * target)
    for _ in range(6):
        scaled = 0.5 * ERFCX(x * -math.sqrt(0.5))
        x = x - (LOG(scaled) - 0.5 * x * x - target) * scaled * math.sqrt(2 * math.pi)
    x = where(EQUAL(target, -math.inf), -math.inf, x)
    return where(p < 0.5, x, -x)


@_in_float64
def erfinv(x: Node) -> Node:
    return ndtri(0.5 + 0.5 * x) * math.sqrt(0.5)


def polygamma(n: int, x: Node) -> Node:
    if n == 0:
        return digamma(x)
    total, z = literal(0, x.dtype), x + 30
    for k in range(30):
        total = total + POWER(x + k, -n - 1)
    tail = 1 / n + 0.5 / z + (n + 1) / 12 / (z * z) * (1 - (n + 2) * (n + 3) / 60 / (z * z))
    return (total + tail * POWER(z, -n)) * float((-1) ** (n + 1) * math.factorial(n))


@_in_float64
def betaln(a: Node, b: Node) -> Node:
    return LGAMMA(a) + LGAMMA(b) - LGAMMA(a + b)


def logit(p: Node) -> Node:
    return LOG(p) - LOG1P(-p)


def xlogy(x: Node, y: Node) -> Node:
    return x * LOG(where(EQUAL(x, 0) & ((y <= 0) | EQUAL(y, math.inf)), 1, y))


def xlog1py(x: Node, y: Node) -> Node:
    return x * LOG1P(where(EQUAL(x, 0) & ((y <= -1) | EQUAL(y, math.inf)), 0, y))


def entr(x: Node) -> Node:
    return where(x < 0, -math.inf, -xlogy(x, x))


def rel_entr(x: Node, y: Node) -> Node:
    return where((x < 0) | (y < 0), math.inf, xlogy(x, x) - xlogy(x, y))


@_in_float64
def gammainc(a: Node, x: Node) -> Node:
    total, z = literal(1, x.dtype), MINIMUM(x, a + 40)
    for k in range(100, 0, -1):
        total = 1 + total * z / (a + k)
    return total * EXP(a * LOG(z) - z - LGAMMA(a + 1))


@_in_float64
def gammaincc(a: Node, x: Node) -> Node:
    return 1 - gammainc(a, x)


@_in_float64
def betainc(a: Node, b: Node, x: Node) -> Node:
    swap = x > (a + 1) / (a + b + 2)
    a, b, x = where(swap, b, a), where(swap, a, b), where(swap, 1 - x, x)
    total = literal(1, x.dtype)
    for m in range(20, 0, -1):
        total = 1 + m * (b - m) * x / ((a + (2 * m - 1)) * (a + 2 * m) * total)
        total = 1 - (a + (m - 1)) * (a + b + (m - 1)) * x / (
            (a + (2 * m - 2)) * (a + (2 * m - 1)) * total
        )
    value = EXP(a * LOG(x) + b * LOG1P(-x) - betaln(a, b)) / (a * total)
    return where(swap, 1 - value, value)


def _scaled_bessel(n: int, x: Node) -> Node:
    near, far = MINIMUM(ABS(x), 21), MAXIMUM(ABS(x), 19)
    series = tail = literal(1, x.dtype)
    for k in range(40, 0, -1):
        series = 1 + series * near * near / (4 * k * (k + n))
    for k in range(16, 0, -1):
        tail = 1 + tail * (((2 * k - 1) ** 2 - 4 * n) / (8 * k)) / far
    series = series * near * 0.5 if n else series
    return where(ABS(x) < 20, series * EXP(-near), tail / SQRT(2 * math.pi * far))


i0e = _in_float64(lambda x: _scaled_bessel(0, x))
i1e = _in_float64(lambda x: COPYSIGN(_scaled_bessel(1, x), x))
i0 = _in_float64(lambda x: i0e(x) * EXP(ABS(x)))
i1 = _in_float64(lambda x: i1e(x) * EXP(ABS(x)))
TRUNCATE_DIVIDE = Map("truncate_divide", _truncate_divide, cost=20)
COUNT_ONES = Map("count_ones", lambda x: np.bitwise_count(_unsigned(x)), cost=6)
LEADING_ZEROS = Map("leading_zeros", _leading_zeros, cost=10)
SECOND = Map("second", lambda a, b: b)  # the first operand is computed only for its effects
# The same bits as another dtype of the same size.
BITCAST = Map("bitcast", np.asarray)
BITCAST.reference = lambda node, x: np.asarray(x).view(node.dtype)

"""Factorisations of small matrices as straight-line arithmetic, which the CPU compiles.

A matrix here is a NumPy array of nodes, one for each element. Rows change places by selection, so
there are no branches. Like `numpy.linalg`, these work in float64 whatever they are given.
Each function gives whether the matrix was acceptable, or None if any is, and then its results.
"""

import functools
import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from fusile._base.dtypes import float64, int32, int64
from fusile._graph.elementwise import (
    ABS,
    EQUAL,
    LOG,
    MAXIMUM,
    MINIMUM,
    NOT_EQUAL,
    SHIFT_LEFT,
    SHIFT_RIGHT,
    SQRT,
    cast,
    where,
)
from fusile._graph.node import Node
from fusile._graph.sources import literal
from fusile._graph.special import BITCAST

_ZERO, _ONE = literal(0, float64), literal(1, float64)
_FRACTION_BITS, _BIAS = 52, 1023


def _all(conditions: Iterable[Node]) -> Node:
    return functools.reduce(operator.and_, conditions)


def _identity(n: int) -> Any:
    return np.where(np.eye(n, dtype=bool), np.array(_ONE), np.array(_ZERO))


def _chosen(condition: Node, first: Any, second: Any) -> Any:
    return np.frompyfunc(lambda a, b: a if a is b else where(condition, a, b), 2, 1)(first, second)


def _nonzero(pivot: Node) -> Node:
    return where(EQUAL(pivot, 0), 1, pivot)


def _eliminated(a: Any, b: Any) -> tuple[Any, Any, Node]:
    """Gaussian elimination with partial pivoting.

    Gives a matrix with an equivalent system in its upper triangle, that system's right-hand side,
    and the sign of the permutation.
    """
    n, rows, sign = len(a), np.hstack([a, b]), _ONE
    for k in range(n):
        for i in range(k + 1, n):
            is_larger = ABS(rows[k, k]) < ABS(rows[i, k])
            rows[[k, i], k:] = _chosen(is_larger, rows[[i, k], k:], rows[[k, i], k:])
            sign = where(is_larger, -sign, sign)
        factors = rows[k + 1 :, k] / _nonzero(rows[k, k])  # below a zero there are only zeros
        rows[k + 1 :, k + 1 :] -= np.outer(factors, rows[k, k + 1 :])
    return rows[:, :n], rows[:, n:], sign


def solve_upper(a: Any, b: Any) -> tuple[Any, ...]:
    x = b.copy()
    for k in reversed(range(len(a))):
        x[k] /= a[k, k]
        x[:k] -= np.outer(a[:k, k], x[k])
    return _all(NOT_EQUAL(pivot, 0) for pivot in a.diagonal()), x


def solve_lower(a: Any, b: Any) -> tuple[Any, ...]:
    is_regular, x = solve_upper(a[::-1, ::-1], b[::-1])
    return is_regular, x[::-1]


def solve(a: Any, b: Any) -> tuple[Any, ...]:
    return solve_upper(*_eliminated(a, b)[:2])


def inverse(a: Any) -> tuple[Any, ...]:
    return solve(a, _identity(len(a)))


def _clipped(x: Node, least: int, greatest: int) -> Node:
    return MINIMUM(MAXIMUM(x, least), greatest)


def _power_of_two(exponent: Node) -> Node:
    return Node(BITCAST, (SHIFT_LEFT(exponent + _BIAS, _FRACTION_BITS),), (), float64)


def _product(factors: Iterable[Node], sign: Node) -> tuple[Node, Node]:
    """The product as m · 2**e, with no overflow on the way. e is 0 unless it is extreme."""
    product, total = sign, literal(0, int64)
    for x in factors:
        biased = SHIFT_RIGHT(Node(BITCAST, (ABS(x),), (), int64), _FRACTION_BITS)
        exponent = _clipped(biased - _BIAS, 1 - _BIAS, _BIAS - 1)
        product, total = product * (x * _power_of_two(-exponent)), total + exponent
    moderate = _clipped(total, -500, 500)
    return product * _power_of_two(moderate), total - moderate


def _multiplied_out(product: Node, exponent: Node) -> Node:
    return product * _power_of_two(_clipped(exponent, 1 - _BIAS, _BIAS))


def _determinant(a: Any) -> tuple[Node, Node]:
    upper, _, sign = _eliminated(a, a[:, :0])
    return _product(upper.diagonal(), sign)


def determinant(a: Any) -> tuple[Any, ...]:
    product, exponent = _determinant(a)
    return None, where(EQUAL(product, 0), 0, _multiplied_out(product, exponent))  # never -0


def slogdet(a: Any) -> tuple[Any, ...]:
    product, exponent = _determinant(a)
    sign = where(product > 0, _ONE, where(product < 0, -1, ABS(product)))
    return None, sign, LOG(ABS(product)) + cast(exponent, float64) * math.log(2)


def cofactors(a: Any) -> tuple[Any, ...]:
    """Back substitution, in which a pivot of zero multiplies the other rows of the solution."""
    upper, x, sign = _eliminated(a, _identity(len(a)))
    pivots = list(map(_nonzero, upper.diagonal()))
    for k in reversed(range(len(a))):
        x[k] /= pivots[k]
        others = np.arange(len(a)) != k
        x[others] = _chosen(EQUAL(upper[k, k], 0), _ZERO, x[others])
        x[:k] -= np.outer(upper[:k, k], x[k])
    return None, x.T * _multiplied_out(*_product(pivots, sign))


def _cholesky(a: Any) -> tuple[list[Node], Any]:
    """Whether each pivot is positive and finite, and the factor."""
    lower, verdicts = np.where(np.tri(len(a), dtype=bool), a, np.array(_ZERO)), []
    for k in range(len(a)):
        pivot = lower[k, k]
        verdicts.append((pivot > 0) & (pivot < math.inf))
        lower[k, k] = SQRT(pivot)
        lower[k + 1 :, k] /= lower[k, k]
        for j in range(k + 1, len(a)):
            lower[j:, j] -= lower[j:, k] * lower[j, k]
    return verdicts, lower


def cholesky(a: Any) -> tuple[Any, ...]:
    verdicts, lower = _cholesky(a)
    return _all(verdicts), lower


def cholesky_ex(a: Any) -> tuple[Any, ...]:
    (verdicts, lower), info = _cholesky(a), literal(0, int32)
    for k, row in enumerate(_identity(len(a))):
        info = where(EQUAL(info, 0) & ~verdicts[k], k + 1, info)
        lower[k] = _chosen(EQUAL(info, 0), lower[k], row)
    return None, lower, info

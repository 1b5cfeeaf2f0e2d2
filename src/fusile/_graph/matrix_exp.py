"""The exponential of a matrix, by scaling and squaring."""

import math
from typing import Any

import numpy as np

from fusile._graph.indexing import concat, narrow
from fusile._graph.lapack import LapackOp, call_of
from fusile._graph.matmul import adjoint
from fusile._graph.movement import zeros_like
from fusile._graph.node import Node

# With a norm below 2**-5, the terms of the series after the eighth are lost in rounding.
_NORM_EXPONENT, _TERMS = -5, 8


def _matrix_exp(a: Any) -> Any:
    """In double precision. A matrix with NaN or inf gives NaN."""
    n, is_finite = a.shape[-1], np.isfinite(a).all((-2, -1), keepdims=True)
    x = np.where(is_finite, a, 0).astype(np.result_type(a, np.float64))
    x = x.reshape(math.prod(a.shape[:-2]), n, n)
    norms = (abs(x) / (2 * n or 1)).sum(-2).max(-1, initial=0)  # divided, so as not to overflow
    halvings = np.frexp(norms)[1] + (2 * n).bit_length() - _NORM_EXPONENT
    halvings = np.where(norms > 0, halvings.clip(0), 0)
    x, eye = x * np.ldexp(1.0, -halvings)[:, None, None], np.eye(n)
    rest = x / _TERMS
    for k in range(_TERMS - 1, 0, -1):
        rest = x @ (eye + rest) / k
    ones = np.ones((len(x), n))
    for done in range(halvings.max(initial=0)):
        active = halvings > done
        ones[active], rest[active] = _squared(ones[active], rest[active])
    return np.where(is_finite, (rest + ones[:, None] * eye).reshape(a.shape), np.nan)


def _squared(ones: Any, rest: Any) -> tuple[Any, Any]:
    """The square of `diag(ones) + rest` in the same form, where each of `ones` is 1 or 0.

    A diagonal element near 1 is kept as its distance from 1. A slow mode then keeps its digits,
    however many squarings a fast one asks for.
    """
    rest = rest @ rest + rest * (ones[:, :, None] + ones[:, None, :])
    diagonal = np.einsum("...ii->...i", rest)
    near = abs(diagonal + (ones - 1)) < 0.5
    diagonal += ones - near
    return near, rest


def _vjp(g: Node, y: Node, a: Node) -> list[Node]:
    """The derivative along `g` is a corner of the exponential of a block triangle."""
    n, rows, columns, back = a.shape[-1], a.ndim - 2, a.ndim - 1, adjoint(a)
    block = concat([concat([back, g], columns), concat([zeros_like(g), back], columns)], rows)
    return [narrow(narrow(MATRIX_EXP(call_of(y).op, [block]), rows, 0, n), columns, n, n)]


MATRIX_EXP: LapackOp = LapackOp("matrix_exp", _matrix_exp, lambda a: [a], _vjp)

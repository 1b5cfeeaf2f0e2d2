"""Linear systems, inverses and determinants."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fusile._base.dtypes import COMPLEXES, real_type
from fusile._graph import small_matrices
from fusile._graph.complexes import holomorphic
from fusile._graph.elementwise import cast, conj, imag, paired, times_cotangent
from fusile._graph.lapack import LapackOp, call_of, finite, triangle
from fusile._graph.matmul import adjoint, as_rows, matmul
from fusile._graph.movement import reshape, sum_to, transpose, zeros_like
from fusile._graph.node import Node
from fusile._graph.reductions import SUM
from fusile._graph.sources import results

_BLOCK = 64  # rows in each step of a substitution
_SINGULAR = "is singular"


def _factorising_once(solver: Callable[..., Any]) -> Callable[..., Any]:
    """A stack of right-hand sides for one matrix is solved as more columns."""

    def solve(a: Any, b: Any) -> Any:
        if math.prod(a.shape[:-2]) != 1 or b.ndim == 2 or not b.size:
            return solver(a, b)
        columns = np.moveaxis(b, -2, 0)
        x = solver(a.reshape(a.shape[-2:]), columns.reshape(len(columns), -1))
        x = np.moveaxis(x.reshape(columns.shape), 0, -2)
        return x.reshape((1,) * (a.ndim - b.ndim) + b.shape)

    return solve


def _substitute(a: Any, b: Any, upper: bool) -> Any:
    """Each block of rows takes a product with the rows already solved, and a small solve.

    LU leaves an upper triangle as it is, without pivoting, so that solve is a substitution too.
    A lower triangle is an upper one with both axes reversed.
    """
    n, order = a.shape[-1], slice(None, None, 1 if upper else -1)
    x = np.empty(np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) + b.shape[-2:], a.dtype)
    for start in range(0, n, _BLOCK)[:: -1 if upper else 1]:
        rows = slice(start, start + _BLOCK)
        solved = slice(rows.stop, n) if upper else slice(start)
        rest = b[..., rows, :] - a[..., rows, solved] @ x[..., solved, :]
        block = np.triu(a[..., rows, rows][..., order, order])
        x[..., rows, :] = np.linalg.solve(block, rest[..., order, :])[..., order, :]
    return x


def _system_vjp(gb: Node, x: Node, a: Node, b: Node) -> list[Node]:
    """The cotangents of `a` and `b` in `x = solve(a, b)`, given `gb = solve(a.T, g)`."""
    left, right = transpose(gb), transpose(x)
    if math.prod(a.shape[:-2]) == 1:  # one product, not one for each batch and then a sum
        ga = reshape(matmul(transpose(as_rows(left)), as_rows(right)), a.shape)
    else:
        ga = sum_to(matmul(gb, right), a.shape)
    return [-ga, sum_to(gb, b.shape)]


def _solve_vjp(g: Node, x: Node, a: Node, b: Node) -> list[Node]:
    return _system_vjp(SOLVE(call_of(x).op, [transpose(a), g]), x, a, b)


def _triangular_vjp(g: Node, x: Node, a: Node, b: Node) -> list[Node]:
    upper = x.op is SOLVE_UPPER
    transposed = SOLVE_LOWER if upper else SOLVE_UPPER
    ga, gb = _system_vjp(transposed(call_of(x).op, [transpose(a), g]), x, a, b)
    return [triangle(ga, upper), gb]


def _triangular_solver(upper: bool) -> LapackOp:
    """It reads only one triangle."""
    return LapackOp(
        "solve_upper" if upper else "solve_lower",
        _factorising_once(functools.partial(_substitute, upper=upper)),
        lambda a, b: [b],
        holomorphic(_triangular_vjp),
        "is singular: its triangular form has a zero on the diagonal",
        small=small_matrices.solve_upper if upper else small_matrices.solve_lower,
    )


def _product(*factors: Node) -> Node:
    return functools.reduce(matmul, factors)


def _pinv_vjp(g: Node, p: Node, a: Node, rtol: Node) -> list[Node | None]:
    """The VJP of `p = pinv(a)` at constant rank. Repeated singular values do no harm."""
    pt, gt = adjoint(p), adjoint(g)
    left, right = matmul(gt, matmul(p, pt)), matmul(pt, matmul(p, gt))
    left, right = left - matmul(a, matmul(p, left)), right - matmul(right, matmul(p, a))
    return [sum_to(left + right - matmul(pt, matmul(g, pt)), a.shape), None]


def _least_squares(a: Any, b: Any, rtol: Any) -> Any:
    """The factors are applied to `b` in turn, which loses less than forming the pseudo-inverse."""
    u, s, vh = np.linalg.svd(finite(a).astype(np.result_type(a, np.float64)), False)
    s = s[..., None]
    return vh.conj().mT @ (u.conj().mT @ b / np.where(s > rtol * s[..., :1, :], s, np.inf))


def _least_squares_vjp(g: Node, x: Node, a: Node, b: Node, rtol: Node) -> list[Node | None]:
    p = PSEUDOINVERSE(call_of(x).op, [a, rtol])
    ga, _ = _pinv_vjp(sum_to(matmul(g, adjoint(b)), p.shape), p, a, rtol)
    return [ga, sum_to(matmul(adjoint(p), g), b.shape), None]


def _cofactors(a: Any) -> Any:
    """The matrix of cofactors, which is the determinant's gradient even where that is 0."""
    wide = a.astype(np.result_type(a, np.float64))
    try:
        return np.linalg.det(wide)[..., None, None] * np.linalg.inv(wide).mT
    except np.linalg.LinAlgError:
        u, s, vh = np.linalg.svd(finite(wide))
        others = np.where(np.eye(a.shape[-1], dtype=bool), 1, s[..., None, :]).prod(-1)
        return np.linalg.det(u @ vh)[..., None, None] * np.conj(u * others[..., None, :] @ vh)


def _cofactor_vjp(g: Node, c: Node, a: Node) -> list[Node]:
    inverse = transpose(INVERSE("second gradient of det", [a]))
    return [SUM(g * inverse, [a.ndim - 2, a.ndim - 1]) * c - _product(inverse, transpose(g), c)]


def _slogdet_vjp(g: dict[int, Node], node: Node, a: Node) -> list[Node | None]:
    sign, size = results(node)
    g_size = cast(g.get(1, zeros_like(size)), a.dtype)
    if 0 in g and a.dtype in COMPLEXES:
        g_size = g_size + paired(zeros_like(size), imag(conj(sign) * g[0]))
    elif 1 not in g:
        return [None]
    return [_for_each_matrix(g_size) * adjoint(INVERSE("gradient of slogdet", [a]))]


def _for_each_matrix(x: Node) -> Node:
    return reshape(x, (*x.shape, 1, 1))


SOLVE: LapackOp = LapackOp(
    "solve",
    _factorising_once(np.linalg.solve),
    lambda a, b: [b],
    holomorphic(_solve_vjp),
    _SINGULAR,
    small=small_matrices.solve,
)
SOLVE_LOWER: LapackOp = _triangular_solver(upper=False)
SOLVE_UPPER: LapackOp = _triangular_solver(upper=True)
INVERSE: LapackOp = LapackOp(
    "inv",
    np.linalg.inv,
    lambda a: [a],
    lambda g, y, a: [-_product(adjoint(y), g, adjoint(y))],
    _SINGULAR,
    small=small_matrices.inverse,
)
# The second input is the relative tolerance, as a stack of 1 by 1 matrices.
PSEUDOINVERSE: LapackOp = LapackOp(
    "pinv",
    lambda a, rtol: np.linalg.pinv(finite(a), rtol=rtol[..., 0, 0]),
    lambda a, rtol: [a[::-1]],
    _pinv_vjp,
)
LEAST_SQUARES = LapackOp(
    "lstsq", _least_squares, lambda a, b, rtol: [(a[1], b[1])], _least_squares_vjp
)
COFACTORS = LapackOp(
    "cofactors",
    _cofactors,
    lambda a: [a],
    holomorphic(_cofactor_vjp),
    small=small_matrices.cofactors,
)
DETERMINANT = LapackOp(
    "det",
    np.linalg.det,
    lambda a: [()],
    lambda g, y, a: [times_cotangent(_for_each_matrix(g), conj(COFACTORS("gradient of det", [a])))],
    small=small_matrices.determinant,
)
SLOGDET = LapackOp(
    "slogdet",
    np.linalg.slogdet,
    lambda a: [(), ()],
    _slogdet_vjp,
    dtypes=[None, real_type],
    small=small_matrices.slogdet,
)

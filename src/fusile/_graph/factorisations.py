"""The Cholesky, QR, eigenvalue and singular value decompositions.

Those of Hermitian matrices read the lower triangle, and their gradients are Hermitian.
"""

import bisect
import math
from typing import Any

import numpy as np

from fusile._base.dtypes import COMPLEXES, bool_, complex_type, int32, int64, real_type
from fusile._graph import small_matrices
from fusile._graph.elementwise import EQUAL, cast, conj, real, where
from fusile._graph.indexing import SCATTER, UPDATE, concat, narrow
from fusile._graph.lapack import LapackOp, call_of, finite, on_diagonal, triangle
from fusile._graph.matmul import adjoint, matmul
from fusile._graph.movement import PERMUTE, RESHAPE, positions, reshape, transpose, zeros_like
from fusile._graph.node import Node, Shape
from fusile._graph.reductions import MAX
from fusile._graph.solvers import SOLVE, SOLVE_UPPER
from fusile._graph.sources import results


def _row(x: Node, like: Node) -> Node:
    return reshape(cast(x, like.dtype), (*x.shape[:-1], 1, x.shape[-1]))


def _real_part(x: Node) -> Node:
    return cast(real(x), x.dtype)


def _split_columns(x: Node, count: int) -> tuple[Node, Node]:
    last = x.ndim - 1
    return narrow(x, last, 0, count), narrow(x, last, count, x.shape[last] - count)


def _symmetric_part(x: Node) -> Node:
    return (x + adjoint(x)) * 0.5


def _mirrored(x: Node) -> Node:
    """The symmetric matrix with the lower triangle of `x`."""
    lower = triangle(x, upper=False)
    return where(on_diagonal(x.shape), _real_part(x), lower + adjoint(lower))


def _is_partial(g: Node) -> bool:
    """Whether a cotangent came through indexing, so that some of the result was left out."""
    while g.op in (PERMUTE, RESHAPE) and g.inputs:
        g = g.inputs[0]
    return g.op in (UPDATE, SCATTER)


def _unused(g_vectors: Node, g_values: Node, is_partial: bool) -> Node:
    """A row that is true for each vector on which nothing depends.

    A cotangent of zero is not enough: in a matrix logarithm, a vector has it where its value is 1.
    """
    unused = ~MAX(cast(g_vectors, bool_), [g_vectors.ndim - 2])
    return unused if is_partial else unused & reshape(EQUAL(g_values, 0), unused.shape)


def _without_gradient(unused: Node, shape: Shape) -> Node:
    """A mask of the pairs of vectors whose rotation into each other changes no output.

    Those pairs are left out of the gradient, which would divide by the gap between their values.
    """
    return on_diagonal(shape) | (unused & transpose(unused))


def _over_gaps(x: Node, values: Node, skipped: Node) -> Node:
    """`x - x.mT`, with each element divided by the value of its column less that of its row."""
    gaps = _row(values, x) - transpose(_row(values, x))
    return (x - adjoint(x)) / where(skipped, math.inf, gaps)


def _thin(q: Node, g: Node, count: int) -> tuple[Node, Node]:
    """The first columns of a complete orthogonal basis, and their cotangent.

    The others are any basis of what is left, so they are taken to turn only as they must.
    """
    if q.shape[-1] == count:
        return q, g
    (first, rest), (g_first, g_rest) = _split_columns(q, count), _split_columns(g, count)
    return first, g_first - matmul(rest, matmul(adjoint(g_rest), first))


def _through_factor(op: str, g: Node, factor: Node) -> Node:
    """The cotangent of a matrix, given that of its Cholesky factor."""
    upper = adjoint(factor)
    half = SOLVE_UPPER(op, [upper, _mirrored(matmul(upper, triangle(g, False)))])
    return _symmetric_part(SOLVE_UPPER(op, [upper, adjoint(half)])) * 0.5


def _cholesky_ex_vjp(g: dict[int, Node], node: Node, a: Node) -> list[Node]:
    factor, info = results(node)
    order = cast(reshape(info, (*info.shape, 1, 1)), int64)
    is_factorised = EQUAL(order, 0) | (positions(a.shape[-2:], 0) + 1 < order)
    return [_through_factor(call_of(node).op, where(is_factorised, g[0], 0), factor)]


def _qr_shapes(a: Shape, mode: str) -> list[Shape]:
    inner = a[0] if mode == "complete" else min(a)
    return [(a[0], inner), (inner, a[1])]


def _qr_vjp(g: dict[int, Node], node: Node, a: Node) -> list[Node]:
    (q, r), count = results(node), min(a.shape[-2:])
    q, gq = _thin(q, g.get(0, zeros_like(q)), count)
    r, gr = (narrow(x, a.ndim - 2, 0, count) for x in (r, g.get(1, zeros_like(r))))
    # In a wide matrix, the leading square decides Q, and the rest of R is Q.mT times the rest.
    (r, _), (gr, g_rest) = _split_columns(r, count), _split_columns(gr, count)
    if g_rest.shape[-1]:
        gq = gq + matmul(_split_columns(a, count)[1], adjoint(g_rest))
    total = gq + matmul(q, _mirrored(matmul(r, adjoint(gr)) - matmul(adjoint(gq), q)))
    square = adjoint(SOLVE_UPPER("gradient of qr", [r, adjoint(total)]))
    return [concat([square, matmul(q, g_rest)], a.ndim - 1)]


def _eigh_vjp(g: dict[int, Node], node: Node, a: Node) -> list[Node]:
    values, vectors = results(node)
    left = vectors * _row(g_values := g.get(0, zeros_like(values)), a)
    if 1 in g:
        skipped = _without_gradient(_unused(g[1], g_values, _is_partial(g[1])), a.shape)
        turn = _over_gaps(matmul(adjoint(vectors), g[1]), values, skipped)
        left = left + matmul(vectors, turn) * 0.5
    return [matmul(left, adjoint(vectors))]


def _eig_vjp(g: dict[int, Node], node: Node, a: Node) -> list[Node]:
    values, vectors = results(node)
    diagonal, back = on_diagonal(a.shape), adjoint(vectors)
    inner = where(diagonal, _row(g_values := g.get(0, zeros_like(values)), values), 0)
    if 1 in g:
        turn = matmul(back, g[1])
        # The vectors keep a length of 1.
        turn = turn - matmul(matmul(back, vectors), where(diagonal, _real_part(turn), 0))
        row = conj(_row(values, values))
        skipped = _without_gradient(_unused(g[1], g_values, _is_partial(g[1])), a.shape)
        inner = inner + turn / where(skipped, math.inf, row - transpose(row))
    return [cast(SOLVE("gradient of eig", [back, matmul(inner, back)]), a.dtype)]


def _svd_shapes(a: Shape, full: bool) -> list[Shape]:
    (rows, columns), count = a, min(a)
    return [(rows, rows if full else count), (count,), (columns if full else count, columns)]


def _turning(u: Node, gu: Node, s: Node, gs: Node, is_partial: bool) -> Node:
    """What the cotangent of one side's singular vectors adds to that of `u * s`."""
    u, gu = _thin(u, gu, s.shape[-1])
    inner = matmul(adjoint(u), gu)
    unused = _unused(gu, gs, is_partial)
    row, skipped = _row(s, u), _without_gradient(unused, inner.shape)
    # The gaps of the squares are taken as a product, since squaring first would lose digits.
    turn = _over_gaps(inner, s, skipped) * (row / where(skipped, 1, row + transpose(row)))
    row = where(unused, 1, row)  # an unused value may be zero
    if u.dtype in COMPLEXES:  # each side takes half of the change of phase
        turn = where(on_diagonal(inner.shape), (inner - _real_part(inner)) * 0.5 / row, turn)
    within = matmul(u, turn)
    return within if u.shape[-2] == s.shape[-1] else within + (gu - matmul(u, inner)) / row


def _svd_vjp(g: dict[int, Node], node: Node, a: Node) -> list[Node]:
    u, s, vh = results(node)
    thin_u, thin_v = (_split_columns(x, s.shape[-1])[0] for x in (u, adjoint(vh)))
    left = thin_u * _row(gs := g.get(1, zeros_like(s)), a)
    if 0 in g:
        left = left + _turning(u, g[0], s, gs, _is_partial(g[0]))
    ga = matmul(left, adjoint(thin_v))
    if 2 in g:
        right = _turning(adjoint(vh), adjoint(g[2]), s, gs, _is_partial(g[2]))
        ga = ga + matmul(thin_u, adjoint(right))
    return [ga]


def _finite_lower(a: Any) -> Any:
    return finite(np.tril(a))


def _cholesky(a: Any) -> Any:
    return finite(np.linalg.cholesky(_finite_lower(a)))


def _cholesky_or_none(a: Any) -> Any:
    try:
        return _cholesky(a)
    except np.linalg.LinAlgError:
        return None


def _cholesky_ex(a: Any) -> tuple[Any, ...]:
    """NumPy does not say which leading block failed, so that is found by bisection."""
    n, info = a.shape[-1], np.zeros(a.shape[:-2], int32)
    if (factor := _cholesky_or_none(a)) is not None:
        return factor, info
    if a.ndim > 2:
        return tuple(map(np.stack, zip(*map(_cholesky_ex, a))))
    order = bisect.bisect(range(n), False, key=lambda k: _cholesky_or_none(a[:k, :k]) is None)
    factor = np.eye(n, dtype=a.dtype)
    factor[: order - 1, : order - 1] = _cholesky(a[: order - 1, : order - 1])
    return factor, info + order


CHOLESKY = LapackOp(
    "cholesky",
    _cholesky,
    lambda a: [a],
    lambda g, y, a: [_through_factor(call_of(y).op, g, y)],
    "is not positive definite; if it should be, add a little to its diagonal or use float64",
    small=small_matrices.cholesky,
)
# Also gives the number of the first row that fails, from 1. From there on, L is the identity.
CHOLESKY_EX = LapackOp(
    "cholesky_ex",
    _cholesky_ex,
    lambda a: [a, ()],
    _cholesky_ex_vjp,
    dtypes=[None, lambda _: int32],
    small=small_matrices.cholesky_ex,
)
QR = LapackOp("qr", np.linalg.qr, _qr_shapes, _qr_vjp)
EIGH = LapackOp(
    "eigh",
    lambda a: np.linalg.eigh(_finite_lower(a)),
    lambda a: [a[:1], a],
    _eigh_vjp,
    dtypes=[real_type],
)
EIGVALSH = LapackOp(
    "eigvalsh",
    lambda a: np.linalg.eigvalsh(_finite_lower(a)),
    lambda a: [a[:1]],
    lambda g, y, a: _eigh_vjp({0: g}, EIGH(call_of(y).op, [a]), a),
    dtypes=[real_type],
)
EIG = LapackOp(
    "eig",
    lambda a: np.linalg.eig(finite(a)),
    lambda a: [a[:1], a],
    _eig_vjp,
    dtypes=[complex_type] * 2,
)
SVD = LapackOp(
    "svd",
    lambda a, full: np.linalg.svd(finite(a), full),
    _svd_shapes,
    _svd_vjp,
    dtypes=[None, real_type],
)
SVDVALS = LapackOp(
    "svdvals",
    lambda a: np.linalg.svdvals(finite(a)),
    lambda a: [(min(a),)],
    lambda g, y, a: _svd_vjp({1: g}, SVD(call_of(y).op, [a], False), a),
    dtypes=[real_type],
)

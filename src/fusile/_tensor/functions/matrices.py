"""Matrix products, diagonals and triangles."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from fusile._base.dtypes import bool_, float32
from fusile._base.errors import error
from fusile._graph import matmul as products
from fusile._graph.elementwise import EQUAL, cast, where
from fusile._graph.movement import move_axis, reshape
from fusile._graph.node import Node
from fusile._graph.reductions import SUM
from fusile._graph.sources import literal
from fusile._tensor.functions.arguments import Operand
from fusile._tensor.functions.creation import diagonal_offsets
from fusile._tensor.functions.elementwise import multiply
from fusile._tensor.functions.joining import padded
from fusile._tensor.functions.manipulation import swapaxes
from fusile._tensor.functions.statistics import accumulated
from fusile._tensor.indexing import getitem, shielding
from fusile._tensor.live import larger, smaller
from fusile._tensor.operands import as_axes, as_int, as_node, as_shape, as_tensor, deliver, promoted
from fusile._tensor.storage import permuted, read, read_only, view_of, wrap
from fusile._tensor.views import Diagonal

if TYPE_CHECKING:
    from fusile._tensor.tensor import Tensor


def _check_inner(op: str, a: Node, b: Node) -> None:
    if not a.shape or not b.shape or a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        raise error(ValueError, op, f"shapes {a.shape} and {b.shape} cannot be multiplied")


def _product(a: Node, b: Node) -> Node:
    if a.dtype is bool_:
        return products.matmul(cast(a, float32), cast(b, float32)) > 0
    return products.matmul(a, b)


def matmul(x1: Operand, x2: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """`x1 @ x2`. Leading axes broadcast, and a vector counts as a row or a column."""
    a, b = promoted("matmul", x1, x2)
    if len(a.shape) > 1 and len(b.shape) > 1 and a.shape[-1] == b.shape[-2]:
        return deliver("matmul", _product(a, b), out)
    _check_inner("matmul", a, b)
    rows = a if a.ndim > 1 else reshape(a, (1, a.size))
    columns = b if b.ndim > 1 else reshape(b, (b.size, 1))
    shape = a.shape[:-1] + (b.shape[:-2] + b.shape[-1:] if b.ndim > 1 else ())
    return deliver("matmul", reshape(_product(rows, columns), shape), out)


def dot(x1: Operand, x2: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """Sum products over the last axis of `x1` and the last but one, or only, axis of `x2`."""
    a, b = promoted("dot", x1, x2)
    if not a.shape or not b.shape:
        return multiply(x1, x2, out=out)
    _check_inner("dot", a, b)
    b = move_axis(b, max(b.ndim - 2, 0), 0)
    columns = reshape(b, (b.shape[0], math.prod(b.shape[1:])))
    node = _product(products.as_rows(a), columns)
    return deliver("dot", reshape(node, a.shape[:-1] + b.shape[1:]), out)


def check_matrix(op: str, x: Node | Tensor) -> None:
    if x.ndim < 2:
        raise error(ValueError, op, f"needs at least two axes, got shape {x.shape}")


def matrix_transpose(x: Operand, /) -> Tensor:
    """A view with the last two axes exchanged."""
    x = as_tensor("matrix_transpose", x)
    check_matrix("matrix_transpose", x)
    return swapaxes(x, -2, -1)


def _triangle(op: str, x: Operand, k: int, lower: bool) -> Tensor:
    node = as_node(op, x)
    check_matrix(op, node)
    edge, column = diagonal_offsets(op, node.shape[-2], node.shape[-1], k)
    return wrap(where(column <= edge if lower else edge <= column, node, 0, shielding()))


def tril(x: Operand, /, k: int = 0) -> Tensor:
    """A copy with zeros above diagonal `k` of the last two axes."""
    return _triangle("tril", x, k, lower=True)


def triu(x: Operand, /, k: int = 0) -> Tensor:
    """A copy with zeros below diagonal `k` of the last two axes."""
    return _triangle("triu", x, k, lower=False)


def _diagonal(op: str, x: Operand, offset: int, axis1: int, axis2: int) -> Tensor:
    x, offset = as_tensor(op, x), as_int(op, offset, "the offset")
    check_matrix(op, x)
    axes = as_axes(op, (axis1, axis2), x.ndim)
    x = permuted(x, [*(a for a in range(x.ndim) if a not in axes), *axes])
    row, column = max(-offset, 0), max(offset, 0)
    n = larger(smaller(x.shape[-2] - row, x.shape[-1] - column), 0)
    square = getitem(x, (..., slice(row, row + n), slice(column, column + n)))
    return view_of(square, Diagonal(square.shape[:-1]))


def diagonal(x: Operand, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """A view of a diagonal of two axes, which becomes the last axis."""
    return _diagonal("diagonal", x, offset, axis1, axis2)


def trace(
    x: Operand,
    /,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    *,
    dtype: Any = None,
    out: Tensor | None = None,
) -> Tensor:
    """The sum of a diagonal of two axes."""
    node = read(_diagonal("trace", x, offset, axis1, axis2))
    total = accumulated("trace", SUM, node, [node.ndim - 1], dtype)
    return deliver("trace", reshape(total, node.shape[:-1]), out)


def diag(x: Operand, /, k: int = 0) -> Tensor:
    """The matrix with the vector `x` on diagonal `k`, or a read-only view of that of a matrix."""
    x, k = as_tensor("diag", x), as_int("diag", k, "k")
    if x.ndim == 2:
        return read_only(_diagonal("diag", x, k, 0, 1))
    if x.ndim != 1:
        raise error(ValueError, "diag", f"expected a vector or a matrix, got shape {x.shape}")
    n, _ = as_shape("diag", (x.size + abs(k),) * 2)
    by_column = padded(read(x), [(max(k, 0), max(-k, 0))], literal(0, x.dtype))
    return wrap(where(EQUAL(*diagonal_offsets("diag", n, n, k)), by_column, 0))

"""Norms of vectors and of matrices."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from fusile._base.dtypes import bool_, real_type
from fusile._base.errors import error
from fusile._graph.elementwise import (
    ABS,
    EQUAL,
    POWER,
    SHIELDED,
    cast,
    squared_size,
    where,
)
from fusile._graph.movement import permute, reshape
from fusile._graph.node import Node
from fusile._graph.reductions import MAX, MIN, SUM
from fusile._graph.stabilise.roots import root_of_squares
from fusile._tensor.functions.arguments import Axes, Operand, as_floats, widened
from fusile._tensor.functions.factorisations import singular_values
from fusile._tensor.functions.matrices import check_matrix
from fusile._tensor.operands import as_axes, number_kind, number_node
from fusile._tensor.storage import wrap

if TYPE_CHECKING:
    from fusile._tensor.tensor import Tensor

_MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


def _extreme(op: str, x: Node, axes: Sequence[int], ord: float) -> Node:
    """The largest of some sizes, which is zero if there are none, or the smallest."""
    if all(x.shape[a] > 0 for a in axes):
        return (MAX if ord > 0 else MIN)(x, axes)
    if ord < 0:
        raise error(ValueError, op, f"order {ord} needs at least one element, and there are none")
    return SUM(x, axes)


def _of_vectors(op: str, x: Node, axes: Sequence[int], ord: Any) -> Node:
    if number_kind(ord) is None:
        raise error(ValueError, op, f"the order of a vector norm must be a number, got {ord!r}")
    axes = sorted(axes)
    if ord == 2:
        return root_of_squares(SUM(squared_size(x), axes))
    x = ABS(x)
    if ord == 1:
        return SUM(x, axes)
    if ord == 0:
        return SUM(cast(cast(x, bool_), x.dtype), axes)
    if abs(ord) == math.inf:
        return _extreme(op, x, axes, ord)
    total = SUM(POWER(x, number_node(op, ord, x.dtype)), axes)
    root = POWER(total, number_node(op, 1 / ord, x.dtype))
    return where(EQUAL(root, 0), 0, root, SHIELDED)  # so that the slope at zero is zero


def _of_matrices(op: str, x: Node, axes: Sequence[int], ord: Any) -> Node:
    if ord not in _MATRIX_ORDERS:
        raise error(
            ValueError, op, f"the orders of a matrix norm are {_MATRIX_ORDERS}, got {ord!r}"
        )
    if ord == "fro":
        return _of_vectors(op, x, axes, 2)
    if ord == "nuc" or abs(ord) == 2:
        values = singular_values(
            op, permute(x, [*(a for a in range(x.ndim) if a not in axes), *axes])
        )
        last = [values.ndim - 1]
        return SUM(values, last) if ord == "nuc" else _extreme(op, values, last, ord)
    summed, compared = axes if abs(ord) == 1 else axes[::-1]
    return _extreme(op, SUM(ABS(x), [summed]), [compared], ord)


def _norm(
    op: str, formula: Callable[..., Node], x: Node, axes: Sequence[int], ord: Any, keepdims: bool
) -> Tensor:
    shape = [1 if a in axes else n for a, n in enumerate(x.shape) if keepdims or a not in axes]
    return wrap(reshape(cast(formula(op, widened(x), axes, ord), real_type(x.dtype)), tuple(shape)))


def vector_norm(
    x: Operand, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` over some axes, or over all. Its slope at 0 is 0."""
    op = "vector_norm"
    node = as_floats(op, x)
    axes = as_axes(op, axis, node.ndim)
    return _norm(op, _of_vectors, node, axes, ord, keepdims)


def matrix_norm(x: Operand, /, *, keepdims: bool = False, ord: float | str = "fro") -> Tensor:
    """A norm of the last two axes: "fro", "nuc", ±1 (columns), ±2 (spectral) or ±inf (rows)."""
    op = "matrix_norm"
    node = as_floats(op, x)
    check_matrix(op, node)
    return _norm(op, _of_matrices, node, (node.ndim - 2, node.ndim - 1), ord, keepdims)


def norm(
    x: Operand, /, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False
) -> Tensor:
    """A vector norm over one axis or a matrix norm over two. By default, the 2-norm of all."""
    node = as_floats("norm", x)
    axes = as_axes("norm", axis, node.ndim)
    if ord is None:
        return _norm("norm", _of_vectors, node, axes, 2, keepdims)
    if len(axes) not in (1, 2):
        message = f"order {ord!r} needs one axis or two, got axes {axes} of shape {node.shape}"
        raise error(ValueError, "norm", message)
    return _norm("norm", _of_vectors if len(axes) == 1 else _of_matrices, node, axes, ord, keepdims)

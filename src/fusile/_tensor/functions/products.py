"""Outer, inner and cross products."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fusile._base.errors import error
from fusile._graph.elementwise import broadcast_shapes, cast, conj
from fusile._graph.indexing import concat, narrow
from fusile._graph.movement import move_axis
from fusile._graph.node import Node
from fusile._tensor.functions.arguments import NUMERIC, Operand, widened, within
from fusile._tensor.functions.contraction import Term, contract
from fusile._tensor.functions.picking import flat
from fusile._tensor.operands import as_axes, as_axis, as_int, deliver, promoted
from fusile._tensor.storage import wrap

if TYPE_CHECKING:
    from fusile._tensor.tensor import Tensor


def outer(x1: Operand, x2: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """The matrix of each element of `x1` times each element of `x2`."""
    a, b = promoted("outer", x1, x2)
    return deliver("outer", contract([Term(flat(a), "i"), Term(flat(b), "j")], "ij"), out)


def _paired_axes(a: Node, b: Node, axes: Any) -> tuple[tuple[int, ...], ...]:
    op = "tensordot"
    if not isinstance(axes, tuple | list):
        if not 0 <= (count := as_int(op, axes, "axes")) <= min(a.ndim, b.ndim):
            raise error(ValueError, op, f"shapes {a.shape} and {b.shape} cannot pair {count} axes")
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise error(ValueError, op, f"expected a count or the axes of each operand, got {axes}")
    left, right = as_axes(op, axes[0], a.ndim), as_axes(op, axes[1], b.ndim)
    if [a.shape[k] for k in left] != [b.shape[k] for k in right]:
        raise error(ValueError, op, f"axes {left} of {a.shape} do not match {right} of {b.shape}")
    return left, right


def tensordot(x1: Operand, x2: Operand, /, axes: Any = 2) -> Tensor:
    """Sum products over the last `axes` axes of `x1` and the first of `x2`, or over two lists."""
    a, b = promoted("tensordot", x1, x2)
    left, right = _paired_axes(a, b, axes)
    first = list(range(a.ndim))
    second = [left[right.index(k)] if k in right else a.ndim + k for k in range(b.ndim)]
    output = [label for label in first + second if label not in left]
    return wrap(contract([Term(a, first), Term(b, second)], output))


def _vectors(op: str, x1: Operand, x2: Operand, axis: Any) -> list[Node]:
    """The operands, with `axis` of each moved to the end."""
    operands = promoted(op, x1, x2)
    a, b = (move_axis(x, as_axis(op, axis, x.ndim), x.ndim - 1) for x in operands)
    if a.shape[-1] != b.shape[-1]:
        shapes = " and ".join(str(x.shape) for x in operands)
        raise error(ValueError, op, f"shapes {shapes} differ along axis {axis}")
    broadcast_shapes(op, a.shape[:-1], b.shape[:-1])
    return [a, b]


def vecdot(x1: Operand, x2: Operand, /, *, axis: int = -1, out: Tensor | None = None) -> Tensor:
    """The dot products of the vectors along `axis`, with `x1` conjugated. Other axes broadcast."""
    a, b = _vectors("vecdot", x1, x2, axis)
    nodes = [conj(a), b]
    terms = [Term(x, range(-x.ndim, 0)) for x in nodes]
    return deliver("vecdot", contract(terms, range(-max(x.ndim for x in nodes), -1)), out)


def cross(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Tensor:
    """The cross products of the 3-D vectors along `axis`. The other axes broadcast."""
    nodes = [within("cross", x, NUMERIC) for x in _vectors("cross", x1, x2, axis)]
    if (length := nodes[0].shape[-1]) != 3:
        raise error(ValueError, "cross", f"needs vectors of length 3, got length {length}")
    a, b = ([narrow(widened(x), x.ndim - 1, k, 1) for k in range(3)] for x in nodes)
    parts = [a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    last = parts[0].ndim - 1
    node = move_axis(concat(parts, last), last, as_axis("cross", axis, last + 1))
    return wrap(cast(node, nodes[0].dtype))

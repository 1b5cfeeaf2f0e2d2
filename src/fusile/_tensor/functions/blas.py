"""BLAS's products, under PyTorch's names. Their ranks are fixed, and only `input` broadcasts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fusile._base.dtypes import INEXACT
from fusile._base.errors import error
from fusile._graph.elementwise import EQUAL, broadcast_shapes, cast, is_finite, where
from fusile._graph.node import Node
from fusile._tensor.functions.arguments import Operand, widened
from fusile._tensor.functions.contraction import Term, contract
from fusile._tensor.live import distinct
from fusile._tensor.operands import as_node, deliver, promoted

if TYPE_CHECKING:
    from fusile._tensor.tensor import Tensor


def _product(op: str, subscripts: str, a: Node, b: Node) -> Node:
    left, right, output = subscripts.split()
    lengths = distinct(zip(left + right, a.shape + b.shape))
    if (a.ndim, b.ndim, len(lengths)) != (len(left), len(right), len(set(left + right))):
        wanted = " and ".join(f"({', '.join(labels)})" for labels in (left, right))
        raise error(ValueError, op, f"expected shapes {wanted}, got {a.shape} and {b.shape}")
    return contract([Term(a, left), Term(b, right)], output)


def _plain(name: str, subscripts: str, x1: Operand, x2: Operand, out: Tensor | None) -> Tensor:
    return deliver(name, _product(name, subscripts, *promoted(name, x1, x2)), out)


def _is_one(factor: Any) -> bool:
    return type(factor) is int and factor == 1


def _accumulating(
    name: str,
    subscripts: str,
    input: Operand,
    x1: Operand,
    x2: Operand,
    beta: Operand,
    alpha: Operand,
    out: Tensor | None,
) -> Tensor:
    nodes = promoted(name, input, x1, x2, beta, alpha)
    start, a, b = map(widened, nodes[:3])
    keep, scale = (as_node(name, factor, start.dtype) for factor in (beta, alpha))
    if keep.shape or scale.shape:
        message = f"beta and alpha must be numbers, got shapes {keep.shape} and {scale.shape}"
        raise error(ValueError, name, message)
    node = _product(name, subscripts, a, b)
    if broadcast_shapes(name, start.shape, node.shape) != node.shape:
        raise error(ValueError, name, f"cannot broadcast shape {start.shape} to {node.shape}")
    if not _is_one(beta):
        if start.dtype in INEXACT:
            start = where(EQUAL(keep, 0) & ~is_finite(start), 0, start)
        start = keep * start
    node = start + (node if _is_one(alpha) else scale * node)
    return deliver(name, cast(node, nodes[0].dtype), out)


def mm(x1: Operand, x2: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """The product of two matrices."""
    return _plain("mm", "nk km nm", x1, x2, out)


def mv(x1: Operand, x2: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """The product of a matrix and a vector."""
    return _plain("mv", "nk k n", x1, x2, out)


def ger(x1: Operand, x2: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """The outer product of two vectors."""
    return _plain("ger", "n m nm", x1, x2, out)


def bmm(x1: Operand, x2: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """The products of two equally long stacks of matrices."""
    return _plain("bmm", "bnk bkm bnm", x1, x2, out)


def addmm(
    input: Operand,
    x1: Operand,
    x2: Operand,
    /,
    *,
    beta: Operand = 1,
    alpha: Operand = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`beta * input + alpha * mm(x1, x2)`. If `beta` is 0, NaN and inf in `input` are ignored."""
    return _accumulating("addmm", "nk km nm", input, x1, x2, beta, alpha, out)


def addmv(
    input: Operand,
    x1: Operand,
    x2: Operand,
    /,
    *,
    beta: Operand = 1,
    alpha: Operand = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`beta * input + alpha * mv(x1, x2)`. If `beta` is 0, NaN and inf in `input` are ignored."""
    return _accumulating("addmv", "nk k n", input, x1, x2, beta, alpha, out)


def addr(
    input: Operand,
    x1: Operand,
    x2: Operand,
    /,
    *,
    beta: Operand = 1,
    alpha: Operand = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`beta * input + alpha * ger(x1, x2)`. If `beta` is 0, NaN and inf in `input` are ignored."""
    return _accumulating("addr", "n m nm", input, x1, x2, beta, alpha, out)


def addbmm(
    input: Operand,
    x1: Operand,
    x2: Operand,
    /,
    *,
    beta: Operand = 1,
    alpha: Operand = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`beta * input + alpha * sum(bmm(x1, x2), 0)`.

    If `beta` is 0, NaN and inf in `input` are ignored.
    """
    return _accumulating("addbmm", "bnk bkm nm", input, x1, x2, beta, alpha, out)


def baddbmm(
    input: Operand,
    x1: Operand,
    x2: Operand,
    /,
    *,
    beta: Operand = 1,
    alpha: Operand = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`beta * input + alpha * bmm(x1, x2)`. If `beta` is 0, NaN and inf in `input` are ignored."""
    return _accumulating("baddbmm", "bnk bkm bnm", input, x1, x2, beta, alpha, out)


def addmm_(
    self: Tensor, x1: Operand, x2: Operand, /, *, beta: Operand = 1, alpha: Operand = 1
) -> Tensor:
    """`addmm`, in place."""
    return addmm(self, x1, x2, beta=beta, alpha=alpha, out=self)


def addmv_(
    self: Tensor, x1: Operand, x2: Operand, /, *, beta: Operand = 1, alpha: Operand = 1
) -> Tensor:
    """`addmv`, in place."""
    return addmv(self, x1, x2, beta=beta, alpha=alpha, out=self)


def addr_(
    self: Tensor, x1: Operand, x2: Operand, /, *, beta: Operand = 1, alpha: Operand = 1
) -> Tensor:
    """`addr`, in place."""
    return addr(self, x1, x2, beta=beta, alpha=alpha, out=self)


def addbmm_(
    self: Tensor, x1: Operand, x2: Operand, /, *, beta: Operand = 1, alpha: Operand = 1
) -> Tensor:
    """`addbmm`, in place."""
    return addbmm(self, x1, x2, beta=beta, alpha=alpha, out=self)


def baddbmm_(
    self: Tensor, x1: Operand, x2: Operand, /, *, beta: Operand = 1, alpha: Operand = 1
) -> Tensor:
    """`baddbmm`, in place."""
    return baddbmm(self, x1, x2, beta=beta, alpha=alpha, out=self)

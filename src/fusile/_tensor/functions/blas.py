"""BLAS's products, under PyTorch's names. Their ranks are fixed, and only `input` broadcasts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fusile._base.dtypes import INEXACT
from fusile._base.errors import error
from fusile._graph.elementwise import EQUAL, broadcast_shapes, cast, is_finite, where
from fusile._graph.node import Node
from fusile._tensor.functions.arguments import Function, Operand, named, widened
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


def _plain(name: str, subscripts: str, doc: str) -> Function:
    def function(x1: Operand, x2: Operand, /, *, out: Tensor | None = None) -> Tensor:
        return deliver(name, _product(name, subscripts, *promoted(name, x1, x2)), out)

    return named(function, name, doc)


def _is_one(factor: Any) -> bool:
    return type(factor) is int and factor == 1


def _accumulating(name: str, subscripts: str, product: str) -> Function:
    def function(
        input: Operand,
        x1: Operand,
        x2: Operand,
        /,
        *,
        beta: Operand = 1,
        alpha: Operand = 1,
        out: Tensor | None = None,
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

    doc = f"`beta * input + alpha * {product}`. If `beta` is 0, NaN and inf in `input` are ignored."
    return named(function, name, doc)


def in_place(function: Function) -> Function:
    def method(
        self: Tensor, x1: Operand, x2: Operand, /, *, beta: Operand = 1, alpha: Operand = 1
    ) -> Tensor:
        return function(self, x1, x2, beta=beta, alpha=alpha, out=self)

    return named(method, f"{function.__name__}_", f"`{function.__name__}`, in place.")


mm = _plain("mm", "nk km nm", "The product of two matrices.")
mv = _plain("mv", "nk k n", "The product of a matrix and a vector.")
ger = _plain("ger", "n m nm", "The outer product of two vectors.")
bmm = _plain("bmm", "bnk bkm bnm", "The products of two equally long stacks of matrices.")
addmm = _accumulating("addmm", "nk km nm", "mm(x1, x2)")
addmv = _accumulating("addmv", "nk k n", "mv(x1, x2)")
addr = _accumulating("addr", "n m nm", "ger(x1, x2)")
addbmm = _accumulating("addbmm", "bnk bkm nm", "sum(bmm(x1, x2), 0)")
baddbmm = _accumulating("baddbmm", "bnk bkm bnm", "bmm(x1, x2)")

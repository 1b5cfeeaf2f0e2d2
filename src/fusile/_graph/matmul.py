"""The matrix product, of operands with two or more axes whose leading axes broadcast."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fusile._base.dtypes import COMPLEXES, HALVES, float32
from fusile._graph.elementwise import broadcast_shapes, cast, conj, paired, parts
from fusile._graph.movement import pad_batched, reshape, sum_to, transpose
from fusile._graph.node import Kind, Node, Primitive


def matmul(a: Node, b: Node) -> Node:
    if a.dtype in HALVES:
        return cast(matmul(cast(a, float32), cast(b, float32)), a.dtype)
    if a.dtype in COMPLEXES:
        (p, q), (r, s) = parts(a), parts(b)
        return paired(matmul(p, r) - matmul(q, s), matmul(p, s) + matmul(q, r))
    batch = broadcast_shapes("matmul", a.shape[:-2], b.shape[:-2])
    return Node(MATMUL, (a, b), (*batch, a.shape[-2], b.shape[-1]), a.dtype)


def adjoint(x: Node) -> Node:
    return transpose(conj(x))


def as_rows(x: Node) -> Node:
    """Fold the leading axes into the rows."""
    return reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def _pullback(g: Node, node: Node, inputs: Sequence[Node], wanted: Sequence[bool]) -> Any:
    a, b = inputs
    left = sum_to(matmul(g, transpose(b)), a.shape) if wanted[0] else None
    if not wanted[1]:
        return [left, None]
    if b.ndim == 2 and a.ndim > 2:  # one product, not one for each batch and then a sum
        a, g = as_rows(a), as_rows(g)
    return [left, sum_to(matmul(transpose(a), g), b.shape)]


def _batch(node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
    return matmul(*[pad_batched(x, node.ndim) if b else x for x, b in zip(inputs, batched)])


MATMUL: Primitive = Primitive(
    "matmul", Kind.MATMUL, lambda node, a, b: np.matmul(a, b), _pullback, _batch, cost=1
)

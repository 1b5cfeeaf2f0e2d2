"""Finds sums over a cheap formula of two broadcast operands, which the matrix kernel can do.

A squared distance stays a sum of squared differences: expanding it would cancel.
"""

import math

from fusile._base.dtypes import float32, float64
from fusile._compiler.ir import PRODUCT, Term
from fusile._graph.indexing import TINY_AXIS
from fusile._graph.matmul import MATMUL
from fusile._graph.movement import inverse, permute, reshape
from fusile._graph.node import Node, topological

_CHEAP = ("add", "subtract", "multiply", "abs", "maximum", "minimum")
_MOST_STEPS = 3
_SHORTEST_SIDE = 8


def as_matmul(total: Node) -> Node | None:
    """For a sum. Unless the formula is a product, it is the attrs of the result's `matmul`."""
    (x,), summed = total.inputs, list(total.attrs)
    if x.dtype is not float32 and x.dtype is not float64:
        return None
    steps: list[Node] = []

    def sources(node: Node) -> tuple[Node, ...]:
        is_step = node.shape == x.shape and node.op.name in _CHEAP and len(steps) < _MOST_STEPS
        steps.extend([node] * is_step)
        return node.inputs if is_step else ()

    order = topological([x], sources)
    operands = [node for node in order if node not in steps]
    if len(operands) != 2:
        return None
    shapes = [(1,) * (x.ndim - y.ndim) + y.shape for y in operands]
    rows, columns = ([a for a, n in enumerate(x.shape) if n != shape[a]] for shape in shapes[::-1])
    if rows > columns:  # so that the result needs no transposing
        operands, shapes, rows, columns = operands[::-1], shapes[::-1], columns, rows
    batch = [a for a in range(x.ndim) if a not in rows + columns + summed]
    m, n, k = (math.prod(x.shape[a] for a in axes) for axes in (rows, columns, summed))
    if min(m, n) < _SHORTEST_SIDE or k <= TINY_AXIS or set(summed) & {*rows, *columns}:
        return None
    count = math.prod(x.shape[a] for a in batch)
    a, b = (reshape(y, shape) for y, shape in zip(operands, shapes))
    a = reshape(permute(a, batch + rows + summed + columns), (count, m, k))
    b = reshape(permute(b, batch + summed + columns + rows), (count, k, n))
    numbered = operands + [node for node in order if node in steps]
    term: Term = tuple((y.op.name, tuple(map(numbered.index, y.inputs))) for y in numbered[2:])
    is_product = len(term) == 1 and term[0][0] == PRODUCT[0][0]
    product = Node(MATMUL, (a, b), (count, m, n), x.dtype, None if is_product else term)
    axes = batch + rows + columns + summed
    return permute(reshape(product, tuple([total.shape[a] for a in axes])), inverse(axes))

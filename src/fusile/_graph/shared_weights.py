"""The gradient of a matrix that many products use, as in a recurrent net, is best one product."""

from fusile._graph.elementwise import ADD
from fusile._graph.indexing import concat
from fusile._graph.matmul import MATMUL, matmul
from fusile._graph.movement import PERMUTE, transpose
from fusile._graph.node import Node

FEWEST_JOINED = 4
THIN = 128  # a product with more terms than this is efficient by itself


def factors(node: Node) -> tuple[Node, Node] | None:
    """Matrices (a, b), if `node` is `a.T @ b`."""
    if node.ndim != 2 or not node.inputs:
        return None
    if node.op is PERMUTE:
        found = factors(node.inputs[0])
        return found and found[::-1]
    if node.op is not MATMUL or node.attrs is not None:
        return None
    a, b = node.inputs
    return a.inputs[0] if a.op is PERMUTE and a.inputs else transpose(a), b


def with_products_joined(total: Node) -> Node:
    """The same sum. It has been built from left to right."""
    terms, rest = [], total
    while rest.op is ADD and rest.inputs and all(x.shape == total.shape for x in rest.inputs):
        rest, term = rest.inputs
        terms.append(term)
    if len(terms) + 1 < FEWEST_JOINED:
        return total
    pairs, others = [], []
    for term in [*terms, rest]:
        if (pair := factors(term)) and pair[0].shape[0] <= THIN:
            pairs.append(pair)
        else:
            others.append(term)
    if len(pairs) < FEWEST_JOINED:
        return total
    a, b = (concat(side, 0) for side in zip(*pairs))
    product = matmul(transpose(a), b)
    product.site = terms[0].site
    return sum(others, product)

"""Turns the gradient of a weight that many products share, as in an RNN, into one product."""

from fusile._graph.elementwise import ADD
from fusile._graph.heuristics import heuristic
from fusile._graph.indexing import concat
from fusile._graph.matmul import MATMUL, matmul
from fusile._graph.movement import PERMUTE, transpose
from fusile._graph.node import Node
from fusile._graph.sources import unaliased

FEWEST_JOINED = 4
THIN = 128  # a product with more terms than this is efficient by itself


def terms_of(total: Node) -> list[Node]:
    """The terms of a sum of matrices that was built from left to right, last first."""
    terms, is_transposed = [], False
    while (total := unaliased(total)).ndim == 2 and total.inputs:
        if total.op is PERMUTE:
            total, is_transposed = total.inputs[0], not is_transposed
        elif total.op is ADD and all(x.shape == total.shape for x in total.inputs):
            total, term = total.inputs
            terms.append(transpose(term) if is_transposed else term)
        else:
            break
    return [*terms, transpose(total) if is_transposed else total]


def factors(node: Node) -> tuple[Node, Node] | None:
    """Matrices (a, b), if `node` is `a.T @ b`."""
    node = unaliased(node)
    if node.ndim != 2 or not node.inputs:
        return None
    if node.op is PERMUTE:
        found = factors(node.inputs[0])
        return found and found[::-1]
    if node.op is not MATMUL or node.attrs is not None:
        return None
    a, b = node.inputs
    return a.inputs[0] if a.op is PERMUTE and a.inputs else transpose(a), b


@heuristic
def _is_thin(x: Node) -> bool:
    return x.shape[0] <= THIN


def with_products_joined(total: Node) -> Node:
    """The same sum, with its thin terms `a.T @ b` concatenated into one product."""
    summed = total.inputs[0] if total.op is PERMUTE and total.inputs else total
    if summed.op is not ADD or len(terms := terms_of(total)) < FEWEST_JOINED:
        return total
    pairs, others = [], []
    for term in terms:
        if (pair := factors(term)) and _is_thin(pair[0]):
            pairs.append(pair)
        else:
            others.append(term)
    if len(pairs) < FEWEST_JOINED:
        return total
    a, b = (concat(side, 0) for side in zip(*pairs))
    product = matmul(transpose(a), b)
    product.site = terms[0].site
    return sum(others, product)

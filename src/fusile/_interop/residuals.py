"""Splits a graph from its gradient: which forward values to keep, and which to compute again.

A value is kept if it is dear to compute, or if the forward pass has to store it anyway. A streamed
value is never kept.
"""

from collections.abc import Collection, Sequence

from fusile._graph.growth import streamed_nodes
from fusile._graph.heuristics import heuristic
from fusile._graph.node import Kind, Node, topological
from fusile._graph.sources import PLACEHOLDER, Several

_READS_MEMORY = Kind.MATMUL, Kind.COMPOSITE, Kind.HOST  # whose operands are stored
_FREE = Kind.SOURCE, Kind.ALIAS, Kind.MOVE


def operands(node: Node) -> Sequence[Node]:
    """What the node's value is computed from: nothing, if it has one already."""
    if node.buffer is not None:
        return ()
    return node.inputs[:1] if node.op.kind is Kind.ALIAS else node.inputs


def is_given(node: Node) -> bool:
    """Whether it is an input of the graph."""
    return (node.buffer is not None or node.op is PLACEHOLDER) and type(node.attrs) is not Several


def residuals(
    outputs: Sequence[Node], gradients: Sequence[Node], cotangents: Collection[Node]
) -> list[Node]:
    """The nodes from which, with the cotangents, the backward pass computes the gradients.

    The cotangents are placeholders. The result includes any inputs and outputs that are needed.
    """
    stored = _worth_keeping(outputs)

    def is_kept(node: Node) -> bool:
        if node.op.kind is Kind.RESULT and node.buffer is None:
            return (call := node.inputs[0]) in stored or call.buffer is not None
        return node in stored or is_given(node)

    behind = topological(gradients, lambda x: () if is_kept(x) else operands(x))
    return [x for x in behind if is_kept(x) and x not in cotangents]


@heuristic
def _worth_keeping(outputs: Sequence[Node]) -> set[Node]:
    order = topological(outputs, operands)
    streamed = streamed_nodes([x for x in order if x.buffer is None])
    in_memory = set(outputs)
    for node in reversed(order):
        if node.op.kind in _READS_MEMORY or (node in in_memory and node.op.kind in _FREE):
            in_memory.update(operands(node)[: 1 if node.op.kind in _FREE else None])
    kept: set[Node] = set()
    sources: dict[Node, set[Node]] = {}  # the kept values that each would be computed again from
    for node in order:
        kind = node.op.kind
        sources[node] = set().union(*[sources[x] for x in operands(node)])
        if kind in _FREE or node in streamed:
            continue
        is_dearer = sum([x.nbytes for x in sources[node]]) >= 2 * node.nbytes
        if kind is not Kind.MAP or node in in_memory or is_dearer:
            kept.add(node)
            sources[node] = {node}
    return kept


def cut(outputs: Sequence[Node], new: dict[Node, Node]) -> list[Node]:
    """The outputs' values, built again with each node in `new` replaced."""
    new = dict(new)
    for node in topological(outputs, lambda x: () if x in new else operands(x)):
        if node not in new:
            inputs = [new[x] for x in operands(node)]
            if node.op.kind is Kind.ALIAS:
                new[node] = inputs[0]
            else:
                new[node] = node.with_inputs(inputs) if inputs else node
    return [new[x] for x in outputs]

"""A piece of graph that is computed only if a condition on the data holds."""

from collections.abc import Sequence
from typing import Any

from fusile._graph.autodiff import backpropagate, record, watching
from fusile._graph.batching import EXAMPLE, batch_all, example
from fusile._graph.elementwise import where
from fusile._graph.growth import SMALLEST_STREAMED, streamed_nodes
from fusile._graph.heuristics import heuristic
from fusile._graph.movement import EXPAND, RESHAPE, batch_size, reshape
from fusile._graph.node import Kind, Node, Primitive, topological
from fusile._graph.reductions import MAX
from fusile._graph.sources import (
    DETACH,
    IDENTITY,
    IOTA,
    LITERAL,
    SCALAR,
    bundle,
    results,
    several,
    variable,
)
from fusile._graph.template import Template


def only_if(condition: Node, outputs: Sequence[Node], operands: Sequence[Node]) -> list[Node]:
    """`outputs`, whose computation from `operands` is skipped if no element of `condition` holds.

    They then have arbitrary values, so read them only through a `where` on that condition.
    """
    given = set(operands)
    inside = set(topological(outputs, lambda x: () if x in given else x.inputs)) - given
    inside |= _too_large_to_store(operands)

    def is_inside(node: Node) -> bool:
        if node.op in (LITERAL, IOTA):
            return True
        is_operation = node.buffer is None and node.op is not SCALAR
        return is_operation and (node in inside or node.op in (EXPAND, RESHAPE))

    graph = Template([], outputs, is_inside)
    is_needed = reshape(MAX(condition, range(condition.ndim)), ())
    types = [(x.shape, x.dtype) for x in outputs]
    return results(several(CONDITIONAL, [is_needed, *graph.captured], types, graph))


@heuristic
def _too_large_to_store(operands: Sequence[Node]) -> set[Node]:
    """The nodes behind `operands` that must be recomputed, as they are never stored."""

    def is_large(node: Node) -> bool:
        return node.buffer is None and node.size >= SMALLEST_STREAMED and node.op is not EXAMPLE

    order = topological(filter(is_large, operands), lambda x: filter(is_large, x.inputs))
    found = streamed_nodes(order)
    for node in order:
        is_elementwise = node.op.kind is Kind.MAP or node.op in (DETACH, IDENTITY)
        if is_elementwise and any(x in found for x in node.inputs):
            found.add(node)
    return found


def _pullback(g: dict[int, Node], node: Node, inputs: Sequence[Node], wanted: Any) -> Any:
    condition, *operands = inputs
    with watching() as flag:
        variables = [variable(x, flag) if want else x for x, want in zip(operands, wanted[1:])]
        outputs = node.attrs[1](variables)
        tape = record(outputs, flag)
    found = backpropagate(tape, [outputs[k] for k in g], [*g.values()], {*variables}.__contains__)
    if not found:
        return [None] * len(inputs)
    parts = dict(zip(found, only_if(condition, [*found.values()], [*operands, *g.values()])))
    return [None, *[where(condition, parts[x], 0) if x in parts else None for x in variables]]


def _batch(node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
    owner, (condition, *operands) = object(), inputs
    examples = [example(x, owner) if marked else x for x, marked in zip(operands, batched[1:])]
    outputs = batch_all(node.attrs[1](examples), owner, batch_size(inputs, batched))
    return bundle(only_if(condition, outputs, operands))


# It runs as a loop of one step or none: see `_transforms/loop.py`.
CONDITIONAL = Primitive("conditional", Kind.HOST, NotImplemented, _pullback, _batch)

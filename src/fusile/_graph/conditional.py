"""A piece of graph that is computed only if a condition on the data holds."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from fusile._graph.autodiff import backpropagate, record, watching
from fusile._graph.batching import EXAMPLE, batch_all, example
from fusile._graph.elementwise import CAST, where
from fusile._graph.growth import SMALLEST_STREAMED, streamed_nodes
from fusile._graph.heuristics import heuristic
from fusile._graph.movement import EXPAND, PERMUTE, RESHAPE, batch_size, reshape, zeros_like
from fusile._graph.node import SYMBOLIC, Kind, Node, Primitive, changed_mode, mode, topological
from fusile._graph.reductions import MAX
from fusile._graph.sources import (
    DETACH,
    IDENTITY,
    IOTA,
    LITERAL,
    SCALAR,
    bundle,
    literal,
    placeholder,
    results,
    several,
    variable,
)
from fusile._graph.template import Template

_MERGING = EXPAND, PERMUTE, RESHAPE
RARELY = "rarely"  # the attrs of the copy that `rarely` makes


def rarely(condition: Node) -> Node:
    """The condition, marked as one that seldom holds anywhere. See `_runtime/speculation.py`."""
    return Node(CAST, (condition,), condition.shape, condition.dtype, RARELY)


def only_if(condition: Node, outputs: Sequence[Node], operands: Sequence[Node]) -> list[Node]:
    """`outputs`, whose computation from `operands` is skipped if no element of `condition` holds.

    They then have arbitrary values, so read them only through a `where` on that condition.
    """
    # A move of an operand that is itself a move is built on what lies beneath both.
    given = set(topological(operands, lambda x: x.inputs if x.op in _MERGING else ()))
    inside = set(topological(outputs, lambda x: () if x in given else x.inputs)) - given
    inside |= _too_large_to_store(operands)

    def is_inside(node: Node) -> bool:
        if node.op in (LITERAL, IOTA):
            return True
        is_operation = node.buffer is None and node.op is not SCALAR
        return is_operation and (node in inside or node.op in (EXPAND, RESHAPE))

    graph = Template([], outputs, is_inside)
    captured, graph.captured = graph.captured, []  # or they would look wanted, and be stored
    return _conditional(condition, graph, captured, [(x.shape, x.dtype) for x in outputs])


def called_if(
    condition: Node, function: Callable[..., list[Node]], operands: Sequence[Node], *options: Any
) -> list[Node]:
    """`only_if`, for `function(operands, *options)`, whose graph is built once for their types."""
    if mode.trace is not None or _too_large_to_store(operands):
        return only_if(condition, function(operands, *options), operands)
    graph, types = _traced(function, tuple([(x.shape, x.dtype) for x in operands]), options)
    return _conditional(condition, graph, operands, types)


@functools.lru_cache(256)
def _traced(function: Callable[..., list[Node]], types: Any, options: Any) -> tuple[Template, Any]:
    with changed_mode(recording=SYMBOLIC):
        inputs = [placeholder(*x) for x in types]
        outputs = function(inputs, *options)
        graph = Template(inputs, outputs, lambda x: x.op is not SCALAR)
        outputs = graph([*inputs, *[literal(x.attrs, x.dtype) for x in graph.captured]])
    return Template(inputs, outputs, bool), [(x.shape, x.dtype) for x in outputs]


def _conditional(condition: Node, graph: Template, given: Sequence[Node], types: Any) -> list[Node]:
    is_needed = reshape(MAX(condition, range(condition.ndim)), ())
    return results(several(CONDITIONAL, [is_needed, *given], types, graph))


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
    options = node.attrs[1], tuple(wanted[1:]), tuple(g)
    if not any(wanted[1:]):
        return [None] * len(inputs)
    parts = iter(called_if(condition, _gradients, [*operands, *g.values()], *options))
    return [None, *[where(condition, next(parts), 0) if want else None for want in wanted[1:]]]


def _gradients(given: Sequence[Node], graph: Template, wanted: Any, seeded: Any) -> list[Node]:
    """Of the wanted operands, from all of those and then the cotangents of the seeded outputs."""
    with watching() as flag:
        variables = [variable(x, flag) if want else x for x, want in zip(given, wanted)]
        outputs = graph(variables)
        tape = record(outputs, flag)
    ends, seeds = [outputs[k] for k in seeded], given[len(wanted) :]
    found = backpropagate(tape, ends, seeds, {*variables}.__contains__)
    return [found.get(x) or zeros_like(x) for x, want in zip(variables, wanted) if want]


def _batch(node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
    owner, (condition, *operands) = object(), inputs
    examples = [example(x, owner) if marked else x for x, marked in zip(operands, batched[1:])]
    outputs = batch_all(node.attrs[1](examples), owner, batch_size(inputs, batched))
    return bundle(only_if(condition, outputs, operands))


# It runs as a loop of one step or none: see `_transforms/loop.py`.
CONDITIONAL = Primitive("conditional", Kind.HOST, NotImplemented, _pullback, _batch)

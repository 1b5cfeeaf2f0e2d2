"""Turns a graph for one example into the graph for a batch of them."""

from collections.abc import Sequence
from typing import Any

from fusile._base.errors import error
from fusile._graph.detours import forget_written
from fusile._graph.movement import expand
from fusile._graph.node import (
    BYPASSED,
    EXPONENTIAL,
    SYMBOLIC,
    Kind,
    Node,
    Primitive,
    changed_mode,
    topological,
)

# Any one entry along the first axis. Its attrs say which `vmap` or `scan` it belongs to.
EXAMPLE = Primitive("example", Kind.MOVE, NotImplemented)


def example(x: Node, owner: Any) -> Node:
    """A symbolic node for any one row of `x`, on which the transform `owner` traces."""
    node = Node(EXAMPLE, (x,), x.shape[1:], x.dtype, owner)
    node.flags |= SYMBOLIC
    return node


def is_example(node: Node, owner: Any) -> bool:
    return node.op is EXAMPLE and node.attrs is owner


def symbolic_order(outputs: Sequence[Node], owner: Any) -> list[Node]:
    """The nodes behind `outputs` that could depend on an example, down to the examples."""

    def sources(node: Node) -> list[Node]:
        return [] if is_example(node, owner) else [x for x in node.inputs if x.flags & SYMBOLIC]

    return topological(outputs, sources)


def batch(outputs: Sequence[Node], owner: Any) -> list[Node | None]:
    """Each output for all examples at once, or None if it is the same for all."""
    done: dict[Node, Node] = {}
    forget_written(order := symbolic_order(outputs, owner))
    for node in order:
        marked = [x in done for x in node.inputs]
        if is_example(node, owner):
            done[node] = node.inputs[0]
        elif any(marked):
            if node.op.batch is None:
                raise error(NotImplementedError, node.op.name, "cannot be batched", node.site)
            with changed_mode(recording=node.flags | SYMBOLIC):
                new = node.op.batch(node, [done.get(x, x) for x in node.inputs], marked)
            if new.site is None and new.buffer is None:
                new.site, new.traits = node.site, node.traits
                new.flags |= node.flags & (EXPONENTIAL | BYPASSED)
            done[node] = new
    return [done.get(node) for node in outputs]


def batch_all(outputs: Sequence[Node], owner: Any, size: int) -> list[Node]:
    """`batch`, with any output that is the same for all examples repeated `size` times."""
    return [new or expand(x, (size, *x.shape)) for x, new in zip(outputs, batch(outputs, owner))]

"""Gradients for the intermediate results that stabilising has led around.

`log(sigmoid(x))` is built from `x`, so no gradient reaches the sigmoid. Until its history is
released, a rewritten node therefore remembers the node that it replaced, as `written`. A backward
pass takes that way instead if a hook waits on it.
"""

from collections.abc import Iterable, Sequence

from fusile._graph.node import BYPASSED, EXPONENTIAL, TRACKED, Node, topological


class Detour(tuple[Node]):
    """On a tape, in place of a node's inputs: the node whose gradient stands for its own."""


def _behind(node: Node) -> list[Node]:
    """The nodes that a rewrite may pass on its way back from this one."""
    if node.written:
        return [node.written]
    both = EXPONENTIAL | TRACKED
    return [] if node.op.marks else [x for x in node.inputs if x.flags & both == both]


def detours(nodes: Iterable[Node]) -> dict[Node, Detour]:
    """For the rewritten nodes, among these or behind them, that lead around a hook."""
    order = topological([x for x in nodes if x.written], _behind)
    if not any(x.hooks for x in order):
        return {}
    waiting: set[Node] = set()
    for node in order:
        if not waiting.isdisjoint(_behind(node)) or node.hooks:
            waiting.add(node)
    return {x: Detour([x.written]) for x in order if x.written in waiting}


def bypass(nodes: Sequence[Node]) -> None:
    """Mark these nodes, and those behind them, as led around with no way back."""
    for node in topological(nodes, _behind):
        node.flags |= BYPASSED


def forget_written(nodes: Iterable[Node]) -> None:
    """For nodes that are about to be copied, since a copy has no `written`."""
    if originals := [x.written for x in nodes if x.written]:
        bypass(originals)

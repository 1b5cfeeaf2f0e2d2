"""Gradients for intermediate results that a stabilising rewrite skipped.

`log(sigmoid(x))` is built from `x`, so no gradient reaches the sigmoid. Until its history is
released, a rewritten node therefore remembers the node that it replaced, as `written`. A backward
pass takes that way instead if a hook waits on it.
"""

from collections.abc import Iterable, Sequence

from fusile._graph.node import BYPASSED, EXPONENTIAL, PASSED, TRACKED, Node, topological


class Detour(tuple[Node]):
    """A tape entry's inputs, when its cotangent goes unchanged to the node that it replaced."""


def _behind(node: Node) -> list[Node]:
    """The inputs of `node` that a rewrite may have skipped, or the node that it replaced."""
    if node.written:
        return [node.written]
    if node.op.marks and not node.flags & PASSED:
        return []
    return [x for x in node.inputs if x.flags & TRACKED and x.flags & (EXPONENTIAL | PASSED)]


def detours(nodes: Iterable[Node]) -> dict[Node, Detour]:
    """A `Detour` for each rewritten node, among these or behind them, that skips a hook."""
    order = topological([x for x in nodes if x.written], _behind)
    if not any(x.hooks for x in order):
        return {}
    waiting: set[Node] = set()
    for node in order:
        if not waiting.isdisjoint(_behind(node)) or node.hooks:
            waiting.add(node)
    return {x: Detour([x.written]) for x in order if x.written in waiting}


def bypass(nodes: Sequence[Node]) -> None:
    """Marks these nodes and those behind them as skipped, so that asking for a gradient raises."""
    for node in topological(nodes, _behind):
        node.flags |= BYPASSED


def forget_written(nodes: Iterable[Node]) -> None:
    """Marks what these nodes replaced as skipped, since copies will not remember it."""
    if originals := [x.written for x in nodes if x.written]:
        bypass(originals)

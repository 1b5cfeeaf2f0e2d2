"""A `Graph` that can be built again as lazy nodes, on other inputs, with its history."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fusile._graph.detours import forget_written
from fusile._graph.graph import Entries, Graph
from fusile._graph.node import (
    BYPASSED,
    EXPONENTIAL,
    HISTORY,
    SPENT,
    TRACKED,
    Node,
    Primitive,
    mode,
    topological,
)
from fusile._graph.sources import DATA, IDENTITY, VARIABLE, is_leaf, redirect


class _Marks(NamedTuple):
    """What gradients and stabilising knew about a node."""

    stopped: int  # the flags that it did not take from its inputs, as under `no_grad`
    own: int
    traits: Any


class Template:
    """The nodes between `inputs` and `outputs`. Equal templates build equal graphs.

    A node that is reached, and is not `inside`, becomes one more input: see `captured`.
    """

    def __init__(
        self, inputs: Sequence[Node], outputs: Sequence[Node], inside: Callable[[Node], bool]
    ) -> None:
        given = set(inputs)
        order = topological(outputs, lambda x: x.inputs if x not in given and inside(x) else ())
        forget_written(filter(inside, order))
        self.captured = [x for x in order if x not in given and not inside(x)]
        sources = [*inputs, *self.captured]
        own = [x for x in order if x not in given and inside(x)]
        position = {x: k for k, x in enumerate(sources + own)}.__getitem__
        entries = [(_op(x), x.dtype, x.attrs, *map(position, x.inputs)) for x in own]
        self.graph = Graph(
            Entries([*[(DATA, x.dtype, None) for x in sources], *entries]),
            tuple(map(position, outputs)),
            shapes=tuple([x.shape for x in sources + own]),
        )
        self._marks, self._sites = tuple(map(_marks, own)), [x.site for x in own]
        self._hash: int | None = None

    def __call__(self, inputs: Sequence[Node], known: dict[int, Node] | None = None) -> list[Node]:
        """`known` has the values of some outputs, by position. Their gradients are still built."""
        nodes, allowed = list(inputs), mode.recording | SPENT | TRACKED | BYPASSED
        graph, first = self.graph, len(nodes)
        values = {graph.outputs[k]: value for k, value in known.items()} if known else {}
        each = zip(graph.entries[first:], graph.shapes[first:], self._marks, self._sites)
        for entry, shape, (stopped, own, traits), site in each:
            node = Node(entry[0], tuple([nodes[k] for k in entry[3:]]), shape, entry[1], entry[2])
            node.flags = node.flags & ~stopped | own & allowed
            node.site, node.traits = site, traits
            nodes.append(redirect(values[len(nodes)], node) if len(nodes) in values else node)
        return [nodes[k] for k in graph.outputs]

    def with_shapes(self, change: Callable[[Any], Any]) -> "Template":
        shapes = tuple(map(change, self.graph.shapes))
        return self._with(self.graph._replace(shapes=shapes), self._marks)

    def taken_apart(self) -> tuple[Callable[..., "Template"], tuple[Any, ...]]:
        """A function and its arguments, which build it again. `jit` changes the sizes in those."""
        return self._with, (self.graph, self._marks)

    def _with(self, graph: Graph, marks: tuple[_Marks, ...]) -> "Template":
        twin = copy.copy(self)
        twin.graph, twin._marks, twin._hash = graph, marks, None
        return twin

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Template) and (self.graph, self._marks) == (
            other.graph,
            other._marks,
        )

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(self.graph)
        return self._hash


def _op(node: Node) -> Primitive:
    return IDENTITY if node.op is VARIABLE and not is_leaf(node) else node.op


def _marks(node: Node) -> _Marks:
    offered = 0
    for source in node.inputs:
        offered |= source.flags
    stopped = offered & ~node.flags & TRACKED | EXPONENTIAL
    if offered & HISTORY and not node.flags & HISTORY:
        stopped |= HISTORY
    own = node.flags & (SPENT | EXPONENTIAL | BYPASSED | (TRACKED if is_leaf(node) else 0))
    return _Marks(stopped, own, node.traits)

"""A piece of graph that can be built again on other inputs."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fusile._graph.detours import forget_written
from fusile._graph.node import (
    BYPASSED,
    EXPONENTIAL,
    HISTORY,
    SPENT,
    TRACKED,
    Node,
    mode,
    topological,
)
from fusile._graph.sources import IDENTITY, VARIABLE, is_leaf, redirect


class _Entry(NamedTuple):
    op: Any
    inputs: tuple[int, ...]
    shape: tuple[int, ...]
    dtype: Any
    attrs: Any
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
        position = {x: k for k, x in enumerate([*inputs, *self.captured])}
        entries: list[_Entry] = []
        self._sites, first = [], len(inputs) + len(self.captured)
        for node in order:
            if node not in position:
                position[node] = first + len(entries)
                entries.append(_entry(node, tuple([position[x] for x in node.inputs])))
                self._sites.append(node.site)
        self._key = tuple(entries), tuple([position[x] for x in outputs])
        self._hash: int | None = None

    def __call__(self, inputs: Sequence[Node], known: dict[int, Node] | None = None) -> list[Node]:
        """`known` has the values of some outputs, by position. Their gradients are still built."""
        nodes, allowed = list(inputs), mode.recording | SPENT | TRACKED | BYPASSED
        values = {self._key[1][k]: value for k, value in known.items()} if known else {}
        for entry, site in zip(self._key[0], self._sites):
            op, sources, shape, dtype, attrs, stopped, own, traits = entry
            node = Node(op, tuple([nodes[k] for k in sources]), shape, dtype, attrs)
            node.flags = node.flags & ~stopped | own & allowed
            node.site, node.traits = site, traits
            nodes.append(redirect(values[len(nodes)], node) if len(nodes) in values else node)
        return [nodes[k] for k in self._key[1]]

    def with_shapes(self, change: Callable[[Any], Any]) -> "Template":
        entries = tuple([x._replace(shape=change(x.shape)) for x in self._key[0]])
        return self._with_entries(entries)

    def taken_apart(self) -> tuple[Callable[..., "Template"], tuple[Any, ...]]:
        """A function and its arguments, which build it again. `jit` changes the sizes in those."""
        return self._with_entries, self._key[:1]

    def _with_entries(self, entries: tuple[_Entry, ...]) -> "Template":
        twin = copy.copy(self)
        twin._key, twin._hash = (entries, self._key[1]), None
        return twin

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Template) and self._key == other._key

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(self._key)
        return self._hash


def _entry(node: Node, inputs: tuple[int, ...]) -> _Entry:
    offered = 0
    for source in node.inputs:
        offered |= source.flags
    stopped = offered & ~node.flags & TRACKED | EXPONENTIAL
    if offered & HISTORY and not node.flags & HISTORY:
        stopped |= HISTORY
    op = IDENTITY if node.op is VARIABLE and not is_leaf(node) else node.op
    own = node.flags & (SPENT | EXPONENTIAL | BYPASSED | (TRACKED if is_leaf(node) else 0))
    return _Entry(op, inputs, node.shape, node.dtype, node.attrs, stopped, own, node.traits)

"""The immutable graph that everything below the lazy tensors works on.

It has no data, and its sizes are kept apart from its operations, so that it can key a cache of
plans for any size. `capture.py` reads one off pending nodes.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fusile._graph.node import Node, Shape, changed_mode
from fusile._graph.sources import DATA, SCALAR, Several


class Entries(tuple[tuple[Any, ...], ...]):
    """(op, dtype, attrs, *inputs) for each node, in order. An input is an earlier position."""

    @functools.cached_property
    def _hash(self) -> int:
        return tuple.__hash__(self)

    def __hash__(self) -> int:
        return self._hash


class Call(NamedTuple):
    """What stands in an entry for the attrs of a library call, since those may hold sizes."""

    number: int  # of the real attrs, among the graph's `calls`
    dtypes: tuple[Any, ...] | None  # of its results, if it has several


class Graph(NamedTuple):
    """All that a plan depends on. Only the last two fields change with the sizes."""

    entries: Entries
    outputs: tuple[int, ...]
    donated: tuple[int, ...] = ()  # inputs whose memory nobody else will look at again
    shapes: tuple[Shape, ...] = ()
    calls: tuple[Any, ...] = ()

    def node(self, position: int, inputs: Sequence[Node]) -> Node:
        """The node at a position, on these inputs. Its `site` is the position."""
        op, dtype, attrs = self.entries[position][:3]
        attrs = self.calls[attrs.number] if type(attrs) is Call else attrs
        node = Node(op, tuple(inputs), self.shapes[position], dtype, attrs)
        node.site, node.device = position, None
        return node

    def all_shapes(self) -> list[Shape]:
        """Each node's, and then those of the results of each call that has several."""
        types = [attrs[0] for attrs in self.calls if type(attrs) is Several]
        return [*self.shapes, *[shape for results in types for shape, _ in results]]


@dataclass
class Program:
    """A `Graph` as nodes that passes can rewrite. Each node's `site` is its position."""

    inputs: list[Node]
    scalars: list[Node]
    outputs: list[Node]
    donated: list[Node]

    @classmethod
    def of(cls, graph: Graph) -> "Program":
        nodes: list[Node] = []
        with changed_mode(recording=0):
            for position, entry in enumerate(graph.entries):
                nodes.append(graph.node(position, [nodes[k] for k in entry[3:]]))
        return cls(
            [node for node in nodes if node.op is DATA],
            [node for node in nodes if node.op is SCALAR],
            [nodes[k] for k in graph.outputs],
            [nodes[k] for k in graph.donated],
        )

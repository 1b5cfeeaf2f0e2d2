"""A pending graph cut loose from its data, so that its structure can key a cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fusile._graph.node import Kind, Node, changed_mode
from fusile._graph.sources import DATA, PLACEHOLDER, SCALAR

_ALIAS, _RESULT = Kind.ALIAS, Kind.RESULT


class Structure(NamedTuple):
    """All that a plan depends on. Numbers are positions in `entries`."""

    entries: tuple[tuple[Any, ...], ...]  # (op, shape, dtype, attrs, *inputs)
    required: tuple[int, ...]
    optional: tuple[int, ...] = ()  # worth keeping, unless they are better streamed
    donated: tuple[int, ...] = ()  # inputs whose memory nobody else will look at again


class Outline:
    """The nodes behind `roots`, down to those that have a value or are placeholders."""

    def __init__(self, roots: Sequence[Node]) -> None:
        self.entries: list[tuple[Any, ...]] = []
        self.position: dict[Node, int] = {}  # in order; an alias has its input's position
        self.inputs: list[Node] = []
        self.scalars: list[Node] = []
        self._walk(list(reversed(roots)))

    def _walk(self, stack: list[Node]) -> None:
        entries, position = self.entries, self.position
        entry: tuple[Any, ...]
        while stack:
            node = stack[-1]
            if node in position:
                stack.pop()
                continue
            # Another thread may be evaluating the node. It sets the buffer first, so read it last.
            op, inputs, attrs = node.op, node.inputs, node.attrs
            if op.kind is _RESULT and inputs and inputs[0].buffer is not None:
                node.buffer = inputs[0].buffer[attrs]
            if node.buffer is not None or op is PLACEHOLDER or op is DATA:
                self.inputs.append(node)
                entry = (DATA, node.shape, node.dtype, None)
            elif op is SCALAR:
                self.scalars.append(node)
                entry = (SCALAR, (), node.dtype, None)
            elif op.kind is _ALIAS:
                if inputs[0] in position:
                    position[stack.pop()] = position[inputs[0]]
                else:
                    stack.append(inputs[0])
                continue
            else:
                missing = [x for x in inputs if x not in position]
                if missing:
                    stack += reversed(missing)
                    continue
                entry = (op, node.shape, node.dtype, attrs, *[position[x] for x in inputs])
            position[stack.pop()] = len(entries)
            entries.append(entry)

    def structure(
        self, required: Sequence[Node], optional: Sequence[Node] = (), donated: Sequence[Node] = ()
    ) -> Structure:
        """Nodes that are not in the outline yet are added to it."""
        self._walk([*optional[::-1], *required[::-1]])
        found = [
            tuple([self.position[x] for x in nodes]) for nodes in (required, optional, donated)
        ]
        return Structure(tuple(self.entries), *found)

    def originals(self) -> list[Node]:
        """The node at each position."""
        nodes: list[Node] = []
        for node, position in self.position.items():
            if position == len(nodes):
                nodes.append(node)
        return nodes


@dataclass
class Program:
    """A `Structure` as a graph again. Each node's `site` is its position."""

    inputs: list[Node]
    scalars: list[Node]
    required: list[Node]
    optional: list[Node]
    donated: list[Node]

    @classmethod
    def of(cls, structure: Structure) -> "Program":
        nodes: list[Any] = []
        with changed_mode(recording=0):
            for position, (op, shape, dtype, attrs, *inputs) in enumerate(structure.entries):
                nodes.append(Node(op, tuple([nodes[k] for k in inputs]), shape, dtype, attrs))
                nodes[-1].site, nodes[-1].device = position, None
        return cls(
            [node for node in nodes if node.op is DATA],
            [node for node in nodes if node.op is SCALAR],
            *([nodes[k] for k in positions] for positions in structure[1:]),
        )

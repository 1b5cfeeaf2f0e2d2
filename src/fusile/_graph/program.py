"""A pending graph cut loose from its data, with its sizes kept apart from its operations."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fusile._graph.node import Kind, Node, Primitive, Shape, changed_mode
from fusile._graph.routine import ROUTINE
from fusile._graph.sources import DATA, PLACEHOLDER, SCALAR, Several, result_dtypes

_ALIAS, _HOST, _RESULT = Kind.ALIAS, Kind.HOST, Kind.RESULT


class Entries(tuple[tuple[Any, ...], ...]):
    """(op, dtype, attrs, *inputs) for each node, in order. An input is an earlier position."""

    @functools.cached_property
    def _hash(self) -> int:
        return tuple.__hash__(self)

    def __hash__(self) -> int:
        return self._hash


class Call(NamedTuple):
    """What stands in an entry for the attrs of a library call, since those may hold sizes."""

    number: int  # of the real attrs, among the structure's `calls`
    dtypes: tuple[Any, ...] | None  # of its results, if it has several


class Structure(NamedTuple):
    """All that a plan depends on. Only the last two fields change with the sizes."""

    entries: Entries
    outputs: tuple[int, ...]
    donated: tuple[int, ...]  # inputs whose memory nobody else will look at again
    shapes: tuple[Shape, ...]
    calls: tuple[Any, ...]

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


class Outline:
    """The nodes behind `roots`, down to those that have a value or are placeholders."""

    def __init__(self, roots: Sequence[Node]) -> None:
        self.entries: list[tuple[Any, ...]] = []
        self.originals: list[Node] = []  # the node at each position
        self.position: dict[Node, int] = {}  # in order; an alias has its input's position
        self.inputs: list[Node] = []
        self.scalars: list[Node] = []
        self.calls: dict[tuple[Primitive, Any], Node] = {}  # the first node with these attrs
        self.required = 0  # how many of the latest structure's outputs were asked for
        self._frozen = Entries()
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
                entry = (DATA, node.dtype, None)
            elif op is SCALAR:
                self.scalars.append(node)
                entry = (SCALAR, node.dtype, None)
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
                if op.kind is _HOST and op is not ROUTINE:
                    attrs = self._call(node)
                entry = (op, node.dtype, attrs, *[position[x] for x in inputs])
            position[stack.pop()] = len(entries)
            entries.append(entry)
            self.originals.append(node)

    def _call(self, node: Node) -> Call:
        first = self.calls.setdefault((node.op, node.attrs), node)
        if first is not node:
            return self.entries[self.position[first]][2]
        return Call(len(self.calls) - 1, result_dtypes(node.attrs))

    def structure(
        self, required: Sequence[Node], kept: Sequence[Node] = (), donated: Sequence[Node] = ()
    ) -> Structure:
        """Its outputs are `required` and then `kept`. The outline gains any nodes that it lacks."""
        outputs, self.required = [*required, *kept], len(required)
        self._walk([x for x in outputs[::-1] if x not in self.position])
        if len(self._frozen) < len(self.entries):
            self._frozen = Entries(self.entries)
        results, dead = [tuple(map(self.position.__getitem__, xs)) for xs in (outputs, donated)]
        shapes = tuple([node.shape for node in self.originals])
        return Structure(self._frozen, results, dead, shapes, tuple([x for _, x in self.calls]))

    def pattern(self, numbers: dict[Node, int]) -> "Pattern":
        """`numbers` gives each node's place in some list."""
        lists = self.originals, self.position, self.inputs, self.scalars, self.calls.values()
        numbered = [list(map(numbers.__getitem__, nodes)) for nodes in lists]
        return Pattern(Entries(self.entries), list(self.position.values()), numbered)


class Pattern(NamedTuple):
    """An outline without its nodes. It outlines a like graph many times faster than a walk."""

    entries: Entries
    positions: list[int]
    numbers: list[list[int]]

    def outline(self, nodes: list[Node]) -> Outline:
        new = Outline(())
        lists = [list(map(nodes.__getitem__, numbers)) for numbers in self.numbers]
        new.originals, walked, new.inputs, new.scalars, calls = lists
        new.entries, new._frozen = list(self.entries), self.entries
        new.position = dict(zip(walked, self.positions))
        new.calls = {(x.op, x.attrs): x for x in calls}
        return new


@dataclass
class Program:
    """A `Structure` as nodes again. Each node's `site` is its position."""

    inputs: list[Node]
    scalars: list[Node]
    outputs: list[Node]
    donated: list[Node]

    @classmethod
    def of(cls, structure: Structure) -> "Program":
        nodes: list[Node] = []
        with changed_mode(recording=0):
            for position, entry in enumerate(structure.entries):
                nodes.append(structure.node(position, [nodes[k] for k in entry[3:]]))
        return cls(
            [node for node in nodes if node.op is DATA],
            [node for node in nodes if node.op is SCALAR],
            [nodes[k] for k in structure.outputs],
            [nodes[k] for k in structure.donated],
        )

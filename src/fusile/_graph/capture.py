"""Reads a `Graph` off pending nodes, and remembers which node is at each of its positions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from fusile._graph.graph import Call, Entries, Graph
from fusile._graph.node import Kind, Node, Primitive
from fusile._graph.routine import ROUTINE
from fusile._graph.sources import DATA, PLACEHOLDER, SCALAR, result_dtypes

_ALIAS, _HOST, _RESULT = Kind.ALIAS, Kind.HOST, Kind.RESULT


class Capture:
    """The nodes behind `roots`, down to those that have a value or are placeholders."""

    def __init__(self, roots: Sequence[Node]) -> None:
        self.entries: list[tuple[Any, ...]] = []
        self.originals: list[Node] = []  # the node at each position
        self.position: dict[Node, int] = {}  # in order; an alias has its input's position
        self.inputs: list[Node] = []
        self.scalars: list[Node] = []
        self.calls: dict[tuple[Primitive, Any], Node] = {}  # the first node with these attrs
        self.required = 0  # how many of the latest graph's outputs were asked for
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

    def graph(
        self, required: Sequence[Node], kept: Sequence[Node] = (), donated: Sequence[Node] = ()
    ) -> Graph:
        """Its outputs are `required` and then `kept`. The capture gains any nodes that it lacks."""
        outputs, self.required = [*required, *kept], len(required)
        self._walk([x for x in outputs[::-1] if x not in self.position])
        if len(self._frozen) < len(self.entries):
            self._frozen = Entries(self.entries)
        results, dead = [tuple(map(self.position.__getitem__, xs)) for xs in (outputs, donated)]
        shapes = tuple([node.shape for node in self.originals])
        return Graph(self._frozen, results, dead, shapes, tuple([x for _, x in self.calls]))

    def pattern(self, numbers: dict[Node, int]) -> "Pattern":
        """`numbers` gives each node's place in some list."""
        lists = self.originals, self.position, self.inputs, self.scalars, self.calls.values()
        numbered = [list(map(numbers.__getitem__, nodes)) for nodes in lists]
        return Pattern(Entries(self.entries), list(self.position.values()), numbered)


class Pattern(NamedTuple):
    """A capture without its nodes. It captures a similar graph many times faster than a walk."""

    entries: Entries
    positions: list[int]
    numbers: list[list[int]]

    def capture(self, nodes: list[Node]) -> Capture:
        new = Capture(())
        lists = [list(map(nodes.__getitem__, numbers)) for numbers in self.numbers]
        new.originals, walked, new.inputs, new.scalars, calls = lists
        new.entries, new._frozen = list(self.entries), self.entries
        new.position = dict(zip(walked, self.positions))
        new.calls = {(x.op, x.attrs): x for x in calls}
        return new

"""What a traced function returned and changed, in terms that a later call can act on."""

import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from fusile._graph.node import Node
from fusile._tensor.live import Live
from fusile._tensor.storage import base_of, is_leaf, read, view_of
from fusile._tensor.tensor import Tensor
from fusile._tensor.views import Step
from fusile._transforms import trees
from fusile._transforms.jit.trace import Cells, Trace

_IMMUTABLE = (bool, int, float, complex, str, bytes, type)


class Output(NamedTuple):
    """A new value, for a tensor that is among the sources or else is made by the call."""

    node: Node
    source: int | None
    is_leaf: bool
    kind: type


class _TensorAt(NamedTuple):
    position: int  # among the sources, followed by the tensors that are made
    view: tuple[Step, ...] = ()


class _ValueAt(NamedTuple):
    position: int  # among the values that the script gives


class Recipe(NamedTuple):
    """How to build a result or a stored value again."""

    layout: trees.Layout
    leaves: list[Any]

    def build(self, tensors: Sequence[Tensor], values: Sequence[Any]) -> Any:
        leaves = []
        for leaf in self.leaves:
            if type(leaf) is _TensorAt:
                steps = leaf.view
                leaf = tensors[leaf.position]
                for step in steps:
                    leaf = view_of(leaf, step)
            elif type(leaf) is _ValueAt:
                leaf = values[leaf.position]
            leaves.append(leaf)
        return leaves[0] if self.layout is None else trees.unflatten(self.layout, leaves)


def _references(cells: Cells) -> int:
    return sys.getrefcount(cells.contents)


_UNREFERENCED = _references(Cells("", {}))


class Effects:
    """Make it while the trace is still the current one."""

    def __init__(self, trace: Trace, result: Any) -> None:
        self.outputs: list[Output] = []
        self.names: list[str] = []  # of the values that the recipes need
        self.has_objects = False  # which might hold tensors out of sight
        self._trace = trace
        _forget_dead_state(trace)
        stores = [(c, key, x) for c in trace.cells.values() for key, x in c.stored.items()]
        flat = [trees.flatten(x) for x in (result, *[x for _, _, x in stores])]
        tensors = {id(x): x for leaves, _ in flat for x in leaves if isinstance(x, Tensor)}
        self._places = self._place(list(tensors.values()))
        self.result = self._recipe(*flat[0])
        self.stores = [
            (self._value(cells.name).position, key, self._stored(value, *parts))
            for (cells, key, value), parts in zip(stores, flat[1:])
        ]
        self.changes_inputs = any(c.source and c.stored for c in trace.cells.values())
        for k, source in enumerate(trace.sources):
            if (node := source.holder._node) is not source.first:
                owner = source.real if source.place is None else source.holder
                self.outputs.append(Output(node, k, is_leaf(owner, node), Tensor))
                self.changes_inputs = True
        for cells in trace.cells.values():
            if not cells.source:
                trace.script.define(cells.name, cells.contents)
        del self._trace, self._places

    def _place(self, tensors: list[Tensor]) -> dict[int, _TensorAt]:
        trace, bases = self._trace, list(map(base_of, tensors))
        outside = {id(x): trace.source_of(x).holder for x in bases if x._trace is not trace}
        positions = {id(source.holder): k for k, source in enumerate(trace.sources)}
        positions |= {key: positions[id(holder)] for key, holder in outside.items()}
        users, places = Counter(map(id, bases)), {}
        for tensor, base in zip(tensors, bases):
            if id(base) not in positions and users[id(base)] == 1:
                base = tensor  # nobody could tell that it is a view
            if id(base) not in positions:
                positions[id(base)] = len(trace.sources) + len(self.outputs)
                node = read(base)
                self.outputs.append(Output(node, None, is_leaf(base, node), type(base)))
            view = () if base is tensor else tensor._view
            places[id(tensor)] = _TensorAt(positions[id(base)], view)
        return places

    def _value(self, name: str) -> _ValueAt:
        self.names.append(name)
        return _ValueAt(len(self.names) - 1)

    def _recipe(self, leaves: list[Any], layout: trees.Layout) -> Recipe:
        return Recipe(layout, list(map(self._leaf, leaves)))

    def _stored(self, value: Any, leaves: list[Any], layout: trees.Layout) -> Recipe:
        """A container with nothing of the trace in it stays the same object."""
        if any(isinstance(x, Tensor) or type(x) is Live for x in leaves):
            return self._recipe(leaves, layout)
        self._recipe(leaves, layout)
        return Recipe(None, [value])

    def _leaf(self, leaf: Any) -> Any:
        if type(leaf) is Live:
            return self._value(self._trace.name_of(leaf))
        if isinstance(leaf, Tensor):
            return self._places[id(leaf)]
        self.has_objects |= not isinstance(leaf, _IMMUTABLE)
        return leaf


def _forget_dead_state(trace: Trace) -> None:
    """Drop what was stored in modules and tensors that lived only inside the function."""
    while dead := [
        cells
        for cells in trace.cells.values()
        if cells.seen and _references(cells) == _UNREFERENCED
    ]:
        for cells in dead:
            cells.seen.clear()
            cells.stored.clear()

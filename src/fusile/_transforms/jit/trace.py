"""Stands between a function that is being traced and everything outside it.

Nothing outside changes during a trace: writes and rebindings are collected, and happen on replay.
"""

from __future__ import annotations

import gc
import operator
import weakref
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fusile._base.errors import describe, user_site
from fusile._graph.node import TRACKED, Node, changed_mode, mode
from fusile._tensor.gradients import cells_of
from fusile._tensor.live import Live
from fusile._tensor.storage import base_of, hold
from fusile._tensor.tensor import Tensor
from fusile._transforms.jit.inputs import current_nodes, signature, stand_in
from fusile._transforms.jit.script import Script


def is_live(kind: type) -> bool:
    return kind is float or kind is int or issubclass(kind, np.floating | np.integer)


@dataclass
class Source:
    """A tensor from outside. The function sees either a proxy for it or the tensor itself."""

    name: str  # in the script
    label: str  # in messages
    place: Hashable | None  # the argument or the cell that a proxy came from
    real: Tensor
    holder: Tensor  # has its value as the function runs, and is the proxy if there is one
    first: Node
    signature: tuple[Any, ...]


@dataclass
class Cells:
    """A dictionary of state, such as a module's attributes or a tensor's gradient."""

    name: str
    contents: dict[Any, Any]
    seen: dict[Any, Any] = field(default_factory=dict)  # what the function is given
    stored: dict[Any, Any] = field(default_factory=dict)
    source: Source | None = None  # the proxy that it belongs to


class Trace:
    def __init__(self, by_identity: set[Hashable]) -> None:
        """The tensors at the places in `by_identity` get no proxies."""
        self.is_open = True
        self.script = Script()
        self.sources: list[Source] = []
        self.cells: dict[int, Cells] = {}
        self.ordered: list[Node] = []  # see `_graph/ordering.py`
        self._locals: list[weakref.ref[Tensor]] = []
        self._by_identity, self._recording = by_identity, mode.recording
        self._captured: dict[int, Source] = {}
        self._proxies: dict[int, Source] = {}  # by the identity of the real tensor

    def argument(self, position: int, value: Any) -> Any:
        name = self.script.let(f"leaves[{position}]", value)
        if is_live(type(value)):
            return Live(self, value, name)
        if isinstance(value, Tensor):
            return self._tensor(name, value, f"argument {position}", position)
        return value

    # Tensors

    def note(self, tensor: Tensor) -> None:
        self._locals.append(weakref.ref(tensor))

    def read(self, base: Tensor) -> Node:
        return self.source_of(base).holder._node

    def write(self, base: Tensor, node: Node) -> None:
        self.source_of(base).holder._node = node

    def source_of(self, base: Tensor) -> Source:
        if id(base) not in self._captured:
            name = self._weakly(base, "a captured tensor is gone")
            self._captured[id(base)] = self._source(name, "a captured tensor", None, base)
        return self._captured[id(base)]

    def _weakly(self, tensor: Tensor, reason: str) -> str:
        """When a captured tensor dies, the variable that held it must have been rebound."""
        name = self.script.call(weakref.ref(tensor), [], tensor)
        self.script.require(f"{name} is not None", reason)
        return name

    def _source(self, name: str, label: str, place: Hashable | None, real: Tensor) -> Source:
        with changed_mode(trace=None, recording=self._recording):
            (node,) = current_nodes([real])
            holder = hold(node, None if place is None else object.__new__(type(real)))
            holder._node = first = stand_in(node, real if place is None else holder)
        holder._trace = self
        self.sources.append(Source(name, label, place, real, holder, first, signature(node)))
        return self.sources[-1]

    def _tensor(self, name: str, real: Tensor, label: str, place: Hashable) -> Tensor:
        script = self.script
        if place in self._by_identity:
            script.require(
                f"{name} is {self._weakly(real, f'{label} changed')}", f"{label} changed"
            )
            return real
        if known := self._proxies.get(id(real)):
            script.require(f"{name} is {known.name}", f"{label} is no longer {known.label}")
            return known.holder
        script.require(f"type({name}) is {script.constant(type(real))}", f"{label} changed type")
        source = self._proxies[id(real)] = self._source(name, label, place, real)
        self.note(source.holder)
        own = cells_of(source.holder)
        self.cells[id(own)] = Cells("", own, source=source)
        return source.holder

    def shared_places(self) -> set[Hashable]:
        """Where proxies came from for tensors that the function also reached directly."""
        return {
            source.place
            for source in self._proxies.values()
            if id(base_of(source.real)) in self._captured or id(source.real._cells) in self.cells
        }

    # State

    def _cells(self, contents: dict[Any, Any]) -> Cells:
        if id(contents) not in self.cells:
            self.cells[id(contents)] = Cells(self.script.reserve(), contents)
        cells = self.cells[id(contents)]
        if cells.source and not cells.name:
            real = cells_of(cells.source.real)
            cells.name = self.script.call(cells_of, [cells.source.name], real)
        return cells

    def load(self, contents: dict[Any, Any], key: Any) -> Any:
        cells, script = self._cells(contents), self.script
        if key not in cells.seen:
            value = (cells_of(cells.source.real) if cells.source else contents).get(key)
            name = script.let(f"{cells.name}.get({script.constant(key)})", value)
            label = repr(key) if isinstance(key, str) else "some state"
            place = (cells.source.place if cells.source else id(contents), key)
            cells.seen[key] = self._loaded(name, value, label, place)
        return cells.seen[key]

    def store(self, contents: dict[Any, Any], key: Any, value: Any) -> None:
        cells = self._cells(contents)
        cells.seen[key] = cells.stored[key] = value

    def _loaded(self, name: str, value: Any, label: str, place: Hashable) -> Any:
        script, kind = self.script, type(value)
        if isinstance(value, Tensor):
            if value._trace is self:
                return value
            if base_of(value)._node.flags & TRACKED:  # optimizers know parameters by identity
                self._by_identity = self._by_identity | {place}
            return self._tensor(name, value, label, place)
        if is_live(kind):
            script.require(f"type({name}) is {script.constant(kind)}", f"{label} changed type")
            return Live(self, value, name)
        if kind is tuple:
            script.require(
                f"type({name}) is tuple and len({name}) == {len(value)}", f"{label} changed"
            )
            names = [script.let(f"{name}[{k}]", x) for k, x in enumerate(value)]
            return tuple(self._loaded(n, x, label, (place, n)) for n, x in zip(names, value))
        relation = "==" if kind is str else "is"
        script.require(f"{name} {relation} {script.constant(value)}", f"{label} changed")
        return value

    # Numbers

    def derive(self, function: Any, operands: tuple[Any, ...], value: Any) -> Any:
        name = self.script.call(function, list(map(self.name_of, operands)), value)
        if function is operator.pow:  # the one op whose type depends on its values
            kind = self.script.constant(type(value))
            self.script.require(f"type({name}) is {kind}", "a power changed type")
        return Live(self, value, name)

    def name_of(self, number: Any) -> str:
        if type(number) is not Live:
            return self.script.constant(number)
        return number.name if number.trace is self else self.script.constant(number.value)

    def pin(self, number: Live) -> None:
        name, value = number.name, number.value
        if isinstance(value, float | np.floating) and (not value or value != value):  # ±0 or NaN
            name, value = f"repr({name})", repr(value)
        reason = f"Python itself used a number at {describe(user_site())}, and it changed"
        self.script.require(f"{name} == {self.script.constant(value)}", reason)

    # The end

    def survivors(self) -> list[tuple[Tensor, Tensor | None]]:
        """Its own tensors that Python still holds, each with the one it is a proxy for, if any."""
        reals = {id(source.holder): source.real for source in self.sources}
        self.cells, self._captured, self._proxies = {}, {}, {}
        for source in self.sources:
            del source.holder
        if any(reference() is not None for reference in self._locals):
            gc.collect(1)  # they may only be caught in a cycle
        alive = {id(x): x for reference in self._locals if (x := reference()) is not None}
        return [(x, reals.get(key)) for key, x in alive.items() if x._base is None]

    def forget(self) -> None:
        """Traced nodes lead back here, and must not keep the first call's inputs alive."""
        self.sources, self._locals, self.script = [], [], Script()

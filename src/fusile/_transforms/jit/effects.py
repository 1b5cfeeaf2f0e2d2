"""What a traced function returned and changed, as outputs of the graph and lines of the script.

Whatever the call made and left within reach is made anew at each replay, so that results are as
fresh, and alias each other as much, as they would without `jit`.
"""

import dataclasses
import types
import weakref
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fusile._graph.node import Node
from fusile._tensor.functions.sizes import Size, size_of
from fusile._tensor.live import LIVE, LiveSize
from fusile._tensor.storage import base_of, is_leaf, owner_of, read, view_through
from fusile._tensor.tensor import Tensor
from fusile._tensor.tracing import cells_of
from fusile._tensor.views import Strided, ViewStep
from fusile._transforms.jit.python.kinds import UNIQUE, VALUES, container_type, is_number
from fusile._transforms.jit.python.layers import Layer, layer_of
from fusile._transforms.jit.python.objects import IMMUTABLE_TYPE
from fusile._transforms.jit.trace import Trace


class Output(NamedTuple):
    """A new value, for a tensor that is among the sources or else is made by the call."""

    node: Node
    source: int | None
    is_leaf: bool
    kind: type


class Effects:
    """Make it while the trace is open. `result` is the script's name for what is returned."""

    def __init__(self, trace: Trace, result: Any) -> None:
        self._trace, self._script, self._state = trace, trace.script, trace.python.state
        self._names: dict[int, tuple[str, Any]] = {}  # it holds each object, so ids stay unique
        self.kept: set[int] = set()  # the ids of the outside objects that it returns or stores
        self._made: list[Tensor] = []
        self._references: list[weakref.ref[Any]] = []
        self.result = self._name_of(result)
        for known in list(self._state.objects):
            known.redo(self._name_of)
        if trace.is_for_replay:
            self._refuse_links()
        self.outputs = self._place_tensors()
        self._place_references()
        for k, source in enumerate(trace.sources):
            if (node := read(source.proxy)) is not source.first:
                self.outputs.append(Output(node, k, is_leaf(source.proxy, node), Tensor))

    def _name_of(self, x: Any) -> str:
        """The name of a value in the script's second part."""
        script, kind = self._script, type(x)
        if kind is LiveSize and x.counted is not None:
            return script.call(size_of, self._state.name_of(x.counted))
        if kind in LIVE:
            return self._trace.name_of(x)
        if (known := self._state.outside(x)) is not None:
            self.kept.add(id(x))
            return known.name
        is_method = kind is types.BuiltinFunctionType and not isinstance(x.__self__, UNIQUE)
        if is_number(kind) or (issubclass(kind, (*UNIQUE, *VALUES, Size)) and not is_method):
            return script.constant(x)
        if id(x) not in self._names:
            self._names[id(x)] = self._rebuilt(x), x
            for function, *parts in self._fillings(x):
                script.redo(function, self._names[id(x)][0], *map(self._name_of, parts))
        return self._names[id(x)][0]

    def _rebuilt(self, x: Any) -> str:
        """An immutable object whole, or a mutable one that is yet to be filled."""
        script, kind = self._script, type(x)
        if isinstance(x, Tensor):
            if not self._trace.has_made(x):
                return script.constant(x)
            self._made.append(x)
            return f"t{len(self._made) - 1}"
        if isinstance(x, tuple | frozenset):
            base: Any = tuple if isinstance(x, tuple) else frozenset
            items = "".join(f"{self._name_of(item)}, " for item in base.__iter__(x))
            if kind is tuple:
                return script.effect(f"({items})")
            return script.redo(base.__new__, script.constant(kind), f"({items})")
        if kind is weakref.ref:
            self._references.append(x)
            return f"w{len(self._references) - 1}"
        if kind is slice:
            return script.redo(slice, *map(self._name_of, (x.start, x.stop, x.step)))
        if kind is types.MethodType:
            return script.redo(kind, *map(self._name_of, (x.__func__, x.__self__)))
        if kind is np.ndarray and x.base is None and not x.dtype.hasobject:
            return script.redo(np.copy, script.constant(x))
        base = next(k for k in kind.__mro__ if k.__flags__ & IMMUTABLE_TYPE)
        is_plain = container_type(base) is base or base in (object, types.SimpleNamespace)
        if not is_plain or layer_of(kind) is Layer.ENGINE:
            if not self._trace.is_for_replay:
                return "None"
            self._trace.refuse(f"it leaves behind a {kind.__name__} that it made")
        script.define(
            name := f"o{len(self._names)}",
            f"{script.constant(base.__new__)}({script.constant(kind)})",
        )
        return name

    def _fillings(self, x: Any) -> Iterator[tuple[Any, ...]]:
        """The calls that give a new object its contents: each a function and its other operands."""
        base = container_type(type(x))
        if isinstance(x, Tensor):
            if not self._trace.has_made(x):
                return
            yield from ((_set_cell, key, value) for key, value in (x._cells or {}).items())
        elif base is not None and issubclass(base, dict):
            if base is defaultdict:
                yield object.__setattr__, "default_factory", x.default_factory
            yield from ((base.__setitem__, key, dict.get(x, key)) for key in base.keys(x))
        elif base is not None:
            yield base.__init__, tuple(base.__iter__(x)), *([x.maxlen] if base is deque else [])
        if type(x).__dictoffset__:
            attributes = object.__getattribute__(x, "__dict__")
            yield from ((_set_attribute, key, value) for key, value in attributes.items())
        for kind in type(x).__mro__:
            if not kind.__flags__ & IMMUTABLE_TYPE and layer_of(kind) is not Layer.ENGINE:
                yield from _filled_slots(x, kind)

    def _refuse_links(self) -> None:
        """Outputs have memory of their own, so none may share another tensor's elements."""
        tensors = [*self._made, *[source.proxy for source in self._trace.sources]]
        bases = {id(base): base for base in map(base_of, tensors)}
        if len({id(owner_of(base)) for base in bases.values()}) < len(bases):
            self._trace.refuse("it leaves two tensors sharing their elements through `data`")

    def _place_tensors(self) -> list[Output]:
        """Define the script's name for each tensor that the call made. Gives their bases."""
        users = Counter([id(base_of(x)) for x in self._made])
        outputs: list[Output] = []
        positions: dict[int, int] = {}
        for k, tensor in enumerate(self._made):
            base = base_of(tensor)
            if self._state.is_outside(base):
                name = self._name_of(base)
            elif not self._trace.has_made(base):
                name = self._script.constant(base)
            else:
                if users[id(base)] == 1:  # nobody could tell that it is a view
                    base = tensor
                if id(base) not in positions:
                    positions[id(base)], node = len(outputs), read(base)
                    outputs.append(Output(node, None, is_leaf(base, node), type(base)))
                name = f"made[{positions[id(base)]}]"
            if base is not tensor:
                steps = ", ".join(map(self._step, tensor._view))
                name = f"{self._script.constant(view_through)}({name}, [{steps}])"
            self._script.define(f"t{k}", name)
        return outputs

    def _step(self, step: ViewStep) -> str:
        kind: type
        if isinstance(step, Strided):
            kind, names = Strided, ["source", "ranges", "axes", "shape"]
        else:
            kind, names = type(step), [x.name for x in dataclasses.fields(step)]
        parts = tuple([getattr(step, name) for name in names])
        if not _has_live_numbers(parts):
            return self._script.constant(step)
        return f"{self._script.constant(kind)}(*{self._state.name_of(parts)})"

    def _place_references(self) -> None:
        """Define each weak reference. It is dead unless something else leads to its object."""
        for k, reference in enumerate(self._references):
            x = reference()
            if self._state.is_outside(x) or isinstance(x, type):
                name = self._name_of(x)
            else:
                name = self._names.get(id(x), ["set()"])[0]
            if name.startswith("e"):  # which the script makes only later
                self._trace.refuse(f"it leaves behind a weak reference to a {type(x).__name__}")
            self._script.define(f"w{k}", f"{self._script.constant(weakref.ref)}({name})")


def _has_live_numbers(x: Any) -> bool:
    return any(map(_has_live_numbers, x)) if type(x) is tuple else type(x) in LIVE


def _set_cell(tensor: Tensor, key: str, value: Any) -> None:
    cells_of(tensor)[key] = value


def _set_attribute(x: Any, key: str, value: Any) -> None:
    object.__getattribute__(x, "__dict__")[key] = value


def _filled_slots(x: Any, kind: type) -> Iterator[tuple[Any, ...]]:
    for slot in vars(kind).values():
        if type(slot) is types.MemberDescriptorType:
            try:
                yield slot.__set__, slot.__get__(x)
            except AttributeError:
                continue

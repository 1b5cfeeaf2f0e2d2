"""The objects from outside a traced call: how the script finds each, and what the call sees of it.

An object is found by the path that led to it, such as a global's attribute's item, and guarded by
its type. So a recording serves any object that is like it, and keeps none alive. What the call
sees depends on the kind:

    a number or an array          a `Live` or a `LiveArray`
    a tensor                      a proxy, which has no value
    a list, dict, set or deque    a proxy, which is empty until something needs all its contents
    a tuple or a bound method     a new one, of what it sees of the parts
    anything else                 the object itself, whose attributes are only reached through here
"""

from __future__ import annotations

import builtins
import enum
import functools
import itertools
import types
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from fusile._graph.node import changed_mode
from fusile._tensor.functions.sizes import Size
from fusile._tensor.live import LIVE, LiveArray, is_live
from fusile._tensor.tensor import Tensor
from fusile._transforms.jit.python.kinds import (
    UNIQUE,
    VALUES,
    container_type,
    is_array,
    is_number,
)
from fusile._transforms.jit.python.layers import Layer, layer_of, runs_directly
from fusile._transforms.jit.python.outside import Entries, Items, Outside
from fusile._transforms.jit.script import MISSING, PACKERS

if TYPE_CHECKING:
    from fusile._transforms.jit.trace import Trace

_T = TypeVar("_T")

MOST_ITEMS = 5000  # in a container that is read whole: guarding more would cost what it saves


class State:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.script = trace, trace.script
        self.objects: list[Outside] = []
        self._by_real: dict[int, Outside] = {}
        self._by_seen: dict[int, Outside] = {}
        self._own: dict[int, Any] = {}
        self._classes: dict[type, Entries] = {}
        self.has_arrays = False

    def own(self, value: _T) -> _T:
        """Note that the call made this function, cell or instance."""
        self._own[id(value)] = value
        return value

    def is_own(self, value: Any) -> bool:
        return id(value) in self._own

    def outside(self, seen: Any) -> Any:
        """The `Outside` that this is seen of, if any."""
        return self._by_seen.get(id(seen))

    def is_outside(self, seen: Any) -> bool:
        return id(seen) in self._by_seen

    def adopt(self, value: Any, label: str) -> Any:
        """What the call sees of something that the engine holds, which no path may have led to."""
        if id(value) in self._by_seen or type(value) in LIVE:
            return value
        if type(value) is types.MethodType:
            return types.MethodType(
                *[self.adopt(x, label) for x in (value.__func__, value.__self__)]
            )
        return self.load(self.script.constant(value), label)

    def load(self, name: str, label: str) -> Any:
        """What the call sees of the value of one of the script's variables."""
        script = self.script
        real = script.values[name]
        kind, changed = type(real), f"{label} changed"
        if known := self._by_real.get(id(real)):
            script.require(f"{name} is {known.name}", f"{label} is no longer {known.label}")
            return known.seen
        if id(real) in self._own or id(real) in self._by_seen or kind in LIVE:
            return real
        if issubclass(kind, Tensor) and self.trace.has_made(real):  # which the engine held
            return real
        is_bound = kind is types.BuiltinFunctionType and not issubclass(
            type(real.__self__), types.ModuleType | types.NoneType | type
        )
        if not (is_number(kind) or is_array(kind) or issubclass(kind, Tensor | tuple | np.dtype)):
            self.trace.note_specialising(name)
        if real is MISSING or (issubclass(kind, UNIQUE) and not is_bound):
            script.require(f"{name} is {script.constant(real)}", changed)
            return real
        if not script.is_constant(name):
            script.require(f"type({name}) is {script.constant(kind)}", f"{label} changed type")
        if is_number(kind):
            return self.trace.number(name, label)
        if kind is Size:
            self.exactly(script.call(Size.__call__, name), label)
            return real
        if issubclass(kind, VALUES) or (issubclass(kind, tuple) and not _is_rebuildable(real)):
            return self.exactly(name, label)
        if kind is slice:
            parts = [script.attribute(name, part) for part in ("start", "stop", "step")]
            return slice(*[self.load(part, label) for part in parts])
        if kind is types.MethodType or is_bound:
            owner = self.load(script.attribute(name, "__self__"), label)
            if is_bound:
                method = self.exactly(script.attribute(name, "__name__"), label)
                return types.MethodType(getattr(type(real.__self__), method), owner)
            return types.MethodType(self.load(script.attribute(name, "__func__"), label), owner)
        return self._first_sight(name, label, real).seen

    def _first_sight(self, name: str, label: str, real: Any) -> Outside:
        script, kind, seen, record = self.script, type(real), real, Outside
        if issubclass(kind, Tensor):
            seen = self.trace.proxy(name, label)
        elif is_array(kind):
            self.has_arrays = True
            seen = LiveArray(self.trace, real, name) if self.trace.may_change(name) else real
        elif issubclass(kind, tuple):
            seen = tuple.__new__(kind, self.items(name, label))
        elif kind is frozenset:
            seen = frozenset(self.items(name, label, are_keys=True))
        elif kind is types.MappingProxyType:
            record, seen = Entries, {}
        elif base := container_type(kind):
            record, seen = Entries if issubclass(base, dict) else Items, base.__new__(kind)
        elif self.is_one_of_a_kind(real):
            script.require(f"{name} is {script.constant(real)}", f"{label} changed")
        elif kind is types.FunctionType:
            code, names = script.constant(real.__code__), script.constant(real.__globals__)
            condition = f"{name}.__code__ is {code} and {name}.__globals__ is {names}"
            script.require(condition, f"{label} changed")
        known = record(self, name, label, seen)
        self._by_real[id(real)] = self._by_seen[id(seen)] = known
        self.objects.append(known)
        return known

    @staticmethod
    def is_one_of_a_kind(real: Any) -> bool:
        """Whether code that is not followed may depend on which object it is."""
        if type(real) is types.FunctionType:
            layer = layer_of(real)
            return layer is Layer.ENGINE or (layer is Layer.LIBRARY and not real.__closure__)
        if issubclass(type(real), Tensor):
            return False
        is_engine = layer_of(type(real)) is Layer.ENGINE and not hasattr(
            real, "_is_interchangeable"
        )
        return (
            is_engine
            or runs_directly(real)
            or issubclass(type(real), enum.Enum | int | float | np.generic)
        )

    def exactly(self, name: str, label: str) -> Any:
        """A value that has to stay equal to what it is."""
        value = self.script.values[name]
        self.script.require(f"{name} == {self.script.constant(value)}", f"{label} changed")
        return value

    def items(self, name: str, label: str, are_keys: bool = False) -> list[Any]:
        """All that an iterable gives. Numbers that are keys have to stay as they are."""
        script = self.script
        if type(script.values[name]) is not tuple:
            name = script.call(tuple, name)
        real = script.values[name]
        if are_keys and all(type(x) is str for x in real):
            return list(self.exactly(name, f"the names in {label.removesuffix('.')}"))
        script.require(f"len({name}) == {len(real)}", f"the length of {label} changed")
        if len(real) > MOST_ITEMS and self.trace.is_for_replay:
            self.trace.refuse(f"it reads all of {label}, which has over {MOST_ITEMS} items")
        seen = [self.load(script.item(name, k), f"{label}[{k}]") for k in range(len(real))]
        return [x.specialised() if are_keys and is_live(x) else x for x in seen]

    def name_of(self, value: Any) -> str:
        """The name, in the script's first part, of an operand for something that it works out."""
        script, kind = self.script, type(value)
        if kind in LIVE:
            return self.trace.name_of(value)
        if known := self.outside(value):
            return known.name
        if kind in (tuple, list, slice):
            parts = (value.start, value.stop, value.step) if kind is slice else value
            return script.call(PACKERS[kind], *map(self.name_of, parts))
        if kind is np.ndarray:  # the call made it, and may yet change it
            return script.call(np.copy, script.constant(value.copy()))
        if not (is_number(kind) or issubclass(kind, (*UNIQUE, *VALUES, frozenset, Size))):
            self.trace.refuse(f"it looks something up by a {kind.__name__} of its own making")
        return script.constant(value)

    def computed(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """The result of a function that has no effects, which the script calls anew each time."""
        if kwargs:
            function = functools.partial(with_keywords, function, tuple(kwargs))
        return self.result_of(self.script.call_anew, function, (*args, *kwargs.values()))

    def result_of(self, call: Callable[..., str], function: Any, operands: Iterable[Any]) -> Any:
        """What is seen of the result, when the script makes a `call` of the function."""
        names = list(map(self.name_of, operands))
        try:
            with changed_mode(trace=None):
                name = call(function, *names)
        except Exception as problem:  # no guard would tell when it stops raising
            self.trace.refuse(f"it meets a {type(problem).__name__}", problem)
        return self.load(name, f"the result of {getattr(function, '__name__', 'a call')}")

    def identity(self, seen: Any) -> Any:
        """What `id` gives."""
        if type(seen) in LIVE or self.is_outside(seen):
            return self.computed(id, seen)
        return id(seen)

    # The places where Python keeps variables

    def namespace(self, real: dict[str, Any], label: str) -> Entries:
        known = self._by_real.get(id(real))
        return known or self._first_sight(self.script.constant(real), label, real)  # type: ignore[return-value]

    def globals_of(self, function: types.FunctionType) -> Entries:
        return self.namespace(function.__globals__, "")

    def global_value(self, function: types.FunctionType, name: str) -> Any:
        if layer_of(function) is Layer.LIBRARY:  # whose modules never rebind their names
            return self.adopt(function.__globals__.get(name, vars(builtins).get(name)), name)
        if (value := self.globals_of(function).get(name)) is MISSING:
            value = self.namespace(vars(builtins), "").get(name)
        if value is MISSING:
            raise NameError(f"name {name!r} is not defined")
        return value

    def cells_of(self, function: types.FunctionType) -> Iterator[types.CellType]:
        known = self.outside(function)
        for k, cell in enumerate(function.__closure__ or ()):
            if known is not None:
                closure = self.script.attribute(known.name, "__closure__")
                self.load(self.script.item(closure, k), function.__code__.co_freevars[k])
            yield cell

    def class_attributes(self, kind: type) -> Entries:
        """One guard on their number stands for all the names that are not among them."""
        if kind not in self._classes:
            name = self.script.constant(vars(kind))
            self.script.require(f"len({name}) == {len(vars(kind))}", f"{kind.__name__} changed")
            self._classes[kind] = entries = Entries(self, name, f"{kind.__name__}.", None)
            entries.owner = kind
            self.objects.append(entries)
        return self._classes[kind]

    def require_distinct(self) -> None:
        """Guard that objects which were different ones in this call still are."""
        groups: dict[type, list[Outside]] = defaultdict(list)
        for x in self._by_real.values():
            groups[type(x.real)].append(x)
        changing = [
            x.name
            for kind, group in groups.items()
            if len(group) > 1 and not issubclass(kind, tuple | frozenset)
            for x in itertools.filterfalse(lambda x: self.is_one_of_a_kind(x.real), group)
        ]
        if changing:
            condition = f"len(set(map(id, ({', '.join(changing)},)))) == {len(changing)}"
            self.script.require(condition, "two objects that were different are now the same")


def as_it_is_now(x: Any) -> Any:
    """A copy of a list, since the script finds a list from outside as it was before the call."""
    return type(x)(map(as_it_is_now, x)) if type(x) in (tuple, list) else x


def with_keywords(function: Callable[..., Any], keywords: tuple[str, ...], *values: Any) -> Any:
    count = len(values) - len(keywords)
    return function(*values[:count], **dict(zip(keywords, values[count:])))


def _is_rebuildable(items: tuple[Any, ...]) -> bool:
    """False for the tuples that are written in C, such as `sys.version_info`."""
    try:
        tuple.__new__(type(items))
    except TypeError:
        return False
    return True

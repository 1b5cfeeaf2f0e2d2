"""Attributes, operators and iteration, as Python's data model defines them."""

from __future__ import annotations

import builtins
import dis
import functools
import operator
import threading
import types
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from fusile._graph.node import mode
from fusile._tensor.functions.sizes import Size
from fusile._tensor.live import LIVE, Live, LiveArray, LiveSize, is_live, plain
from fusile._tensor.tensor import Tensor
from fusile._transforms.jit.python import arrays
from fusile._transforms.jit.python.kinds import UNIQUE, VALUES, is_number
from fusile._transforms.jit.python.layers import Layer, is_interpreter, layer_of
from fusile._transforms.jit.python.outside import Entries
from fusile._transforms.jit.python.state import State
from fusile._transforms.jit.script import MISSING

if TYPE_CHECKING:
    from fusile._transforms.jit.trace import Trace

ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod"}
ARITHMETIC |= {"**": "pow", "@": "matmul", "&": "and", "|": "or", "^": "xor"}
ARITHMETIC |= {"<<": "lshift", ">>": "rshift"}
COMPARISONS = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">": "gt", ">=": "ge"}
_MIRRORED = {"lt": "gt", "le": "ge", "eq": "eq", "ne": "ne", "gt": "lt", "ge": "le"}

IMMUTABLE_TYPE = 1 << 8  # among a class's flags
_STORED = types.GetSetDescriptorType, types.MemberDescriptorType
_METHODS = types.FunctionType, types.MethodDescriptorType, types.WrapperDescriptorType
_OPERANDS = frozenset([Live, LiveSize, Tensor, int, float])
_SEARCHES = MISSING, list.__contains__, tuple.__contains__, deque.__contains__  # item by item


def type_of(x: Any) -> type:
    """The type that the value has without `jit`."""
    if type(x) is LiveSize and x.counted is not None:
        return Size
    return type(x.value) if type(x) in LIVE else type(x)


def is_python(method: Any) -> bool:
    """Whether it is Python code that has to be stepped through."""
    return type(method) is types.FunctionType and layer_of(method) is not Layer.ENGINE


class Objects(ABC):
    """What Python's syntax does to objects. Each method is given, and gives, what the call sees."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.state = trace, State(trace)
        self._found: dict[tuple[int, str, int], tuple[Any, type]] = {}  # until a class is changed

    @abstractmethod
    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any: ...

    @abstractmethod
    def exposed(self, value: Any, *methods: str) -> Any: ...

    def vet(self, problem: BaseException) -> None:
        """Refuse the trace rather than let the function catch what plain code might not raise."""
        last: Any = problem.__traceback__
        while last is not None and last.tb_next is not None:
            last = last.tb_next
        is_slip = (
            isinstance(problem, AttributeError | TypeError)
            and last is not None
            and is_interpreter(code := last.tb_frame.f_code)
            and code.co_code[last.tb_lasti] != dis.opmap["RAISE_VARARGS"]
        )
        if (is_slip or isinstance(problem, RecursionError)) and self.trace.is_for_replay:
            self.trace.refuse(f"following it raised {type(problem).__name__}: {problem}", problem)

    # Classes

    def lookup(self, kind: type, name: str, after: type | None = None) -> Any:
        """An attribute of a class or its bases, before any descriptor acts on it, or `MISSING`."""
        if (key := (id(kind), name, id(after))) not in self._found:
            self._found[key] = self._search(kind, name, after), kind
        return self._found[key][0]

    def _search(self, kind: type, name: str, after: type | None) -> Any:
        for base in kind.__mro__[kind.__mro__.index(after) + 1 if after else 0 :]:
            if base.__flags__ & IMMUTABLE_TYPE:
                found = vars(base).get(name, MISSING)
            else:
                entries = self.state.class_attributes(base)
                found = entries.get(name) if name in vars(base) or entries.written else MISSING
            if found is not MISSING:
                return found
        return MISSING

    def _bound(self, found: Any, instance: Any, kind: type) -> Any:
        """What a class's attribute gives for an instance, or with `MISSING` for the class."""
        form = type(found)
        if form in _METHODS:
            if instance is None:  # to which a method cannot be bound
                return functools.partial(found, None)
            return found if instance is MISSING else types.MethodType(found, instance)
        if form is staticmethod or form is classmethod:
            function = self.state.adopt(found.__func__, kind.__name__)
            return function if form is staticmethod else types.MethodType(function, kind)
        if form is property and instance is not MISSING:
            return self.call(self.state.adopt(found.fget, kind.__name__), instance)
        if form in _STORED and instance is not MISSING:
            return self._stored(instance, found)
        if (getter := self.lookup(form, "__get__")) is MISSING:
            return found
        instance = None if instance is MISSING else instance
        if type(getter) is types.FunctionType:
            return self.call(getter, found, instance, kind)
        return getter(found, instance, kind)  # such as a named tuple's field

    def _is_data_descriptor(self, found: Any) -> bool:
        form = type(found)
        return form not in _METHODS and self.lookup(form, "__set__") is not MISSING

    def method(self, x: Any, name: str) -> Any:
        """A special method, which is looked for in the class alone."""
        if (found := self.lookup(type(x), name)) is MISSING:
            raise TypeError(f"{type(x).__name__!r} object has no {name}")
        return self._bound(found, x, type(x))

    def special(self, x: Any, name: str, *args: Any) -> Any:
        """Call the special method `__name__`."""
        if type(x) is LiveArray:
            return arrays.call_method(self.state, x, f"__{name}__", *args)
        return self.call(self.method(x, f"__{name}__"), *args)

    def has(self, x: Any, name: str) -> bool:
        return self.lookup(type(x), f"__{name}__") is not MISSING

    # Attributes

    def getattr(self, x: Any, name: str) -> Any:
        kind = type(x)
        if kind in LIVE:
            return arrays.attribute(self.state, x, name)
        if x is mode:
            return builtins.getattr(x, name)
        if kind is super:
            return self._inherited(x, name)
        try:
            return self.special(x, "getattribute", name)
        except AttributeError as problem:
            self.vet(problem)
            hook = MISSING
            if issubclass(kind, types.ModuleType):
                hook = self.attributes(x).get("__getattr__")  # type: ignore[union-attr]
            if hook is MISSING and not self.has(x, "getattr"):
                raise
        return self.special(x, "getattr", name) if hook is MISSING else self.call(hook, name)

    def find_attribute(self, x: Any, name: str) -> Any:
        """What `object.__getattribute__` and `type.__getattribute__` do."""
        kind = type(x)
        if name == "__dict__" and (entries := self.attributes(x)):
            return entries.seen
        found = self.lookup(kind, name)
        if found is not MISSING and self._is_data_descriptor(found):
            return self._bound(found, x, kind)
        if issubclass(kind, type):
            if (own := self.lookup(x, name)) is not MISSING:
                return self._bound(own, MISSING, x)
        elif entries := self.attributes(x):
            if (own := entries.get(name)) is not MISSING:
                return own
        elif (own := _own_attributes(x).get(name, MISSING)) is not MISSING:
            return own
        if found is not MISSING:
            return self._bound(found, x, kind)
        if kind is types.MethodType:
            return self.getattr(x.__func__, name)
        raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")

    def attributes(self, x: Any) -> Entries | None:
        """The `__dict__` of an object from outside, if it has one."""
        if issubclass(type(x), types.ModuleType):
            return self.state.namespace(vars(x), f"{x.__name__}.")
        known = self.state.outside(x)
        if known is None or not (type(x).__dictoffset__ or isinstance(x, threading.local)):
            return None
        name = self.state.script.attribute(known.name, "__dict__")
        return self.state.outside(self.state.load(name, f"{known.label}."))

    def _stored(self, x: Any, descriptor: Any) -> Any:
        """An attribute that C code keeps, as in a slot."""
        known, name = self.state.outside(x), descriptor.__name__
        if name == "__dict__" and issubclass(type(x), type):
            return self.state.load(self.state.script.constant(vars(x)), x.__name__)
        if known is None or name == "__class__" or _is_engines_slot(x, descriptor):
            return descriptor.__get__(x)
        if name in known.attributes:
            return known.attributes[name]
        try:
            found = self.state.script.attribute(known.name, name)
        except (AttributeError, ValueError) as problem:
            self.trace.refuse(f"{known.label} has no value for {name}", problem)
        is_cell = type(x) is types.CellType
        return self.state.load(found, known.label if is_cell else f"{known.label}.{name}")

    def _inherited(self, proxy: Any, name: str) -> Any:
        x, kind = proxy.__self__, proxy.__self_class__
        if (found := self.lookup(kind, name, proxy.__thisclass__)) is MISSING:
            raise AttributeError(f"'super' object has no attribute {name!r}")
        return self._bound(found, MISSING if x is kind else x, kind)

    def contents(self, cell: types.CellType, name: str) -> Any:
        """The value of a variable that several functions share."""
        try:
            return self._stored(cell, vars(types.CellType)["cell_contents"])
        except ValueError:
            raise NameError(f"{name!r} is used before it is assigned") from None

    def setattr(self, x: Any, name: str, value: Any) -> None:
        if type(x) in LIVE or x is mode:
            self.trace.refuse(f"it sets {name} on a {type_of(x).__name__}")
        self.special(x, "setattr", name, value)

    def store_attribute(self, x: Any, name: str, value: Any) -> None:
        """What `object.__setattr__` and `type.__setattr__` do."""
        found, known = self.lookup(type(x), name), self.state.outside(x)
        is_outside = known is not None or issubclass(type(x), UNIQUE)
        if type(found) is property:
            self.call(self.state.adopt(found.fset, name), x, value)
        elif type(found) in _STORED and is_outside:
            is_slot = type(found) is types.MemberDescriptorType and not _is_engines_slot(x, found)
            is_slot = is_slot and not found.__objclass__.__flags__ & IMMUTABLE_TYPE
            if known is None or not (is_slot or type(x) is types.CellType):
                self.trace.refuse(f"it sets {name} on a {type(x).__name__}")
            known.attributes[name] = value
        elif found is not MISSING and type(found) not in _STORED and self.has(found, "set"):
            self.special(found, "set", x, value)
        elif issubclass(type(x), type) and not x.__flags__ & IMMUTABLE_TYPE:
            self.state.class_attributes(x).set(name, value)
            self._found.clear()
        elif known is not None and self.state.is_one_of_a_kind(x):
            self.trace.refuse(f"it sets {name} on {known.label}")
        elif entries := self.attributes(x):
            entries.set(name, value)
        elif is_outside:
            raise AttributeError(f"cannot set {name!r} on a {type(x).__name__}")
        elif isinstance(x, threading.local):
            vars(x)[name] = value
        else:
            object.__setattr__(x, name, value)

    def delattr(self, x: Any, name: str) -> None:
        self.special(x, "delattr", name)

    def remove_attribute(self, x: Any, name: str) -> None:
        """What `object.__delattr__` does."""
        found, entries = self.lookup(type(x), name), self.attributes(x)
        is_own = not self.state.is_outside(x) and not issubclass(type(x), UNIQUE)
        if is_own and (found is MISSING or type(found) in _STORED):
            return object.__delattr__(x, name)
        if entries is None or self._is_data_descriptor(found):
            self.trace.refuse(f"it deletes {name} from a {type(x).__name__}")
        entries.fill()
        if entries.seen.pop(name, MISSING) is MISSING:
            raise AttributeError(name)

    # Operators

    def operate(self, symbol: str, a: Any, b: Any) -> Any:
        """A binary operator, in its plain or its in-place form, or a comparison."""
        if symbol == "[]":
            return self.getitem(a, b)
        is_in_place = symbol not in COMPARISONS and symbol.endswith("=")
        name = COMPARISONS.get(symbol) or ARITHMETIC[symbol.removesuffix("=")]
        function = builtins.getattr(operator, f"__{'i' * is_in_place}{name}__")
        kinds = type(a), type(b)
        if kinds[0] in _OPERANDS and kinds[1] in _OPERANDS:  # the usual case comes first, for speed
            return function(a, b)
        if arrays.is_worked_out_by_script(a, b) or (is_in_place and kinds[0] is LiveArray):
            return arrays.operate(self.state, function, a, b, is_in_place)
        if all(kind in (*LIVE, Tensor, bool) or is_number(kind) for kind in kinds):
            return function(a, b)
        tries = [(a, name, b), (b, _MIRRORED.get(name, f"r{name}"), a)]
        if kinds[0] is not kinds[1] and issubclass(kinds[1], kinds[0]):
            mirrored = [self.lookup(kind, f"__{tries[1][1]}__") for kind in kinds]
            if symbol in COMPARISONS or mirrored[0] is not mirrored[1]:
                tries.reverse()
        elif isinstance(a, list | tuple | str) and isinstance(b, Tensor | np.ndarray):
            tries.reverse()  # arithmetic comes before concatenation and repetition
        for x, method, other in [(a, f"i{name}", b)] * is_in_place + tries:
            is_able = type(x) is LiveArray or self.has(x, method)
            if is_able and (result := self.special(x, method, other)) is not NotImplemented:
                return result
        if name in ("eq", "ne"):
            return (a is b) == (name == "eq")
        raise TypeError(f"unsupported operands for {symbol}")

    def truth(self, x: Any) -> bool:
        if x is None or type(x) is bool or is_live(x):
            return bool(x)
        if type(x) is LiveArray or self.has(x, "bool"):
            return self.special(x, "bool")
        return not self.has(x, "len") or bool(self.special(x, "len"))

    def is_same(self, a: Any, b: Any) -> bool:
        if a is not b and (is_live(a) or is_live(b)) and type_of(a) is type_of(b):
            return self.state.computed(operator.is_, a, b)
        return a is b

    def getitem(self, x: Any, key: Any) -> Any:
        if issubclass(type(x), type) and not self.has(x, "getitem"):
            return x[self.exposed(key)]  # as in an annotation
        return self.special(x, "getitem", key)

    def contains(self, x: Any, item: Any) -> bool:
        is_searched = self.lookup(type(x), "__contains__") in _SEARCHES
        if type(x) is LiveArray or not is_searched:
            return self.truth(self.special(x, "contains", item))
        return any(y is item or self.truth(self.operate("==", y, item)) for y in self.iterate(x))

    def key(self, x: Any) -> Any:
        """A value as the key of a dictionary or the member of a set."""
        if type(x) is tuple and not self.state.is_outside(x):
            return tuple(map(self.key, x))
        return x if issubclass(type(x), (*VALUES, Tensor)) else plain(self.exposed(x, "hash"))

    # Iteration

    def iterate(self, x: Any) -> Iterator[Any]:
        """An iterator that C code may advance."""
        if type(x) is LiveArray:
            return iter(self.state.computed(tuple, x))
        if not self.has(x, "iter"):
            self.method(x, "__getitem__")
            return self._by_position(x)
        iterator = self.special(x, "iter")
        is_own = not self.state.is_outside(iterator)
        if is_own and not is_python(self.lookup(type(iterator), "__next__")):
            return iterator
        return self._by_next(iterator)

    def _by_next(self, iterator: Any) -> Iterator[Any]:
        while True:
            try:
                item = self.special(iterator, "next")
            except StopIteration:
                return
            yield item

    def _by_position(self, x: Any) -> Iterator[Any]:
        for position in range(1 << 62):
            try:
                item = self.special(x, "getitem", position)
            except IndexError:
                return
            yield item

    def entries(self, mapping: Any) -> dict[Any, Any]:
        """A mapping as a new dictionary."""
        keys = self.iterate(self.call(self.getattr(mapping, "keys")))
        return {self.key(key): self.getitem(mapping, key) for key in keys}


def _own_attributes(x: Any) -> dict[str, Any]:
    if isinstance(x, threading.local):
        return vars(x)
    return object.__getattribute__(x, "__dict__") if type(x).__dictoffset__ else {}


def _is_engines_slot(x: Any, descriptor: Any) -> bool:
    return isinstance(x, Tensor) and layer_of(descriptor.__objclass__) is Layer.ENGINE

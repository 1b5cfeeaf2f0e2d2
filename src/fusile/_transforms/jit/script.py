"""Generated Python that stands in for a traced function's own.

A training step reads hundreds of attributes and options, too many to interpret at each call. The
script is a generator in two parts. The first fetches the inputs and checks the guards, and has no
effects. It yields the inputs, or the reason why a guard failed. The second is sent the resulting
tensors, redoes the function's writes, and yields its result.
"""

import enum
import functools
import keyword
import operator
from collections.abc import Callable, Generator, Sequence
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any, TypeAlias

import numpy as np

MISSING: Any = object()  # what a lookup gives for a key that is not there

_SYMBOLS: dict[Any, str] = {operator.add: "+", operator.sub: "-", operator.mul: "*"}
_SYMBOLS |= {operator.truediv: "/", operator.pow: "**", operator.mod: "%", operator.eq: "=="}
_SYMBOLS |= {operator.ne: "!=", operator.lt: "<", operator.le: "<=", operator.ge: ">="}
_SYMBOLS |= {operator.floordiv: "//"}

_IMMUTABLE = int, float, str, np.generic, np.dtype

PACKERS: dict[type, Any] = {tuple: lambda *x: x, list: lambda *x: list(x), slice: slice}

Compiled: TypeAlias = Callable[[Any, tuple[Any, ...], dict[str, Any]], Generator[Any, Any, None]]


class Origin(enum.Flag):
    """What a variable's value may change with."""

    NOTHING = 0
    SIZES = enum.auto()  # the symbolic ones
    OUTSIDE = enum.auto()  # anything else that the function reads


class Script:
    """Values are known by the names of their variables. Users' text enters only as constants."""

    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._lines: list[str] = []
        self._definitions: list[str] = []
        self._effects: list[str] = []
        self._known: dict[Any, str] = {}  # by expression, or by constant
        self._required: set[str] = set()
        self._globals: dict[str, Any] = {"MISSING": MISSING}
        # What each variable of the first part is in the call that is being traced.
        self.values: dict[str, Any] = {"function": function, "args": args, "kwargs": kwargs}
        self.calls: dict[str, tuple[Any, tuple[str, ...]]] = {}  # the function and its operands
        self.origins: dict[str, Origin] = {}

    def origin(self, name: str) -> Origin:
        return Origin.NOTHING if name in self._globals else self.origins.get(name, Origin.OUTSIDE)

    def constant(self, value: Any) -> str:
        key = (type(value), repr(value)) if type(value) in (int, float, str) else id(value)
        if key not in self._known:
            self._known[key] = name = f"k{len(self._known)}"
            self._globals[name] = self.values[name] = value
        return self._known[key]

    def is_constant(self, name: str) -> bool:
        return name in self._globals

    def let(self, expression: str, value: Any) -> str:
        """A variable for an expression, which is worked out once however often it is asked for."""
        if expression not in self._known:
            self._known[expression] = name = f"v{len(self._lines)}"
            self._lines.append(f"{name} = {expression}")
            self.values[name] = value
        return self._known[expression]

    def call(self, function: Callable[..., Any], *names: str) -> str:
        value = function(*[self.values[name] for name in names])
        return self._noted(self.let(self._call_of(function, names), value), function, names)

    def _noted(self, name: str, function: Any, operands: tuple[str, ...]) -> str:
        if name not in self.calls:
            self.calls[name] = function, operands
            origin = functools.reduce(operator.or_, map(self.origin, operands), Origin.NOTHING)
            # A function of constants alone is called because it looks something up.
            is_lookup = not origin and function not in PACKERS.values()
            self.origins[name] = Origin.OUTSIDE if is_lookup else origin
        return name

    def _call_of(self, function: Callable[..., Any], names: Sequence[str]) -> str:
        if type(function) is BuiltinFunctionType and function in _SYMBOLS:  # which saves a call
            return f" {_SYMBOLS[function]} ".join(names)
        return f"{self.constant(function)}({', '.join(names)})"

    def call_anew(self, function: Callable[..., Any], *names: str) -> str:
        """Like `call`, but a result that can be changed is never shared with an earlier call."""
        name = self.call(function, *names)
        if not isinstance(self.values[name], _IMMUTABLE):
            del self._known[self._call_of(function, names)]
        return name

    def item(self, name: str, position: int) -> str:
        item = self.let(f"{name}[{position}]", self.values[name][position])
        if Origin.SIZES not in self.origin(name):
            return item
        return self._noted(item, operator.getitem, (name, self.constant(position)))

    def attribute(self, name: str, attribute: str) -> str:
        """An attribute that is stored, and not computed by any Python code."""
        owner = self.values[name]
        is_simple = attribute.isascii() and attribute.isidentifier()
        if not is_simple or keyword.iskeyword(attribute) or _intercepts(type(owner)):
            return self.call(object.__getattribute__, name, self.constant(attribute))
        return self.let(f"{name}.{attribute}", getattr(owner, attribute))

    def require(self, condition: str, reason: str) -> None:
        left, _, right = condition.partition(" is ")
        if left != right and condition not in self._required:
            self._required.add(condition)
            self._lines.append(f"if not ({condition}): yield {self.constant(reason)}")

    def effect(self, expression: str) -> str:
        """Add a line to the second part, and give the variable that has its value."""
        self._effects.append(f"{(name := f'e{len(self._effects)}')} = {expression}")
        return name

    def assign(self, container: str, key: str, value: str) -> None:
        self._effects.append(f"{container}[{key}] = {value}")

    def define(self, name: str, expression: str) -> None:
        """Add a line to the start of the second part."""
        self._definitions.append(f"{name} = {expression}")

    def redo(self, function: Callable[..., Any], *names: str) -> str:
        return self.effect(self._call_of(function, names))

    def compile(self, inputs: Sequence[Sequence[str]], result: str = "None") -> Compiled:
        """The first part yields a list for each group of `inputs`. With none, that is all."""
        lists = "".join(f"[{', '.join(names)}], " for names in inputs)
        lines = [*self._lines, f"made = yield ({lists})"]
        lines += [*self._definitions, *self._effects] if inputs else []
        source = "\n    ".join(["def script(function, args, kwargs):", *lines, f"yield {result}"])
        return FunctionType(_compiled(source).replace(), self._globals)  # a copy, to be tuned apart


@functools.lru_cache(32)
def _compiled(source: str) -> CodeType:
    """Traces for other shapes usually differ only in their constants."""
    return next(x for x in compile(source, "<fusile.jit>", "exec").co_consts if type(x) is CodeType)


def _intercepts(kind: type) -> bool:
    return type(kind.__getattribute__) is not type(object.__getattribute__)

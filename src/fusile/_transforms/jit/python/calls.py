"""Decides whether a call is stepped into, made directly, or refused."""

from __future__ import annotations

import enum
import functools
import inspect
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fusile._base.errors import Site
from fusile._tensor.functions.sizes import lengths
from fusile._tensor.live import Live, LiveArray, LiveSize, current, is_live, plain
from fusile._tensor.tensor import Tensor
from fusile._transforms.jit.python import arrays, builtins, containers, frames
from fusile._transforms.jit.python.kinds import UNIQUE, VALUES, container_type, is_number
from fusile._transforms.jit.python.layers import (
    Layer,
    is_interpreter,
    is_transform,
    layer_of,
    runs_directly,
)
from fusile._transforms.jit.python.objects import IMMUTABLE_TYPE, Objects, is_python
from fusile._transforms.jit.resizing import resized
from fusile._transforms.jit.script import MISSING

_ATOMS = (*UNIQUE, *VALUES, Live, LiveArray, int, float, np.generic, np.ndarray, slice, enum.Enum)
_COMPILED = (
    types.BuiltinFunctionType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.ClassMethodDescriptorType,
    np.ufunc,
    type(np.sum),
)
_CACHED = type(functools.cache(id))


class Interpreter(Objects):
    """Runs Python on behalf of a trace."""

    handling: BaseException | None = None  # the exception that an `except` block is running for
    site: Site | None = None  # the instruction that is running
    _is_in_formula = False  # whose callbacks are its own, and so run directly too

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        kind = type(function)
        if kind is types.MethodType:
            return self.call(function.__func__, function.__self__, *args, **kwargs)
        if kind is types.FunctionType and function not in arrays.MAKERS:
            return self._call_python(function, args, kwargs)
        if kind in _COMPILED or kind is types.FunctionType:
            return builtins.call(self, function, args, kwargs)
        if kind is functools.partial:
            inner, first, keywords = [
                self.getattr(function, x) for x in ("func", "args", "keywords")
            ]
            return self.call(inner, *first, *args, **self.entries(keywords) | kwargs)
        if kind is LiveSize and function.counted is not None:
            return self.call(lengths, function.counted, *args, **kwargs)
        if kind is _CACHED:
            return self.once_cached(function, *args, **kwargs)
        if kind.__flags__ & IMMUTABLE_TYPE and not issubclass(kind, type | weakref.ref):
            name = getattr(function, "__qualname__", f"a {kind.__name__}")
            return self.unfollowed(f"it calls {name}", function, args, kwargs)
        return self.call(self.method(function, "__call__"), *args, **kwargs)

    def follow(self, function: Any) -> Callable[..., Any]:
        """A function that the engine or C code can call in place of one of the user's."""
        is_engines = type(function) is types.FunctionType and layer_of(function) is Layer.ENGINE
        if is_engines or self._is_in_formula:
            return function
        seen = self.state.adopt(function, getattr(function, "__name__", "a function"))

        def followed(*args: Any, **kwargs: Any) -> Any:
            return self.filled(self.call(seen, *args, **kwargs))

        return followed

    def once_cached(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """The result of a call that has effects only the first time, as an import does."""
        if not self.trace.has_run_plain and self.trace.is_for_replay:
            self.trace.refuse("it has yet to fill a cache", is_lasting=False)
        inner = getattr(function, "__wrapped__", type(function))
        if layer_of(inner) is Layer.ENGINE or not self.trace.is_for_replay:
            named = {key: plain(x) for key, x in self.filled(kwargs).items()}
            return function(*plain(self.filled(args)), **named)
        return self.state.computed(function, *args, **kwargs)

    def _call_python(self, function: types.FunctionType, args: Any, kwargs: Any) -> Any:
        layer = layer_of(function)
        if layer is Layer.ENGINE:
            return self.call_engine(function, args, kwargs)
        is_graphs = args and runs_directly(args[0]) and function.__name__ in vars(type(args[0]))
        if is_graphs or (layer is Layer.LIBRARY and _is_formula(function, args, kwargs)):
            return self.call_formula(function, *self.filled((args, kwargs)))
        if layer is Layer.TOOLS:
            return self.unfollowed(f"it calls {function.__name__}", function, args, kwargs)
        if obstacle := frames.obstacle(function.__code__):
            return self.unfollowed(f"{function.__name__} uses {obstacle}", function, args, kwargs)
        self.state.adopt(function, function.__name__)
        frame = frames.Frame(self, function, self._parameters(function, args, kwargs))
        return frame.call()

    def call_formula(self, function: Any, args: Any, kwargs: Any) -> Any:
        before, self._is_in_formula = self._is_in_formula, True
        try:
            return function(*args, **kwargs)
        finally:
            self._is_in_formula = before

    def call_engine(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Transforms only pass on the objects that they are given. Other functions take none."""
        code = getattr(function, "__code__", None)
        if code is not None and is_interpreter(code):
            return function(*args, **kwargs)
        passes_on = code is not None and is_transform(code)

        def given(x: Any) -> Any:
            if function.__name__ == "__init__" and x is args[0]:  # which has nothing in it yet
                return x
            if passes_on or callable(x):
                return self.filled(x)
            return (
                map(self.exposed, self.iterate(x)) if isinstance(x, Iterator) else self.exposed(x)
            )

        return function(*map(given, args), **{key: given(x) for key, x in kwargs.items()})

    def unfollowed(self, reason: str, function: Any, args: Any, kwargs: Any) -> Any:
        """Refuse a call, unless the trace will not be replayed and so may simply make it."""
        if self.trace.is_for_replay:
            self.trace.refuse(reason)
        self.filled((args, kwargs))
        if function is print:  # whose output has no bearing on the graph
            args = resized(args, current)
        return function(*args, **kwargs)

    def _parameters(self, function: types.FunctionType, args: Any, kwargs: Any) -> list[Any]:
        """The values of a function's parameters, in the order of its variables."""
        code, kwargs = function.__code__, dict(kwargs)
        count, names = code.co_argcount, code.co_varnames
        values = list(args[:count])
        for k in range(len(values), count + code.co_kwonlyargcount):
            if names[k] in kwargs and k >= code.co_posonlyargcount:
                values.append(kwargs.pop(names[k]))
            elif k >= count and names[k] in (function.__kwdefaults__ or ()):
                values.append(self.getitem(self.getattr(function, "__kwdefaults__"), names[k]))
            elif 0 < count - k <= len(function.__defaults__ or ()):
                values.append(self.getattr(function, "__defaults__")[k - count])
            else:
                raise TypeError(f"{function.__name__}() lacks its argument {names[k]!r}")
        if code.co_flags & inspect.CO_VARARGS:
            values.append(tuple(args[count:]))
        elif len(args) > count:
            raise TypeError(f"{function.__name__}() got too many arguments")
        is_repeated = not kwargs.keys().isdisjoint(names[code.co_posonlyargcount : count])
        if code.co_flags & inspect.CO_VARKEYWORDS and not is_repeated:
            values.append(kwargs)
        elif kwargs:
            raise TypeError(f"{function.__name__}() got unexpected arguments {list(kwargs)}")
        return values

    def construct(self, kind: Any, /, *args: Any, **kwargs: Any) -> Any:
        """What `type.__call__` does."""
        if layer_of(kind) is Layer.ENGINE:
            if kind.__new__ is not object.__new__:
                return self.state.own(self.call_engine(kind, args, kwargs))
            x: Any = self.state.own(object.__new__(kind))
            self.call_engine(kind.__init__, (x, *args), kwargs)
            return x
        if kind.__flags__ & IMMUTABLE_TYPE or kind in (np.finfo, np.iinfo):
            return builtins.call(self, kind, args, kwargs)
        if self.lookup(kind, "__del__") is not MISSING:
            return self.unfollowed(f"it makes a {kind.__name__}", kind, args, kwargs)
        x = self.call(self.getattr(kind, "__new__"), kind, *args, **kwargs)
        if isinstance(x, kind):
            self.call(self.method(x, "__init__"), *args, **kwargs)
        return x

    def filled(self, value: Any) -> Any:
        """Give the proxies in a nest their contents, for code that is not followed to read."""
        for _ in self._parts(value):
            pass
        return value

    def exposed(self, value: Any, *methods: str) -> Any:
        """`filled`, for code that would also call these special methods of the parts, or any.

        It refuses a part on which that would run the user's Python, or read state with no guard.
        """
        for x in self._parts(value):
            if self.trace.is_for_replay and not self._is_inert(x, methods):
                self.trace.refuse(f"it hands a {type(x).__name__} to code that is not followed")
        return value

    def _parts(self, value: Any) -> Iterator[Any]:
        waiting, met = [value], {}
        while waiting:
            x = waiting.pop()
            if issubclass(type(x), _ATOMS) or id(x) in met:
                continue
            met[id(x)], known = x, self.state.outside(x)
            if issubclass(type(x), Tensor):
                if known is not None and getattr(known.real, "__dict__", None):
                    waiting.append(attributes := self.getattr(x, "__dict__"))
                    x.__dict__ = attributes  # a copy takes them along
                continue
            if known is not None:
                known.fill()
            if containers.is_container(type(x)):
                base = container_type(type(x)) or (tuple if isinstance(x, tuple) else type(x))
                waiting += base.values(x) if hasattr(base, "values") else base.__iter__(x)
            yield x

    def _is_inert(self, x: Any, methods: tuple[str, ...]) -> bool:
        kind = type(x)
        found = [self.lookup(kind, f"__{name}__") for name in methods]
        if any(map(is_python, found)):
            return False
        if containers.is_container(kind):
            return not containers.overrides(kind) and not containers.is_outside_view(self, x)
        if kind is types.FunctionType or layer_of(kind) is Layer.ENGINE:
            return True
        if issubclass(kind, BaseException) and kind.__flags__ & IMMUTABLE_TYPE:
            return not self.state.is_outside(x) and _is_data(x.args)
        return bool(methods) and all(getattr(m, "__objclass__", object) is object for m in found)


def _is_formula(function: types.FunctionType, args: Any, kwargs: Any) -> bool:
    """Whether a call of fusile's own code can reach no state but the tensors it is given."""
    has_tensors = any(issubclass(type(x), Tensor) for x in args)
    return has_tensors and not function.__closure__ and _is_data((args, *kwargs.values()))


def _is_data(x: Any) -> bool:
    """Whether it is made of tensors and constants alone."""
    kind = type(x)
    if kind is tuple:
        return all(map(_is_data, x))
    if issubclass(kind, Tensor):
        return layer_of(kind) is not Layer.USER
    return x is None or kind is bool or is_live(x) or is_number(kind) or issubclass(kind, VALUES)

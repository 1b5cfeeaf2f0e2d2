"""Puts numbers in place of the symbolic sizes in what a trace has built.

That is a nest of tuples, such as a graph's `Graph`. An object in it that holds sizes has a
method `taken_apart`, which gives a function that builds such an object, and a tuple of arguments.
"""

import functools
import gc
from collections.abc import Callable, Sequence
from operator import itemgetter
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from fusile._graph.dims import Dim, Formulas, Symbols
from fusile._graph.node import Node, Primitive
from fusile._graph.sources import PLACEHOLDER, placeholder

_SIZELESS = type(None), int, float, str, bytes, np.dtype, Primitive, type, ModuleType


def _taken_apart(x: Any) -> tuple[Any, tuple[Any, ...]] | None:
    """A function, or None for a plain tuple, and the tuple of parts from which it builds `x`."""
    kind = type(x)
    if issubclass(kind, tuple):
        return None if kind is tuple else functools.partial(tuple.__new__, kind), x
    if kind is list:
        return list, tuple(x)
    if kind is Node and x.op is PLACEHOLDER:
        build, parts = placeholder, (x.shape, x.dtype)
    elif hasattr(kind, "taken_apart"):
        build, parts = x.taken_apart()
    else:
        return None
    return lambda found: build(*found), parts


def resized(x: Any, value: Callable[[Any], Any]) -> Any:
    """The nest, with `value(size)` for each symbolic size."""
    if issubclass(type(x), Dim):
        return value(x)
    if (found := _taken_apart(x)) is None:
        return x
    parts = tuple([resized(part, value) for part in found[1]])
    if all(a is b for a, b in zip(parts, found[1])):
        return x
    return parts if found[0] is None else found[0](parts)


def hides_sizes(x: Any) -> bool:
    """Whether the nest has a symbolic size inside an object that cannot be taken apart."""
    waiting, met = [(x, False)], {}
    while waiting:
        x, is_hidden = waiting.pop()
        if issubclass(kind := type(x), _SIZELESS) or (id(x), is_hidden) in met:
            continue
        met[id(x), is_hidden] = x
        if issubclass(kind, Dim):
            if is_hidden:
                return True
        elif not is_hidden and (found := _taken_apart(x)):
            waiting += [(part, False) for part in found[1]]
        else:
            inner = [x.__closure__] if kind is FunctionType else gc.get_referents(x)
            waiting += [(part, True) for part in inner]
    return False


class Resizer:
    """Does what `resized` does, quickly and many times. Call it with the symbols' values.

    Each part that has a size in it is built once, however often it occurs, from a flat list of all
    the parts so far. The others are shared with the original.
    """

    def __init__(self, symbols: Symbols, nest: Any) -> None:
        self._nest = nest
        self._slots: list[Any] = []
        self._sizes: dict[int, Dim] = {}  # by slot
        self._steps: list[tuple[int, Any, Any]] = []
        self._is_fixed = not symbols.atoms or self._place(nest, {}) is None
        self._formulas = Formulas.of(symbols, self._sizes.values())

    def _place(self, x: Any, known: dict[Any, Any]) -> int | None:
        """The slot that will have its new value, or None if it has no sizes."""
        if id(x) not in known:
            slot = None
            if issubclass(type(x), Dim):
                self._sizes[slot := self._slot(None)] = x
            elif found := _taken_apart(x):
                slot = self._built(type(x), *found, known)
            known[id(x)] = slot, x  # which keeps the id unique
        return known[id(x)][0]

    def _built(self, kind: type, build: Any, parts: Any, known: dict[Any, Any]) -> int | None:
        slots: list[Any] = [self._place(part, known) for part in parts]
        if slots.count(None) == len(slots):
            return None
        for k, part in enumerate(parts):
            if slots[k] is None:
                key = "constant", type(part) is int, part if type(part) is int else id(part)
                if key not in known:
                    known[key] = self._slot(part)
                slots[k] = known[key]
        identity = (kind, *slots) if issubclass(kind, tuple) else object()
        if identity not in known:
            known[identity] = self._slot(None)
            pick = itemgetter(*slots) if slots[1:] else lambda found: (found[slots[0]],)
            self._steps.append((known[identity], pick, build))
        return known[identity]

    def _slot(self, value: Any) -> int:
        self._slots.append(value)
        return len(self._slots) - 1

    def __call__(self, symbols: Sequence[int]) -> Any:
        if self._is_fixed:
            return self._nest
        slots = self._slots.copy()
        for k, value in zip(self._sizes, self._formulas(symbols)):
            slots[k] = value
        for k, pick, build in self._steps:
            slots[k] = pick(slots) if build is None else build(pick(slots))
        return slots[-1]

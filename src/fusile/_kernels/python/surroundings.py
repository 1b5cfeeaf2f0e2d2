"""What a kernel's translation read from outside the function, and whether that still holds."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fusile._tensor.live import plain
from fusile._tensor.tracing import follow, variable


class Surroundings:
    def __init__(self) -> None:
        self._reads: list[tuple[Callable[[], Any], Any]] = []

    def variable(self, function: Any, name: str) -> Any:
        """A variable of the enclosing function or of the module, or else `NotImplemented`."""
        return self._read(functools.partial(variable, function, name))

    def attribute(self, owner: Any, name: str) -> Any:
        """An attribute of an object from outside the kernel, or else `NotImplemented`."""
        return self._read(lambda: follow(getattr)(owner, name, NotImplemented))

    def _read(self, look: Callable[[], Any]) -> Any:
        self._reads.append((look, value := _frozen(look())))
        return value

    def have_changed(self) -> bool:
        return not all(_is_same(_frozen(look()), value) for look, value in self._reads)


def _frozen(x: Any) -> Any:
    """A snapshot of `x`, with tuples for lists, to compare with its later value."""
    if isinstance(x, tuple | list):
        return tuple.__new__(type(x) if isinstance(x, tuple) else tuple, map(_frozen, x))
    return plain(x)


def _is_same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(_is_same, a, b))
    return isinstance(a, int | float | np.generic) and repr(a) == repr(b)

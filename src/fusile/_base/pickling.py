"""What pickle sees: only public names, so that stored objects outlive a change of layout."""

import functools
import sys
from abc import abstractmethod
from collections.abc import Callable
from types import FunctionType
from typing import Any, Self


class _Home(str):
    """A class's `__module__`. It reads as the public module, and finds the one with the source.

    Pickles and `repr` use its text. `inspect.getsource` and `typing.get_type_hints` look it up in
    `sys.modules`, where only the module that defines the class is of any use to them.
    """

    _defining: str

    def __new__(cls, public: str, defining: str) -> Self:
        home = super().__new__(cls, public)
        home._defining = defining
        return home

    def __hash__(self) -> int:
        return hash(self._defining)

    def __eq__(self, other: object) -> bool:
        return other in (str(self), self._defining)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> Any:
        return str, (str(self),)


def publish(module: str) -> None:
    """Make a public module the home of the classes and functions that it exports."""
    names = vars(sys.modules[module])
    for name in names["__all__"]:
        x = names.get(name)
        if isinstance(x, type | FunctionType) and x.__qualname__ == name and "._" in x.__module__:
            line = vars(x).get("__firstlineno__")  # Python 3.13 drops it when the module changes
            x.__module__ = _Home(module, x.__module__) if isinstance(x, type) else module
            if line is not None:
                x.__firstlineno__ = line  # type: ignore[union-attr]


class Wrapper:
    """The base of objects that a decorator returns. It has the function's name, and pickles."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._name = getattr(function, "__qualname__", type(function).__name__)

    @abstractmethod
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    def __reduce__(self) -> Any:
        """By name where that finds it, as a plain function is. Other copies start afresh."""
        found: Any = sys.modules.get(self.__module__)
        for name in self._name.split("."):
            found = getattr(found, name, None)
        return self._name if found is self else self._recipe()

    def _recipe(self) -> tuple[Any, ...]:
        return type(self), (self._function,)


class Rebuilt:
    """An object that never changes, and is stored as the call that made it."""

    def _made_by(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Self:
        self._call = functools.partial(function, *args, **kwargs)
        return self

    def __reduce__(self) -> Any:
        return self._call, ()

"""Modules that only remember the settings of a function."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from fusile import Tensor
from fusile.nn._module import Module


class Wrapper(Module):
    """`class A(Wrapper, function=f)` takes the arguments of `f` after the input, as attributes.

    If `f` has a `training` argument, it gets the module's. Each subclass writes out its own
    `__init__`, so that editors can show it.
    """

    _function: ClassVar[Callable[..., Any]]
    _arguments: ClassVar[tuple[str, ...]]
    _settings: ClassVar[inspect.Signature]

    def __init_subclass__(cls, function: Callable[..., Any] | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if function is None:
            return
        arguments = list(inspect.signature(function).parameters.values())[1:]
        settings = [x for x in arguments if x.name != "training" and x.kind != x.KEYWORD_ONLY]
        cls._function = staticmethod(function)
        cls._arguments = tuple(x.name for x in arguments if x.kind != x.KEYWORD_ONLY)
        cls._settings = inspect.Signature(settings)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        bound = self._settings.bind(*args, **kwargs)
        bound.apply_defaults()
        for name, value in bound.arguments.items():
            setattr(self, name, value)

    def forward(self, input: Tensor) -> Any:
        return self._function(input, *[getattr(self, name) for name in self._arguments])

    def extra_repr(self) -> str:
        names = [x for x in self._settings.parameters if x != "inplace" or getattr(self, x)]
        return shown(self, *names)


def shown(module: Module, *names: str) -> str:
    """Attributes as the keyword arguments that `repr` shows."""
    return ", ".join(f"{name}={getattr(module, name)!r}" for name in names)

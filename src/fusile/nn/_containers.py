"""Modules that hold other modules."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self, overload

from fusile._base.errors import error
from fusile._tensor.operands import as_int
from fusile.nn._module import CHILD, Module

__all__ = ["Sequential"]


class Sequential(Module):
    """Applies modules in order. They are numbered from 0, or named by a single dictionary."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        super().__init__()
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self.add_module(name, _checked(module))
        else:
            self.extend(map(_checked, modules))

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input

    def append(self, module: Module) -> Self:
        """Add a module at the end."""
        names = map(str, itertools.count(len(self._registry())))
        self.add_module(next(name for name in names if not hasattr(self, name)), _checked(module))
        return self

    def extend(self, sequential: Iterable[Module]) -> Self:
        """Add several modules at the end."""
        for module in list(sequential):
            self.append(module)
        return self

    def __len__(self) -> int:
        return len(self._own(CHILD))

    def __iter__(self) -> Iterator[Module]:
        return iter([module for _, module in self._own(CHILD)])

    @overload
    def __getitem__(self, index: int) -> Module: ...
    @overload
    def __getitem__(self, index: slice) -> Sequential: ...
    def __getitem__(self, index: int | slice) -> Module:
        if isinstance(index, slice):
            return Sequential(dict(self._own(CHILD)[index]))
        return getattr(self, self._name_at(index))

    def __setitem__(self, index: int, module: Module) -> None:
        self.add_module(self._name_at(index), _checked(module))

    def _name_at(self, index: int) -> str:
        children, index = self._own(CHILD), as_int("Sequential", index, "the index")
        if not -len(children) <= index < len(children):
            message = f"index {index} is out of range for {len(children)} modules"
            raise error(IndexError, "Sequential", message)
        return children[index][0]


def _checked(module: Any) -> Module:
    if not isinstance(module, Module):
        raise error(TypeError, "Sequential", f"expected an nn.Module, got {module!r}")
    return module

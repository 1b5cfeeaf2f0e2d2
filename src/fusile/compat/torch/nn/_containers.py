"""Modules that hold other modules, or parameters."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self

from fusile.compat.torch.nn._module import Module


class _List(Module):
    _table: ClassVar[str] = "_modules"

    def __init__(self, modules: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def append(self, module: Any) -> Self:
        self._register(self._table, str(len(self)), module)
        return self

    def extend(self, modules: Iterable[Any]) -> Self:
        for module in list(modules):
            self.append(module)
        return self

    __iadd__ = extend

    def __len__(self) -> int:
        return len(vars(self)[self._table])

    def __iter__(self) -> Iterator[Any]:
        return iter(vars(self)[self._table].values())

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]

    def __setitem__(self, index: int, module: Any) -> None:
        self._register(self._table, list(vars(self)[self._table])[index], module)


class ModuleList(_List):
    """A list whose modules are members."""


class ParameterList(_List):
    """A list whose parameters are members."""

    _table = "_parameters"

    def __init__(self, parameters: Iterable[Any] | None = None) -> None:
        super().__init__(parameters)


class Sequential(_List):
    """Applies modules in order. They are numbered from 0, or named by a single dictionary."""

    def __init__(self, *modules: Any) -> None:
        Module.__init__(self)
        is_named = len(modules) == 1 and isinstance(modules[0], Mapping)
        for name, module in modules[0].items() if is_named else enumerate(modules):
            self.add_module(str(name), module)

    def forward(self, input: Any) -> Any:
        for module in self._modules.values():
            input = module(input)
        return input


class Container(Module):
    """The earliest programs pass their layers to it by name."""

    def __init__(self, **modules: Module) -> None:
        super().__init__()
        for name, module in modules.items():
            self.add_module(name, module)

"""Modules that hold other modules, or parameters."""

from __future__ import annotations

import itertools
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Generic, Self, TypeVar, overload

from fusile import Tensor
from fusile._base.errors import error
from fusile._tensor.operands import as_int
from fusile.nn._module import CHILD, PARAMETER, Module
from fusile.nn._parameter import Parameter

Item = TypeVar("Item")


class _Container(Module):
    """Its items are its members with one role."""

    _role = CHILD

    def _names(self) -> list[str]:
        return [name for name, role in self._registry().items() if role == self._role]

    def _checked(self, item: Any) -> Any:
        if self._role == PARAMETER and isinstance(item, Tensor):
            return item if isinstance(item, Parameter) else Parameter(item)
        if item is None or (self._role == CHILD and isinstance(item, Module)):
            return item
        wanted = "an nn.Module" if self._role == CHILD else "a tensor"
        raise error(TypeError, type(self).__name__, f"expected {wanted}, got {item!r}")

    def _put(self, name: str, item: Any) -> None:
        self._add(type(self).__name__, name, self._checked(item), object, (self._role,))

    def __len__(self) -> int:
        return len(self._names())

    def extra_repr(self) -> str:
        parameters = self._own(PARAMETER) if self._role == PARAMETER else []
        return "\n".join(f"({name}): {x.dtype}{list(x.shape)}" for name, x in parameters)


class _List(_Container, Generic[Item]):
    def append(self, item: Item, /) -> Self:
        """Add an item at the end."""
        return self.extend([item])

    def extend(self, items: Iterable[Item], /) -> Self:
        """Add several items at the end."""
        if not isinstance(items, Iterable):
            raise error(TypeError, type(self).__name__, f"expected a sequence, got {items!r}")
        names = map(str, itertools.count(len(self)))
        for item in [self._checked(item) for item in items]:
            self._put(next(name for name in names if not hasattr(self, name)), item)
        return self

    def insert(self, index: int, item: Item, /) -> Self:
        """Add an item before `index`, and number all the items again."""
        items = list(self)
        items.insert(as_int(type(self).__name__, index, "the index"), self._checked(item))
        return self._renumbered(items)

    def pop(self, key: int | slice = -1) -> Any:
        """Remove an item or a slice, and give it."""
        found = self[key]
        del self[key]
        return found

    def __iter__(self) -> Iterator[Item]:
        return iter([getattr(self, name) for name in self._names()])

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._like({name: getattr(self, name) for name in self._names()[index]})
        return getattr(self, self._name_at(index))

    def __setitem__(self, index: int, item: Item) -> None:
        self._put(self._name_at(index), item)

    def __delitem__(self, index: int | slice) -> None:
        gone = self._names()[index] if isinstance(index, slice) else [self._name_at(index)]
        self._renumbered([getattr(self, name) for name in self._names() if name not in gone])

    def __add__(self, other: Iterable[Item]) -> Self:
        return self._like({}).extend(self).extend(other)

    def __iadd__(self, other: Iterable[Item]) -> Self:
        return self.extend(other)

    def _like(self, items: dict[str, Item]) -> Any:
        """A new container. A subclass may need other arguments, so this is not its class."""
        return (ModuleList if self._role == CHILD else ParameterList)(items.values())  # type: ignore[arg-type]

    def _renumbered(self, items: list[Item]) -> Self:
        for name in self._names():
            delattr(self, name)
        return self.extend(items)

    def _name_at(self, index: int) -> str:
        op, names = type(self).__name__, self._names()
        index = as_int(op, index, "the index")
        if not -len(names) <= index < len(names):
            message = f"index {index} is out of range for {len(names)} {self._role}s"
            raise error(IndexError, op, message)
        return names[index]


class _Dictionary(_Container, Generic[Item]):
    def update(self, items: Mapping[str, Item] | Iterable[tuple[str, Item]] | Self, /) -> None:
        """Add or replace items, from a dictionary or from pairs."""
        pairs = items.items() if isinstance(items, Mapping | _Dictionary) else items
        try:
            given = dict(pairs)
        except (TypeError, ValueError):
            message = f"expected a dictionary or (name, item) pairs, got {items!r}"
            raise error(TypeError, type(self).__name__, message) from None
        for name, item in [(name, self._checked(item)) for name, item in given.items()]:
            self._put(name, item)

    def pop(self, key: str) -> Item:
        """Remove an item, and give it."""
        found = self[key]
        del self[key]
        return found

    def clear(self) -> None:
        """Remove all the items."""
        for name in self._names():
            delattr(self, name)

    def keys(self) -> KeysView[str]:
        """The names."""
        return self._as_dict().keys()

    def values(self) -> ValuesView[Item]:
        """The items, without their names."""
        return self._as_dict().values()

    def items(self) -> ItemsView[str, Item]:
        """Each name with its item."""
        return self._as_dict().items()

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __contains__(self, key: str) -> bool:
        return self._registry().get(key) == self._role

    def __getitem__(self, key: str) -> Item:
        return getattr(self, self._known(key))

    def __setitem__(self, key: str, item: Item) -> None:
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        delattr(self, self._known(key))

    def _as_dict(self) -> dict[str, Item]:
        return {name: getattr(self, name) for name in self._names()}

    def _known(self, key: str) -> str:
        if key not in self:
            raise error(KeyError, type(self).__name__, f"{key!r} is not among {self._names()}")
        return key


class Sequential(_List[Module]):
    """Applies modules in order. They are numbered from 0, or named by a single dictionary."""

    def __init__(self, *modules: Any) -> None:
        super().__init__()
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self._put(name, module)
        else:
            self.extend(modules)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input

    def __mul__(self, count: int) -> Sequential:
        return Sequential(*list(self) * count)

    __rmul__ = __mul__

    def _like(self, items: dict[str, Module]) -> Sequential:
        return Sequential(items)


class ModuleList(_List[Module]):
    """A list whose modules are members."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)


class ParameterList(_List[Tensor]):
    """A list whose parameters are members. Any other tensor is copied into a parameter."""

    _role = PARAMETER

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)


class ModuleDict(_Dictionary[Module]):
    """A dictionary whose modules are members."""

    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        self.update(() if modules is None else modules)


class ParameterDict(_Dictionary[Tensor]):
    """A dictionary whose parameters are members. Any other tensor is copied into a parameter."""

    _role = PARAMETER

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self.update(() if parameters is None else parameters)

    def get(self, key: str, default: Any = None) -> Any:
        """The parameter, or `default` if there is none."""
        return self._as_dict().get(key, default)

    def setdefault(self, key: str, default: Any = None) -> Tensor:
        """The parameter, which is first set to `default` if there is none."""
        if key not in self:
            self[key] = default
        return self[key]

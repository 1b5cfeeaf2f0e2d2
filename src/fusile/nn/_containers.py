"""Modules that hold other modules, or parameters."""

from __future__ import annotations

import itertools
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Generic, Self, TypeVar, overload

from fusile import Tensor
from fusile._base.errors import error
from fusile._base.hosts import refuse_hosts
from fusile._tensor.operands import as_int
from fusile.nn._module import CHILD, PARAMETER, Module
from fusile.nn._parameter import Parameter

Item = TypeVar("Item")


class _Container(Module):
    """Its items are its members with one role."""

    _item_role = CHILD

    def _item_names(self) -> list[str]:
        return [name for name, role in self._checked_roles().items() if role == self._item_role]

    def _checked_item(self, item: Any) -> Any:
        if self._item_role == PARAMETER and isinstance(item, Tensor):
            return item if isinstance(item, Parameter) else Parameter(item)
        if item is None or (self._item_role == CHILD and isinstance(item, Module)):
            return item
        refuse_hosts(type(self).__name__, item)
        wanted = "an nn.Module" if self._item_role == CHILD else "a tensor"
        raise error(TypeError, type(self).__name__, f"expected {wanted}, got {item!r}")

    def _put_item(self, name: str, item: Any) -> None:
        item = self._checked_item(item)
        self._add_member(type(self).__name__, name, item, object, (self._item_role,))

    def __len__(self) -> int:
        return len(self._item_names())

    def extra_repr(self) -> str:
        parameters = self._own_members(PARAMETER) if self._item_role == PARAMETER else []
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
        for item in [self._checked_item(item) for item in items]:
            self._put_item(next(name for name in names if not hasattr(self, name)), item)
        return self

    def insert(self, index: int, item: Item, /) -> Self:
        """Add an item before `index`, and number all the items again."""
        items = list(self)
        items.insert(as_int(type(self).__name__, index, "the index"), self._checked_item(item))
        return self._number_anew(items)

    def pop(self, key: int | slice = -1) -> Any:
        """Remove an item or a slice, and give it."""
        found = self[key]
        del self[key]
        return found

    def __iter__(self) -> Iterator[Item]:
        return iter([getattr(self, name) for name in self._item_names()])

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            names = self._item_names()[index]
            return self._new_container({name: getattr(self, name) for name in names})
        return getattr(self, self._name_at(index))

    def __setitem__(self, index: int, item: Item) -> None:
        self._put_item(self._name_at(index), item)

    def __delitem__(self, index: int | slice) -> None:
        gone = self._item_names()[index] if isinstance(index, slice) else [self._name_at(index)]
        self._number_anew([getattr(self, name) for name in self._item_names() if name not in gone])

    def __add__(self, other: Iterable[Item]) -> Self:
        return self._new_container({}).extend(self).extend(other)

    def __iadd__(self, other: Iterable[Item]) -> Self:
        return self.extend(other)

    def _new_container(self, items: dict[str, Item]) -> Any:
        """A new container. A subclass may need other arguments, so this is not its class."""
        kind: Any = ModuleList if self._item_role == CHILD else ParameterList
        return kind(items.values())

    def _number_anew(self, items: list[Item]) -> Self:
        for name in self._item_names():
            delattr(self, name)
        return self.extend(items)

    def _name_at(self, index: int) -> str:
        op, names = type(self).__name__, self._item_names()
        index = as_int(op, index, "the index")
        if not -len(names) <= index < len(names):
            message = f"index {index} is out of range for {len(names)} {self._item_role}s"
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
        for name, item in [(name, self._checked_item(item)) for name, item in given.items()]:
            self._put_item(name, item)

    def pop(self, key: str) -> Item:
        """Remove an item, and give it."""
        found = self[key]
        del self[key]
        return found

    def clear(self) -> None:
        """Remove all the items."""
        for name in self._item_names():
            delattr(self, name)

    def keys(self) -> KeysView[str]:
        """The names."""
        return self._member_table(self._item_role).keys()

    def values(self) -> ValuesView[Item]:
        """The items, without their names."""
        return self._member_table(self._item_role).values()

    def items(self) -> ItemsView[str, Item]:
        """Each name with its item."""
        return self._member_table(self._item_role).items()

    def __iter__(self) -> Iterator[str]:
        return iter(self._item_names())

    def __contains__(self, key: str) -> bool:
        return self._checked_roles().get(key) == self._item_role

    def __getitem__(self, key: str) -> Item:
        return getattr(self, self._known_key(key))

    def __setitem__(self, key: str, item: Item) -> None:
        self._put_item(key, item)

    def __delitem__(self, key: str) -> None:
        delattr(self, self._known_key(key))

    def _known_key(self, key: str) -> str:
        if key not in self:
            raise error(KeyError, type(self).__name__, f"{key!r} is not among {self._item_names()}")
        return key


class Sequential(_List[Module]):
    """Applies modules in order. They are numbered from 0, or named by a single dictionary."""

    def __init__(self, *modules: Any) -> None:
        super().__init__()
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self._put_item(name, module)
        else:
            self.extend(modules)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input

    def __mul__(self, count: int) -> Sequential:
        return Sequential(*list(self) * count)

    __rmul__ = __mul__

    def _new_container(self, items: dict[str, Module]) -> Sequential:
        return Sequential(items)


class ModuleList(_List[Module]):
    """A list whose modules are members."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)


class ParameterList(_List[Tensor]):
    """A list whose parameters are members. Any other tensor is copied into a parameter."""

    _item_role = PARAMETER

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

    _item_role = PARAMETER

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self.update(() if parameters is None else parameters)

    def get(self, key: str, default: Any = None) -> Any:
        """The parameter, or `default` if there is none."""
        return self._parameters.get(key, default)

    def setdefault(self, key: str, default: Any = None) -> Tensor:
        """The parameter, which is first set to `default` if there is none."""
        if key not in self:
            self[key] = default
        return self[key]

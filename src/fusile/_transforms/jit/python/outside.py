"""What a traced call has read from and written to one object that existed before it."""

from __future__ import annotations

import operator
import types
from collections import defaultdict, deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fusile._transforms.jit.python.kinds import (
    container_type,
)
from fusile._transforms.jit.script import MISSING

if TYPE_CHECKING:
    from fusile._transforms.jit.python.state import State


class Outside:
    """An object that existed before the call."""

    def __init__(self, state: State, name: str, label: str, seen: Any) -> None:
        self.state, self.real, self.seen = state, state.script.values[name], seen
        self.name, self.label = name, label  # in the script, and in messages
        self.attributes: dict[str, Any] = {}  # those written that no dictionary holds

    def fill(self) -> None:
        """Give a container's proxy all its contents. From then on it is used as any other is."""

    def redo(self, name_of: Callable[[Any], str]) -> None:
        """Add what the call wrote to the script's effects."""
        for key, value in self.attributes.items():
            self.state.script.redo(object.__setattr__, self.name, name_of(key), name_of(value))


class Entries(Outside):
    """A dictionary. Until it is filled, only the keys that the call asks for are guarded."""

    def __init__(self, state: State, name: str, label: str, seen: Any) -> None:
        super().__init__(state, name, label, seen)
        self.base = container_type(type(self.real)) or type(self.real)
        self.owner: type | None = None  # the class, if these are a class's attributes
        self.read: dict[Any, Any] = {}
        self.written: dict[Any, Any] = {}
        self.is_filled = False

    def get(self, key: Any, default: Any = MISSING) -> Any:
        """The value, or `default`, which is either `MISSING` or None."""
        if self.is_filled:
            return dict.get(self.seen, key, MISSING)
        if key not in self.written and key not in self.read:
            self.read[key] = self.state.load(self.find(key, default), self._label_of(key))
        return self.written[key] if key in self.written else self.read[key]

    def has(self, key: Any) -> bool:
        if key in self.written or key in self.read:
            return self.get(key) is not MISSING
        name = self.find(key)
        is_there = self.state.script.values[name] is not MISSING
        condition = f"{name} {'is not' if is_there else 'is'} MISSING"
        self.state.script.require(condition, f"{self._label_of(key)} came or went")
        return is_there

    def find(self, key: Any, default: Any = MISSING) -> str:
        """The script's name for the value that the key had before the call."""
        script, key = self.state.script, self.state.name_of(key)
        if type(self.real) is not self.base:
            return script.call(dict.get, self.name, key, script.constant(MISSING))
        value = self.real.get(script.values[key], default)
        if value is not default and self.base is not defaultdict:  # a `KeyError` is a failed guard
            return script.let(f"{self.name}[{key}]", value)
        return script.let(f"{self.name}.get({key}{', MISSING' * (default is MISSING)})", value)

    def _keys(self) -> Any:
        return (container_type(self.base) or dict).keys(self.seen)

    def _label_of(self, key: Any) -> str:
        if self.label.endswith(".") or not self.label:
            return f"{self.label}{key}"
        return f"{self.label}[{key!r}]" if type(key) in (str, int) else f"{self.label}[...]"

    def set(self, key: Any, value: Any) -> None:
        if self.is_filled:
            (container_type(self.base) or dict).__setitem__(self.seen, key, value)
        else:
            self.written[key] = value

    def fill(self) -> None:
        if self.is_filled:
            return
        state, script = self.state, self.state.script
        keys = state.items(script.call(self.base.keys, self.name), self.label, are_keys=True)
        self.read = {key: MISSING if key in self.written else self.get(key) for key in keys}
        self.is_filled = True
        for key, value in (self.read | self.written).items():
            self.set(key, value)
        if self.base is defaultdict:
            factory = script.attribute(self.name, "default_factory")
            self.seen.default_factory = state.load(factory, self.label)

    def redo(self, name_of: Callable[[Any], str]) -> None:
        super().redo(name_of)
        script = self.state.script
        changes = {k: x for k, x in self.written.items() if x is not self.read.get(k, MISSING)}
        if self.is_filled:
            changes = {key: dict.get(self.seen, key) for key in self._keys()}
            if _begins_with(list(changes), list(self.read)):
                changes = {k: x for k, x in changes.items() if x is not self.read.get(k, MISSING)}
            else:
                script.redo(self.base.clear, self.name)
        if changes and self.owner is None and self.base is types.MappingProxyType:
            self.state.trace.refuse(f"it writes to {self.label}, which is read-only")
        for key, value in changes.items():
            if type(self.real) is dict:
                script.assign(self.name, name_of(key), name_of(value))
            elif self.owner is None:
                script.redo(self.base.__setitem__, self.name, name_of(key), name_of(value))
            else:
                script.redo(type.__setattr__, name_of(self.owner), name_of(key), name_of(value))


class Items(Outside):
    """A list, a deque or a set. Until it is filled, appending to it needs no guard."""

    def __init__(self, state: State, name: str, label: str, seen: Any) -> None:
        super().__init__(state, name, label, seen)
        self.base = container_type(type(self.real))
        self.read: list[Any] | None = None
        self.appended: list[Any] = []

    def fill(self) -> None:
        if self.read is None:
            state, script = self.state, self.state.script
            iterator = script.call(self.base.__iter__, self.name)
            self.read = state.items(iterator, self.label, are_keys=self.base is set)
            bound = (
                [state.exactly(script.attribute(self.name, "maxlen"), self.label)]
                if self.base is deque
                else []
            )
            self.base.__init__(self.seen, self.read + self.appended, *bound)

    def redo(self, name_of: Callable[[Any], str]) -> None:
        super().redo(name_of)
        script, new = self.state.script, self.appended
        if self.read is not None:
            new = list(self.base.__iter__(self.seen))
            if self.base is set and set(map(id, self.read)) <= set(map(id, new)):
                old = set(map(id, self.read))
                new = [x for x in new if id(x) not in old]
            elif _begins_with(new, self.read):
                del new[: len(self.read)]
            else:
                script.redo(self.base.clear, self.name)
        for item in new:
            script.redo(set.add if self.base is set else self.base.append, self.name, name_of(item))


def _begins_with(items: list[Any], start: list[Any]) -> bool:
    return len(items) >= len(start) and all(map(operator.is_, items, start))

"""Objects that are the current one of their kind inside a `with` block."""

import threading
from typing import Any


class _Stack(threading.local):
    def __init__(self) -> None:
        self.entered: list[Any] = []


class Current:
    """A class attribute that is this thread's innermost instance, or else a default one."""

    def __init__(self, *default: Any) -> None:
        self._default, self._stack = default, _Stack()

    def __set_name__(self, owner: Any, name: str) -> None:
        self._owner, owner._scopes = owner, self._stack

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if not (entered := self._stack.entered):
            entered.append(self._owner(*self._default))
        return entered[-1]


class Scope:
    """A subclass has an attribute `current`."""

    _scopes: _Stack
    current: Any

    def __enter__(self) -> Any:
        self._scopes.entered.append(self)
        return self

    def __exit__(self, *failure: object) -> None:
        self._scopes.entered.pop()

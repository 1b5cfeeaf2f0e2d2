"""Attributes for all the symbols that are made inside a block."""

from typing import Any

from fusile.compat.mxnet._scopes import Current, Scope

__all__ = ["AttrScope"]


class AttrScope(Scope):
    current = Current()

    def __init__(self, **kwargs: str) -> None:
        if not all(isinstance(value, str) for value in kwargs.values()):
            raise ValueError(f"attributes must be strings, got {kwargs}")
        self._attr = kwargs

    def get(self, attr: dict[str, str] | None) -> dict[str, str]:
        return {**self._attr, **(attr or {})}

    def __enter__(self) -> Any:
        self._attr = AttrScope.current.get(self._attr)
        return super().__enter__()

"""Keyword options, as functions that take `**kwargs` parse them."""

from typing import Any


def check_unexpected_kwargs(kwargs: dict[str, Any], **unexpected: str) -> None:
    for name in unexpected.keys() & kwargs.keys():
        raise ValueError(unexpected[name])


def assert_kwargs_empty(kwargs: dict[str, Any]) -> None:
    if kwargs:
        raise TypeError(f"got unexpected keyword argument(s) {', '.join(map(repr, kwargs))}")


def parse_kwargs(kwargs: dict[str, Any], *defaults: tuple[str, Any], **unexpected: str) -> Any:
    values = tuple(kwargs.pop(name, default) for name, default in defaults)
    check_unexpected_kwargs(kwargs, **unexpected)
    assert_kwargs_empty(kwargs)
    return values

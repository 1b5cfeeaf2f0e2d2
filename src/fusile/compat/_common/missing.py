"""Errors for what a dialect does not provide. An option that changes results is never ignored."""

import importlib
from collections.abc import Callable
from typing import Any, NoReturn


class NotProvided(AttributeError, NotImplementedError):
    """A name of the original's that its dialect lacks."""


def message(what: str) -> str:
    """`what` starts with the original's module, as in "mxnet.nd.sparse"."""
    return f"{what} is not provided by fusile's {what.partition('.')[0]} dialect"


def names_of(module: str) -> Callable[[str], NoReturn]:
    """A `__getattr__` for a module that lacks the name."""

    def fail(name: str) -> NoReturn:
        raise NotProvided(message(f"{module.removeprefix('fusile.compat.')}.{name}"))

    return fail


def feature(what: str) -> NoReturn:
    raise NotImplementedError(message(what))


def options(function: str, **given: tuple[Any, Any]) -> None:
    """Each keyword is (its value, the only value that is provided)."""
    for name, (value, provided) in given.items():
        if value is not provided and (provided is None or value != provided):
            feature(f"{function} with {name}={value!r}")


def extra(module: str, name: str) -> Any:
    """Import a module that comes with the extra of this name."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as failure:
        text = f"this needs the {name} extra ({failure}): pip install 'fusile[{name}]'"
        raise ModuleNotFoundError(text, name=module) from None

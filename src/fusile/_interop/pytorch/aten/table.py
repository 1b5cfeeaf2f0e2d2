"""The table from ATen's ops to functions of fusile tensors.

A row's function takes all of the op's arguments in the schema's order, with fusile's tensors and
dtypes. Sizes may be symbolic. If it has a parameter `like`, that is the type of its first result.
Results are cast to the dtypes that PyTorch gives. A function that raises, as with `Unsupported`,
leaves that call to a decomposition or to PyTorch. A view may be given as a copy, and then a write
through it makes PyTorch run the segment.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from fusile._interop.pytorch.steps import Value, mapped
from fusile._interop.pytorch.tensors import DTYPES
from fusile._tensor.tracing import call_formula

_F = TypeVar("_F", bound=Callable[..., Any])

TABLE: dict[str, Callable[..., Any]] = {}  # by "name.overload", or by the name for any overload


class Unsupported(Exception):
    """fusile does not run this call, for the reason given."""


class Like:
    """The type of a result."""

    def __init__(self, value: Value, number: Callable[[Any], Any]) -> None:
        self._value, self._number = value, number
        self.dtype = DTYPES[value.dtype]
        self.device = None if value.device.type == "cpu" else str(value.device)

    @property
    def shape(self) -> tuple[Any, ...]:
        return mapped(self._number, self._value.shape)


def row(names: str) -> Callable[[_F], _F]:
    """Enter a function for these ops. Those that are not ATen's have their namespace and `::`."""

    def enter(function: _F) -> _F:
        wants_like = "like" in inspect.signature(function, follow_wrapped=False).parameters

        def translated(likes: list[Like], *args: Any) -> Any:
            return call_formula(function, *args, **({"like": likes[0]} if wants_like else {}))

        TABLE.update(dict.fromkeys(names.split(), translated))
        return function

    return enter


def rows(table: dict[str, Callable[..., Any]]) -> None:
    for names, function in table.items():
        row(names)(function)


def translation(op: Any) -> Callable[..., Any] | None:
    name = op._schema.name.removeprefix("aten::")
    if any(x.is_out for x in op._schema.arguments):
        return None
    return TABLE.get(f"{name}.{op._overloadname}") or TABLE.get(name)


# A schema gives these defaults as numbers.
_ENUMS = {"ScalarType": {4: torch.int64}, "MemoryFormat": {0: torch.contiguous_format}}


def default_of(argument: Any) -> Any:
    kind = str(argument.real_type).removeprefix("Optional[").removesuffix("]")
    value = argument.default_value
    return _ENUMS[kind][value] if kind in _ENUMS and value is not None else value

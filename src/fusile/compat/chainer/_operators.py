"""Gives `Variable` its arithmetic, indexing and shape methods."""

import functools
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

import fusile as fs
from fusile import Tensor
from fusile.compat.chainer import functions
from fusile.compat.chainer._builtin import Function, builtin
from fusile.compat.chainer.variable import Variable

_BINARY: dict[str, tuple[str, Callable[..., Tensor]]] = {
    "add": ("+", fs.add),
    "sub": ("-", fs.subtract),
    "mul": ("*", fs.multiply),
    "truediv": ("/", fs.divide),
    "floordiv": ("//", fs.floor_divide),
    "pow": ("**", fs.pow),
    "matmul": ("@", fs.matmul),
}


def _operator(symbol: str, formula: Callable[..., Tensor], is_reflected: bool) -> Function:
    """A number or an array takes the dtype of the variable that it meets."""

    def ordered(x: Tensor, other: Any) -> Tensor:
        return formula(other, x) if is_reflected else formula(x, other)

    decorator = functools.partial(builtin, promotes=symbol == "@", label=f"_ {symbol} _")
    of_two, of_one = decorator(2)(ordered), decorator(1)(ordered)

    def method(self: Variable, other: Any) -> Any:
        if isinstance(other, Variable):
            return of_two(self, other)
        if isinstance(other, np.ndarray | Tensor):
            return of_two(self, other if other.dtype == self.dtype else other.astype(self.dtype))
        if isinstance(other, numbers.Real | np.bool_) or hasattr(other, "__float__"):
            return of_one(self, other if self.dtype.kind == "f" else int(other))
        return NotImplemented

    return method


def _iterate(x: Variable) -> Any:
    return iter(functions.separate(x))


def _reshape(x: Variable, *shape: Any) -> Any:
    return functions.reshape(x, _sizes(shape) or ())


def _transpose(x: Variable, *axes: Any) -> Any:
    return functions.transpose(x, _sizes(axes))


def _sizes(given: tuple[Any, ...]) -> Any:
    return given[0] if len(given) == 1 and not np.isscalar(given[0]) else given or None


_METHODS: dict[str, Any] = {
    **{f"__{name}__": _operator(*row, False) for name, row in _BINARY.items()},
    **{f"__r{name}__": _operator(*row, True) for name, row in _BINARY.items()},
    "__neg__": builtin(label="__neg__")(lambda x: -x),
    "__abs__": functions.absolute,
    "__getitem__": functions.get_item,
    "__iter__": _iterate,
    "T": property(functions.transpose),
    "mean": functions.mean,
    "reshape": _reshape,
    "transpose": _transpose,
}


def install() -> None:
    for name, method in _METHODS.items():
        setattr(Variable, name, method)

"""Python's operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from fusile._base.dtypes import INTEGERS, float32, float64
from fusile._base.hosts import mixing_error, refuse_hosts
from fusile._graph.elementwise import MULTIPLY, Map, broadcast_shapes
from fusile._graph.node import Node
from fusile._graph.sources import SCALAR
from fusile._tensor.functions import elementwise, statistics
from fusile._tensor.functions.arguments import Function
from fusile._tensor.operands import FLOAT32_MAX
from fusile._tensor.storage import TensorBase, read, wrap

if TYPE_CHECKING:
    from fusile._tensor.tensor import Tensor

Operator: TypeAlias = Callable[[Any, Any], "Tensor"]

# Anything else gets its own turn at the operator, and `tensor == None` is False.
_OPERANDS = (TensorBase, float, int, complex, np.ndarray, np.generic, list, tuple, range)
_EXACT = 2**53  # up to here, every int is a float


def _decline(function: Function, x: Any) -> Any:
    refuse_hosts(function.__name__, x)
    return NotImplemented


def refuse_pytorch(
    cls: type, function: Any, types: Any, args: Any = (), kwargs: Any = None
) -> NoReturn:
    """PyTorch calls it when one of its functions is given a fusile tensor."""
    op = getattr(function, "__name__", "torch")
    raise mixing_error(op, "a function of PyTorch got a fusile tensor", "torch")


def forward(function: Function) -> Operator:
    return lambda self, x: function(self, x) if isinstance(x, _OPERANDS) else _decline(function, x)


def reflected(function: Function) -> Operator:
    return lambda self, x: function(x, self) if isinstance(x, _OPERANDS) else _decline(function, x)


def in_place(function: Function) -> Operator:
    return lambda self, x: (
        function(self, x, out=self) if isinstance(x, _OPERANDS) else _decline(function, x)
    )


def all_forms(function: Function) -> tuple[Operator, Operator, Operator]:
    return forward(function), reflected(function), in_place(function)


def arithmetic(function: Function, op: Map) -> tuple[Operator, Operator, Operator]:
    """`all_forms`, with a shorter way for floats of one dtype. Most of a program's ops take it."""

    def form(general: Operator, swapped: bool) -> Operator:
        def method(self: Tensor, other: Any) -> Tensor:
            a = read(self)
            dtype = a.dtype
            if dtype is not float32 and dtype is not float64:
                return general(self, other)
            if type(other) is float and -FLOAT32_MAX < other < FLOAT32_MAX:
                b, shape = Node(SCALAR, (), (), dtype, other), a.shape
            elif type(other) is int and -_EXACT < other < _EXACT:
                b, shape = Node(SCALAR, (), (), dtype, float(other)), a.shape
            elif isinstance(other, TensorBase) and (b := read(other)).dtype is dtype:
                shape = a.shape
                if shape != b.shape:
                    shape = broadcast_shapes(op.name, *(b.shape, shape)[:: 1 if swapped else -1])
            else:
                return general(self, other)
            return wrap(Node(op, (b, a) if swapped else (a, b), shape, dtype))

        return method

    left, right = forward(function), reflected(function)
    if op is MULTIPLY:
        left, right = _or_repetition(left), _or_repetition(right)
    return form(left, False), form(right, True), in_place(function)


def _or_repetition(multiply: Operator) -> Operator:
    """`[pad] * count` repeats the list, as it does for NumPy's and PyTorch's integers."""

    def method(self: Tensor, other: Any) -> Any:
        if isinstance(other, list | tuple) and not self.shape and self.dtype in INTEGERS:
            return NotImplemented
        return multiply(self, other)

    return method


def divide_with_remainder(a: Any, b: Any) -> tuple[Tensor, Tensor]:
    return elementwise.floor_divide(a, b), elementwise.remainder(a, b)


def contains(self: Tensor, value: Any) -> bool:
    refuse_hosts("in", value)
    return isinstance(value, _OPERANDS) and bool(statistics.any(elementwise.equal(self, value)))

"""Python's operators, and what NumPy does when it meets a tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from fusile._base.dtypes import float32, float64
from fusile._base.errors import error
from fusile._graph.elementwise import Map, broadcast_shapes
from fusile._graph.node import Node
from fusile._graph.sources import SCALAR
from fusile._tensor.functions import elementwise, statistics
from fusile._tensor.functions.arguments import Function
from fusile._tensor.functions.matrices import matmul
from fusile._tensor.operands import FLOAT32_MAX
from fusile._tensor.storage import TensorBase, read, wrap

if TYPE_CHECKING:
    from fusile._tensor.tensor import Tensor

Operator: TypeAlias = Callable[[Any, Any], "Tensor"]

# Anything else gets its own turn at the operator, and `tensor == None` is False.
_OPERANDS = (TensorBase, float, int, complex, np.ndarray, np.generic, list, tuple, range)

# The ufuncs behind NumPy's own operators. `array * tensor` arrives as one of these.
_OPERATOR_UFUNCS: dict[np.ufunc, Function] = {
    np.add: elementwise.add,
    np.subtract: elementwise.subtract,
    np.multiply: elementwise.multiply,
    np.divide: elementwise.divide,
    np.floor_divide: elementwise.floor_divide,
    np.remainder: elementwise.remainder,
    np.power: elementwise.pow,
    np.matmul: matmul,
    np.bitwise_and: elementwise.bitwise_and,
    np.bitwise_or: elementwise.bitwise_or,
    np.bitwise_xor: elementwise.bitwise_xor,
    np.left_shift: elementwise.bitwise_left_shift,
    np.right_shift: elementwise.bitwise_right_shift,
    np.equal: elementwise.equal,
    np.not_equal: elementwise.not_equal,
    np.less: elementwise.less,
    np.less_equal: elementwise.less_equal,
    np.greater: elementwise.greater,
    np.greater_equal: elementwise.greater_equal,
}


def forward(function: Function) -> Operator:
    return lambda self, x: function(self, x) if isinstance(x, _OPERANDS) else NotImplemented


def reflected(function: Function) -> Operator:
    return lambda self, x: function(x, self) if isinstance(x, _OPERANDS) else NotImplemented


def in_place(function: Function) -> Operator:
    return lambda self, x: (
        function(self, x, out=self) if isinstance(x, _OPERANDS) else NotImplemented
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
            elif isinstance(other, TensorBase) and (b := read(other)).dtype is dtype:
                shape = a.shape
                if shape != b.shape:
                    shape = broadcast_shapes(op.name, *(b.shape, shape)[:: 1 if swapped else -1])
            else:
                return general(self, other)
            return wrap(Node(op, (b, a) if swapped else (a, b), shape, dtype))

        return method

    return form(forward(function), False), form(reflected(function), True), in_place(function)


def divide_with_remainder(a: Any, b: Any) -> tuple[Tensor, Tensor]:
    return elementwise.floor_divide(a, b), elementwise.remainder(a, b)


def contains(self: Tensor, value: Any) -> bool:
    return isinstance(value, _OPERANDS) and bool(statistics.any(elementwise.equal(self, value)))


def _as_arrays(values: Any) -> list[Any]:
    return [np.asarray(x) if isinstance(x, TensorBase) else x for x in values]


def apply_ufunc(self: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    """Operators give tensors. Any other ufunc reads the values and gives a NumPy array."""
    if method == "__call__" and not options and ufunc in _OPERATOR_UFUNCS:
        return _OPERATOR_UFUNCS[ufunc](*inputs)
    written = inputs[:1] if method == "at" else options.get("out", ())
    if any(isinstance(x, TensorBase) for x in written):
        message = "NumPy cannot write into a tensor; use fusile's function, or assign the result"
        raise error(TypeError, ufunc.__name__, message)
    options = dict(zip(options, _as_arrays(options.values())))
    return getattr(ufunc, method)(*_as_arrays(inputs), **options)

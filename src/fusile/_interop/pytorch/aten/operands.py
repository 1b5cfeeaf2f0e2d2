"""What rows share: PyTorch's casts and promotion, its 0-d tensors, and its refusals."""

from collections.abc import Callable
from typing import Any

import torch

import fusile as fs
from fusile._base.dtypes import COMPLEXES, FLOATS, INTEGERS, computed_in
from fusile._graph.node import HISTORY
from fusile._interop.pytorch.aten.table import Like
from fusile._interop.pytorch.steps import mapped
from fusile._interop.pytorch.tensors import DTYPES
from fusile._tensor.functions.picking import as_positions
from fusile._tensor.operands import as_node, number_kind
from fusile._tensor.storage import read, wrap

Function = Callable[..., Any]


def as_type(x: Any, dtype: Any) -> Any:
    """A tensor in this dtype. Anything else is left as it is."""
    if not isinstance(x, fs.Tensor) or x.dtype is dtype:
        return x
    if x.dtype in FLOATS and dtype in INTEGERS and dtype.itemsize < 4:
        x = x.astype(fs.int64)  # PyTorch wraps round, where fusile would saturate
    return x.astype(dtype)


def as_tensor(x: Any, dtype: Any) -> fs.Tensor:
    """A tensor or a number, as a tensor of this dtype."""
    return as_type(x, dtype) if isinstance(x, fs.Tensor) else wrap(as_node("a number", x, dtype))


def promoting(function: Function) -> Function:
    """PyTorch works in the result's dtype, or in float32 if that is a half."""
    return lambda *args, like: function(*[as_type(x, computed_in(like.dtype)) for x in args])


def _category(dtype: Any) -> int:
    return 3 if dtype in COMPLEXES else 2 if dtype in FLOATS else int(dtype in INTEGERS)


def _priority(x: Any) -> tuple[int, int, Any]:
    if isinstance(x, fs.Tensor):
        return _category(x.dtype), 2 if x.ndim else 1, x.dtype
    of_numbers = {bool: fs.bool, int: fs.int64, float: DTYPES[torch.get_default_dtype()]}
    dtype = of_numbers.get(number_kind(x) or complex, fs.complex64)
    return _category(dtype), 0, dtype


def alike(a: Any, b: Any) -> tuple[fs.Tensor, fs.Tensor]:
    """Two operands in their common dtype.

    Within a category, such as floats, a number yields to a 0-d tensor, and that to any other.
    """
    low, high = sorted(map(_priority, (a, b)), key=lambda x: x[:2])
    is_mixed = low[:2] == high[:2] or ((low[0], high[0]) == (2, 3) and low[1] >= high[1])
    dtype = fs.result_type(low[2], high[2]) if is_mixed else high[2]
    return as_tensor(a, dtype), as_tensor(b, dtype)


def with_an_axis(function: Function) -> Function:
    """PyTorch lets an op run along an axis of a 0-d tensor, as if it had one of length 1."""

    def lifted(x: fs.Tensor, *args: Any) -> Any:
        if x.ndim:
            return function(x, *args)
        return mapped(lambda y: y.reshape(()), function(x.reshape(1), *args))

    return lifted


def positions(index: fs.Tensor, length: Any, wraps: bool = False) -> fs.Tensor:
    """Indices that are in range, or else the run fails. Only if it `wraps` may they be negative."""
    return wrap(as_positions("index", index, length, wraps))


def refuse(is_bad: fs.Tensor) -> None:
    """Fail the run if any element is true. PyTorch then runs the ops, and raises its own error."""
    positions(fs.any(is_bad).long(), 1)


def on_device(x: fs.Tensor, like: Like) -> fs.Tensor:
    return x.to(like.device or "cpu")


def flat_in(x: fs.Tensor, value: fs.Tensor) -> fs.Tensor:
    """The value, with a gradient of zeros for `x`, where it would have none."""
    return fs.where(False, x, value) if read(x).flags & HISTORY else value

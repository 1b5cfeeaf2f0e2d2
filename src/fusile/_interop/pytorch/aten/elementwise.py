"""Elementwise ops, with PyTorch's promotion."""

import operator
from collections.abc import Callable
from typing import Any

import fusile as fs
from fusile._base.dtypes import computed_in
from fusile._interop.pytorch.aten.table import Like, row, rows
from fusile.nn import functional as F


def as_type(x: Any, dtype: Any) -> Any:
    """A tensor in this dtype. Anything else is left as it is."""
    return x.astype(dtype) if isinstance(x, fs.Tensor) and x.dtype is not dtype else x


def _promoting(function: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch works in the result's dtype, or in float32 if that is a half."""
    return lambda *args, like: function(*[as_type(x, computed_in(like.dtype)) for x in args])


def _scaled(x: Any, alpha: Any) -> Any:
    return x if alpha == 1 else x * alpha


_SAME = "abs exp expm1 log log1p log2 log10 sqrt rsqrt sin cos tanh sigmoid relu erf reciprocal"
_ARITHMETIC = {
    **{name: getattr(fs, name) for name in _SAME.split()},
    "neg": operator.neg,
    "add.Tensor add.Scalar": lambda a, b, alpha: a + _scaled(b, alpha),
    "sub.Tensor sub.Scalar": lambda a, b, alpha: a - _scaled(b, alpha),
    "rsub.Tensor rsub.Scalar": lambda a, b, alpha: b - _scaled(a, alpha),
    "mul.Tensor mul.Scalar": operator.mul,
    "div.Tensor div.Scalar": operator.truediv,
    "pow": operator.pow,
    "clamp": fs.clip,
    "gelu": F.gelu,
    "lerp": lambda a, b, weight: a + weight * (b - a),
    "addcdiv": lambda x, a, b, value: x + _scaled(a / b, value),
    "addcmul": lambda x, a, b, value: x + _scaled(a * b, value),
    "prims::fma": lambda a, b, c: a * b + c,
}
rows({names: _promoting(function) for names, function in _ARITHMETIC.items()})
rows({f"{x}.Tensor {x}.Scalar": getattr(operator, x) for x in "eq ne lt le gt ge".split()})


@row("where.self")
def _where(condition: fs.Tensor, a: Any, b: Any, *, like: Like) -> fs.Tensor:
    return fs.where(condition, as_type(a, like.dtype), as_type(b, like.dtype))

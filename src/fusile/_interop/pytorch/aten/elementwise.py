"""Elementwise ops and activations."""

import math
import operator
from typing import Any

import fusile as fs
from fusile._base.dtypes import COMPLEXES, FLOATS, INTEGERS
from fusile._graph import special
from fusile._graph.elementwise import paired
from fusile._interop.pytorch.aten.operands import (
    Function,
    alike,
    as_tensor,
    as_type,
    promoting,
    refuse,
)
from fusile._interop.pytorch.aten.table import Like, Unsupported, row, rows
from fusile._tensor.live import is_live
from fusile._tensor.operands import promoted
from fusile._tensor.storage import wrap
from fusile.nn import functional as F


def scaled(x: Any, factor: Any) -> Any:
    """`x * factor`, with no op for a factor of 1, which PyTorch adds to `a + b` and to `1 / x`."""
    is_one = not isinstance(factor, fs.Tensor) and not is_live(factor) and factor == 1
    return x if is_one else x * factor


def _of_nodes(function: Function) -> Function:
    return lambda *args: wrap(function(*promoted("an op", *args)))


def _dividing(function: Function) -> Function:
    """PyTorch refuses to divide an integer by zero."""

    def checked(a: Any, b: Any) -> Any:
        if fs.result_type(a, b) in INTEGERS:
            if isinstance(b, fs.Tensor):
                refuse(b == 0)
            elif b == 0:
                raise Unsupported("it divides by zero")
        return function(a, b)

    return checked


def _truncated(a: Any, b: Any) -> fs.Tensor:
    is_whole = fs.result_type(a, b) in INTEGERS
    return _of_nodes(special.TRUNCATE_DIVIDE)(a, b) if is_whole else fs.trunc(a / b)


_DIVISIONS: dict[str | None, Function] = {
    None: fs.divide,
    "floor": _dividing(fs.floor_divide),
    "trunc": _dividing(_truncated),
}


def _lerp(a: fs.Tensor, b: fs.Tensor, weight: Any) -> fs.Tensor:
    """From the nearer end, so that it is exact at both."""
    if isinstance(weight, fs.Tensor):
        is_near = abs(weight) < 0.5
        return fs.where(is_near, a, b) + fs.where(is_near, weight, weight - 1) * (b - a)
    return a + weight * (b - a) if abs(weight) < 0.5 else b + (weight - 1) * (b - a)


def _sign(x: fs.Tensor) -> fs.Tensor:
    if x.dtype in FLOATS:
        return fs.where(fs.isnan(x), 0, fs.sign(x))
    return x if x.dtype is fs.bool else fs.sign(x)


def _elu(x: fs.Tensor, alpha: Any, scale: Any, input_scale: Any) -> fs.Tensor:
    return scaled(fs.where(x > 0, x, scaled(fs.expm1(scaled(x, input_scale)), alpha)), scale)


_SAME_IN_FUSILE = """
    exp expm1 log log1p log2 log10 sqrt rsqrt reciprocal square sin cos tan asin acos atan atan2
    sinh cosh tanh asinh acosh atanh sigmoid relu floor ceil trunc round
    maximum minimum hypot copysign logaddexp bitwise_and bitwise_or bitwise_xor
    bitwise_left_shift bitwise_right_shift
"""
_ACTIVATIONS = """
    gelu silu mish glu leaky_relu prelu celu softplus threshold hardtanh relu6 hardsigmoid hardswish
    hardshrink softshrink
"""
_ARITHMETIC: dict[str, Function] = {
    **{name: getattr(fs, name) for name in _SAME_IN_FUSILE.split()},
    **{name: getattr(F, name) for name in _ACTIVATIONS.split()},
    "add.Tensor add.Scalar": lambda a, b, alpha: a + scaled(b, alpha),
    "sub.Tensor sub.Scalar": lambda a, b, alpha: a - scaled(b, alpha),
    "rsub": lambda a, b, alpha: b - scaled(a, alpha),
    "mul.Tensor mul.Scalar": scaled,
    "div.Tensor div.Scalar": fs.divide,
    "div.Tensor_mode div.Scalar_mode": lambda a, b, rounding: _DIVISIONS[rounding](a, b),
    "floor_divide": _DIVISIONS["floor"],
    "remainder": _dividing(fs.remainder),
    "fmod": _dividing(_of_nodes(special.FMOD)),
    "pow": fs.pow,
    "neg": fs.negative,
    "sign sgn": _sign,
    "frac": lambda x: x - fs.trunc(x),
    "exp2": lambda x: 2.0**x,
    "logaddexp2": lambda a, b: fs.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2),
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "fmax": lambda a, b: (_of_nodes(special.FMAX) if a.dtype in FLOATS else fs.maximum)(a, b),
    "fmin": lambda a, b: (_of_nodes(special.FMIN) if a.dtype in FLOATS else fs.minimum)(a, b),
    "clamp": fs.clip,
    "clamp_min": lambda x, least: fs.clip(x, least, None),
    "clamp_max": lambda x, most: fs.clip(x, None, most),
    "lerp": _lerp,
    "addcdiv": lambda x, a, b, value: x + scaled(a, value) / b,
    "addcmul": lambda x, a, b, value: x + scaled(a, value) * b,
    "prims::fma": lambda a, b, c: a * b + c,
    "bitwise_not": operator.invert,
    "__lshift__": fs.bitwise_left_shift,
    "__rshift__": fs.bitwise_right_shift,
    "elu": _elu,
    "log_sigmoid": F.logsigmoid,
}
rows({names: promoting(function) for names, function in _ARITHMETIC.items()})


def _comparing(relation: Function) -> Function:
    return lambda a, b: relation(*alike(a, b))


_IN_OWN_DTYPE = """
    abs isnan isinf isfinite signbit nan_to_num logical_not logical_and logical_or logical_xor
"""
rows({name: getattr(fs, name) for name in _IN_OWN_DTYPE.split()})
rows({name: _comparing(getattr(operator, name)) for name in "eq ne lt le gt ge".split()})
rows(
    {
        "isposinf": lambda x: fs.isinf(x) & (x > 0),
        "isneginf": lambda x: fs.isinf(x) & (x < 0),
        "nextafter": _comparing(fs.nextafter),
        "heaviside": lambda x, at_zero: fs.where(x == 0, at_zero.detach(), x > 0),
        "conj_physical _conj_physical": fs.conj,
        "complex": _of_nodes(paired),
        "polar": lambda size, angle: _of_nodes(paired)(size * fs.cos(angle), size * fs.sin(angle)),
    }
)


@row("angle")
def _angle(x: fs.Tensor, *, like: Like) -> fs.Tensor:
    if x.dtype in COMPLEXES:
        return fs.angle(x)
    x = as_type(x, like.dtype)
    return fs.where(fs.isnan(x), x, fs.where(x < 0, math.pi, fs.zeros_like(x)))


@row("where.self where.ScalarSelf where.ScalarOther where.Scalar")
def _where(condition: fs.Tensor, a: Any, b: Any, *, like: Like) -> fs.Tensor:
    return fs.where(condition, as_tensor(a, like.dtype), as_tensor(b, like.dtype))


@row("masked_fill")
def _masked_fill(x: fs.Tensor, mask: fs.Tensor, value: Any) -> fs.Tensor:
    return fs.where(mask, as_tensor(value, x.dtype), x)

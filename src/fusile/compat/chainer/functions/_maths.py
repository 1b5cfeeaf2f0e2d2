"""Elementwise maths, reductions and products."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import fusile as fs
from fusile import Tensor
from fusile.compat._common.gradients import extreme
from fusile.compat.chainer import utils
from fusile.compat.chainer._builtin import ALL, builtin, expect, formulas, same_shapes

_AS_THE_ENGINE = (
    "absolute arccos arcsin arctan arctanh cos cosh erf exp expm1 log log10 log1p log2 rsqrt sin "
    "sinh sqrt square tan"
)
_STEPS = {"ceil": fs.ceil, "fix": fs.trunc, "floor": fs.floor, "sign": fs.sign}


def _unary(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x: function(x)


def _aligned(y: Tensor, x: Tensor, axis: int) -> Tensor:
    """`y` with its first axis at `axis` of `x`."""
    axis %= x.ndim
    return fs.broadcast_to(y.reshape(*y.shape, *[1] * (x.ndim - axis - y.ndim)), x.shape)


def _product(a: Tensor, b: Tensor, transa: bool = False, transb: bool = False) -> Tensor:
    return (a.mT if transa and a.ndim > 1 else a) @ (b.mT if transb and b.ndim > 1 else b)


def batched_product(a: Tensor, b: Tensor, transa: bool = False, transb: bool = False) -> Tensor:
    """Each row of a matrix stands for a column vector."""
    a, b = (x[..., None] if x.ndim == 2 else x for x in (a, b))
    return _product(a, b, transa, transb)


def _normalize(x: Tensor, eps: float = 1e-5, axis: Any = 1) -> Tensor:
    return x / (fs.linalg.vector_norm(x, axis=axis, keepdims=True) + eps)


def _fourier(transform: Callable[..., Tensor]) -> Callable[..., Any]:
    def formula(x: Any) -> tuple[Tensor, Tensor]:
        """Along the last axis. A complex array is a pair of its real and imaginary parts."""
        same_shapes(*x)
        real, imaginary = x
        y = transform(real + 1j * imaginary)
        return fs.real(y).astype(real.dtype), fs.imag(y).astype(real.dtype)

    return formula


TABLE = {
    **formulas(1, **{name: _unary(getattr(fs, name)) for name in _AS_THE_ENGINE.split()}),
    **formulas(1, **{name: _unary(function) for name, function in _STEPS.items()}),
    **formulas(
        1,
        clip=lambda x, x_min, x_max: fs.clip(x, x_min, x_max),
        erfc=lambda x: 1 - fs.erf(x),
        ndtr=lambda x: (1 + fs.erf(x * math.sqrt(0.5))) / 2,
        sum=lambda x, axis=None, keepdims=False: fs.sum(x, axis, keepdims=keepdims),
        prod=lambda x, axis=None, keepdims=False: fs.prod(x, axis, keepdims=keepdims),
        sum_to=lambda x, shape: utils.sum_to(x, shape),
        cumsum=lambda x, axis=None: fs.cumsum(x.ravel() if axis is None else x, axis or 0),
        cumprod=lambda x, axis=None: fs.cumprod(x.ravel() if axis is None else x, axis or 0),
        logsumexp=lambda x, axis=None: fs.logsumexp(x, axis),
        max=extreme(fs.max),
        min=extreme(fs.min),
        argmax=lambda x, axis=None: fs.argmax(x, axis).int(),
        argmin=lambda x, axis=None: fs.argmin(x, axis).int(),
        batch_l2_norm_squared=lambda x: fs.sum(x * x, tuple(range(1, x.ndim))),
        normalize=_normalize,
        fft=_fourier(fs.fft.fft),
        ifft=_fourier(fs.fft.ifft),
        det=lambda a: fs.linalg.det(a),
        batch_det=lambda a: fs.linalg.det(a),
        inv=lambda a: fs.linalg.inv(a),
        batch_inv=lambda a: fs.linalg.inv(a),
        cholesky=lambda a: fs.linalg.cholesky(a),
    ),
    **formulas(
        2,
        maximum=lambda x1, x2: fs.where((x1 >= x2) | fs.isnan(x1), x1, x2),
        minimum=lambda x1, x2: fs.where((x1 <= x2) | fs.isnan(x1), x1, x2),
        arctan2=lambda x1, x2: fs.atan2(x1, x2),
        fmod=lambda x, divisor: fs.sign(x) * (abs(x) % abs(divisor)),
        bias=lambda x, y, axis=1: x + _aligned(y, x, axis),
        scale=lambda x, y, axis=1: x * _aligned(y, x, axis),
        matmul=_product,
        batch_matmul=batched_product,
        tensordot=lambda a, b, axes=2: fs.tensordot(a, b, axes=axes),
    ),
    **formulas(3, linear_interpolate=lambda p, x, y: p * x + (1 - p) * y),
}


def add(*xs: Any) -> Any:
    return functools.reduce(lambda a, b: a + b, xs) if np.isscalar(xs[-1]) else _total(*xs)


@builtin(ALL, label="_ + _")
def _total(*xs: Tensor) -> Tensor:
    return functools.reduce(fs.add, xs)


@builtin(2, label="Mean")
def _weighted(x: Tensor, weights: Tensor | None, axis: Any, keepdims: bool) -> Tensor:
    if weights is None:
        return fs.mean(x, axis, keepdims=keepdims)
    expect(not isinstance(axis, tuple), "weights go with one axis or none")
    spread = weights if axis is None else _aligned(weights, x, axis)
    return fs.sum(x * spread, axis, keepdims=keepdims) / fs.sum(weights)


def average(x: Any, axis: Any = None, weights: Any = None, keepdims: bool = False) -> Any:
    return _weighted(x, weights, axis, keepdims)


mean = average


@builtin(label="Einsum")
def _contracted(operands: list[Tensor], subscripts: str) -> Tensor:
    return fs.einsum(subscripts, *operands)


def einsum(subscripts: str, *operands: Any) -> Any:
    return _contracted(operands, subscripts)

"""Sums, extremes and the like."""

import math
from typing import Any

import fusile as fs
from fusile import Tensor
from fusile.compat._common.numpy_like.operands import (
    Function,
    as_floats,
    as_tensor,
    delivered,
    on_tensor,
)


def _total(function: Function, prepare: Function = as_tensor) -> Function:
    def reduction(
        a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
    ) -> Tensor:
        return delivered(function(prepare(a), axis, dtype=dtype, keepdims=keepdims), out)

    return reduction


def _spread(function: Function) -> Function:
    def reduction(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: int = 0,
        keepdims: bool = False,
    ) -> Tensor:
        result = function(as_floats(a), axis=axis, dtype=dtype, ddof=ddof, keepdims=keepdims)
        return delivered(result, out)

    return reduction


def _extreme(function: Function, prepare: Function = as_tensor) -> Function:
    def reduction(
        a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, dtype: Any = None
    ) -> Tensor:
        return delivered(as_tensor(function(prepare(a), axis, keepdims=keepdims), dtype), out)

    return reduction


def _running(function: Function) -> Function:
    def reduction(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Tensor:
        return delivered(function(as_tensor(a), axis, dtype=dtype), out)

    return reduction


def _nan_as(value: float) -> Function:
    def prepare(a: Any) -> Tensor:
        x = as_tensor(a)
        return fs.where(fs.isnan(x), value, x) if x.dtype.kind == "f" else x

    return prepare


def _ignoring_nan(function: Function, worst: float) -> Function:
    def reduction(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
        best = function(_nan_as(worst)(x), axis, keepdims=keepdims)
        if x.dtype.kind != "f":
            return best
        return fs.where(fs.all(fs.isnan(x), axis, keepdims=keepdims), math.nan, best)

    return _extreme(reduction)


def _nan_mean(x: Tensor, axis: Any, dtype: Any, keepdims: bool) -> Tensor:
    total = fs.sum(_nan_as(0)(x), axis, dtype=dtype, keepdims=keepdims)
    return total / fs.count_nonzero(~fs.isnan(x), axis, keepdims=keepdims)


def _average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False) -> Any:
    x = as_floats(a)
    w = fs.ones(x.shape, x.dtype) if weights is None else as_floats(weights)
    if w.shape != x.shape:
        if axis is None or w.shape != (x.shape[axis],):
            raise ValueError(f"weights of shape {w.shape} do not fit {x.shape} on axis {axis}")
        w = fs.reshape(w, (-1,) + (1,) * (x.ndim - 1 - axis % x.ndim))
    total = fs.sum(fs.broadcast_to(w, x.shape), axis)
    mean = fs.sum(fs.multiply(x, w), axis) / total
    return (mean, total) if returned else mean


def _range(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return fs.max(x, axis, keepdims=keepdims) - fs.min(x, axis, keepdims=keepdims)


FUNCTIONS: dict[str, Function] = {
    "sum": _total(fs.sum),
    "prod": _total(fs.prod),
    "mean": _total(fs.mean, as_floats),
    "nansum": _total(fs.sum, _nan_as(0)),
    "nanprod": _total(fs.prod, _nan_as(1)),
    "nanmean": _total(_nan_mean, as_floats),
    "var": _spread(fs.var),
    "std": _spread(fs.std),
    **{
        x: _extreme(getattr(fs, x))
        for x in ["max", "min", "amax", "amin", "argmax", "argmin", "any", "all"]
    },
    "nanmax": _ignoring_nan(fs.max, -math.inf),
    "nanmin": _ignoring_nan(fs.min, math.inf),
    "nanargmax": _extreme(fs.argmax, _nan_as(-math.inf)),
    "nanargmin": _extreme(fs.argmin, _nan_as(math.inf)),
    "ptp": _extreme(_range),
    "cumsum": _running(fs.cumsum),
    "cumprod": _running(fs.cumprod),
    "average": _average,
    "count_nonzero": on_tensor(fs.count_nonzero),
    "diff": on_tensor(fs.diff),
}

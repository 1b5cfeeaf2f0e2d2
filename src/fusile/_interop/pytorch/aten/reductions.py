"""Reductions, running reductions and sorting."""

from typing import Any

import fusile as fs
from fusile._base.dtypes import COMPLEXES, complex_type
from fusile._graph.elementwise import EXP, LOG
from fusile._graph.node import without_forms
from fusile._graph.reductions import MAX, SUM
from fusile._graph.sources import detach
from fusile._graph.stabilise.rewrites import shares
from fusile._interop.pytorch.aten.operands import Function, as_type, flat_in, with_an_axis
from fusile._interop.pytorch.aten.table import Like, row, rows
from fusile._tensor.functions.arguments import widened
from fusile._tensor.storage import read, wrap


def _axes(x: fs.Tensor, axes: Any) -> tuple[int, ...] | None:
    """An empty list stands for all axes."""
    if axes is None or not x.ndim:
        return None
    return (axes,) if isinstance(axes, int) else tuple(axes) or None


def _over(function: Function) -> Function:
    def reduced(x: fs.Tensor, axes: Any = None, keeps: Any = False, *_: Any) -> Any:
        return function(x, _axes(x, axes), keepdims=keeps)

    return reduced


def _in_result_type(function: Function) -> Function:
    return lambda x, *args, like: function(as_type(x, like.dtype), *args)


def _of_all(function: Function) -> Function:
    return _in_result_type(lambda x, *_: function(x))


def _truth(function: Function) -> Function:
    """For these alone, an empty list stands for no axes."""

    def reduced(x: fs.Tensor, axes: Any = None, keeps: bool = False) -> fs.Tensor:
        return x != 0 if axes in ([], ()) else _over(function)(x, axes, keeps)

    return reduced


def _spread(function: Function, with_mean: bool = False) -> Function:
    def spread(x: fs.Tensor, axes: Any, correction: Any, keeps: bool) -> Any:
        axes, correction = _axes(x, axes), 1 if correction is None else correction
        found = function(x, axes, correction=correction, keepdims=keeps)
        return (found, fs.mean(x, axes, keepdims=keeps)) if with_mean else found

    return spread


@row("linalg_vector_norm")
def vector_norm(x: fs.Tensor, order: Any, axes: Any, keeps: bool, dtype: Any = None) -> fs.Tensor:
    if dtype is not None:
        x = as_type(x, complex_type(dtype) if x.dtype in COMPLEXES else dtype)
    if 0 < order < 1:  # the slope of an element that is 0 is taken as 0
        x = fs.where(x == 0, 0, x)
    found = fs.linalg.vector_norm(x, axis=_axes(x, axes), keepdims=keeps, ord=order)
    return found if order else flat_in(abs(x).sum(), found)


@row("norm")
def _norm(x: fs.Tensor, order: Any, *rest: Any) -> fs.Tensor:
    """Its overloads take axes and `keepdim`, a dtype, both, or neither."""
    axes, keeps = rest[:2] if len(rest) > 1 else (None, False)
    return vector_norm(x, 2 if order is None else order, axes, keeps, *rest[len(rest) // 2 * 2 :])


def _along(function: Function) -> Function:
    return _in_result_type(with_an_axis(lambda x, axis, _: function(x, axis)))


def _softmax(x: fs.Tensor, axis: int, is_log: bool = False) -> fs.Tensor:
    """`fs.softmax`, except that a row with no finite maximum gives NaN."""
    node, axes = widened(read(x)), [axis % x.ndim]
    shifted = node - MAX(detach(node), axes)
    with without_forms():
        total = SUM(weights := EXP(shifted), axes)
    return wrap(shifted - LOG(total) if is_log else shares(weights, total, 0))


@row("nansum")
def _nansum(x: fs.Tensor, axes: Any, keeps: bool, _: Any, *, like: Like) -> fs.Tensor:
    return _over(fs.sum)(as_type(fs.where(fs.isnan(x), 0, x), like.dtype), axes, keeps)


def _aminmax(x: fs.Tensor, axes: Any, keepdims: bool) -> tuple[fs.Tensor, fs.Tensor]:
    return fs.min(x, axes, keepdims=keepdims), fs.max(x, axes, keepdims=keepdims)


rows(
    {
        "sum.default": _of_all(fs.sum),
        "mean.default": _of_all(fs.mean),
        "prod.default": _of_all(fs.prod),
        "max.default": fs.max,
        "min.default": fs.min,
        "sum.dim_IntList": _in_result_type(_over(fs.sum)),
        "mean.dim": _in_result_type(_over(fs.mean)),
        "prod.dim_int": _in_result_type(_over(fs.prod)),
        "logsumexp": _in_result_type(_over(fs.logsumexp)),
        "amax": _over(fs.max),
        "amin": _over(fs.min),
        "aminmax": _over(_aminmax),
        "argmax": _over(fs.argmax),
        "argmin": _over(fs.argmin),
        "count_nonzero": _over(fs.count_nonzero),
        "any": _truth(fs.any),
        "all": _truth(fs.all),
        "_is_any_true": fs.any,
        "_is_all_true": fs.all,
        "var.correction": _spread(fs.var),
        "std.correction": _spread(fs.std),
        "var_mean.correction": _spread(fs.var, with_mean=True),
        "std_mean.correction": _spread(fs.std, with_mean=True),
        "max.dim": with_an_axis(lambda x, axis, keeps: tuple(fs.max(x, dim=axis, keepdim=keeps))),
        "min.dim": with_an_axis(lambda x, axis, keeps: tuple(fs.min(x, dim=axis, keepdim=keeps))),
        "softmax _softmax": _along(_softmax),
        "_safe_softmax": _along(fs.softmax),
        "log_softmax _log_softmax": _along(lambda x, axis: _softmax(x, axis, is_log=True)),
        "cumsum": _along(fs.cumsum),
        "cumprod": _along(fs.cumprod),
        "sort.default": with_an_axis(lambda x, axis, down: fs.sort(x, dim=axis, descending=down)),
        "sort.stable": with_an_axis(lambda x, _, axis, down: fs.sort(x, dim=axis, descending=down)),
        "topk": with_an_axis(lambda x, k, axis, largest, _: fs.topk(x, k, axis, largest)),
    }
)

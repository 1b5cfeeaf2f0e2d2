"""Reductions and matrix products."""

import operator
from collections.abc import Callable
from typing import Any

import fusile as fs
from fusile._interop.pytorch.aten.elementwise import as_type
from fusile._interop.pytorch.aten.table import Like, rows


def _over(function: Callable[..., fs.Tensor]) -> Callable[..., fs.Tensor]:
    def reduced(x: fs.Tensor, axes: Any = None, keeps: Any = False, *_: Any, like: Like) -> Any:
        axes = tuple(axes) if axes and x.ndim else None
        return function(as_type(x, like.dtype), axes, keepdims=bool(keeps))

    return reduced


rows(
    {
        "sum.dim_IntList": _over(fs.sum),
        "mean.dim": _over(fs.mean),
        "amax": _over(fs.max),
        "amin": _over(fs.min),
        "logsumexp.default": _over(fs.logsumexp),
        "sum.default": lambda x, _, like: fs.sum(as_type(x, like.dtype)),
        "mean.default": lambda x, _, like: fs.mean(as_type(x, like.dtype)),
        "_softmax": lambda x, axis, _: fs.softmax(x, axis),
        "_log_softmax": lambda x, axis, _: fs.log_softmax(x, axis),
        "matmul mm bmm mv dot": operator.matmul,
    }
)

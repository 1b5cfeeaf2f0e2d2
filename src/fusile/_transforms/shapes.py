"""`eval_shape`: what a function would return, with nothing computed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fusile._base.dtypes import DType
from fusile._graph.node import Shape
from fusile._graph.sources import placeholder
from fusile._tensor.examples import Examples
from fusile._tensor.storage import device_of, hold
from fusile._tensor.tensor import Tensor
from fusile._tensor.tracing import follow
from fusile._transforms import trees


@dataclass(frozen=True)
class ShapeAndDtype:
    shape: Shape
    dtype: DType


def eval_shape(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The function's result, with an object that has a `shape` and a `dtype` for each tensor.

    Its tensor arguments have no values, and nothing is computed, so no index or matrix is checked.
    """
    with Examples("eval_shape", 1).inside():
        args, kwargs = trees.map_leaves(_without_value, (args, kwargs))
        result = follow(function)(*args, **kwargs)
    return trees.map_leaves(_described, result)


def _without_value(x: Any) -> Any:
    return hold(placeholder(x.shape, x.dtype, 0, device_of(x))) if isinstance(x, Tensor) else x


def _described(x: Any) -> Any:
    return ShapeAndDtype(x.shape, x.dtype) if isinstance(x, Tensor) else x

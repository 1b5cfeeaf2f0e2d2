"""Arrays from other data, and the functions that only arrays have."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import fusile as fs
from fusile.compat._common import missing
from fusile.compat.mxnet._operators import OPERATORS
from fusile.compat.mxnet._operators.options import as_dtype
from fusile.compat.mxnet.context import Context
from fusile.compat.mxnet.ndarray._array import NDArray, apply, from_values
from fusile.compat.mxnet.ndarray._calls import invoke

__all__ = [
    "array",
    "concatenate",
    "empty",
    "from_numpy",
    "full",
    "histogram",
    "moveaxis",
    "onehot_encode",
    "waitall",
]


def _call(name: str, *args: Any, **kwargs: Any) -> Any:
    return invoke(OPERATORS[name], name, args, kwargs)


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """A copy, in float32 unless the source is an NDArray."""
    if isinstance(source_array, NDArray):
        copy = source_array.astype(dtype or source_array.dtype)
        return copy.as_in_context(ctx or Context.current)
    dtype = as_dtype("float32" if dtype is None else dtype)
    try:
        values = np.asarray(source_array).astype(dtype, copy=False)
    except ValueError as cause:
        raise TypeError(f"source_array must be like an array of numbers: {cause}") from None
    return from_values(values, ctx)


def from_numpy(ndarray: Any, zero_copy: bool = True) -> NDArray:
    return NDArray(fs.asarray(ndarray, copy=False)) if zero_copy else from_values(ndarray)


def empty(shape: Any, ctx: Context | None = None, dtype: Any = None, stype: Any = None) -> NDArray:
    missing.options("mxnet.nd.empty", stype=(stype or "default", "default"))
    return _call("_zeros", shape, ctx, dtype)


def full(
    shape: Any, val: Any, ctx: Context | None = None, dtype: Any = None, out: Any = None
) -> NDArray:
    out = empty(shape, ctx, dtype) if out is None else out
    out[:] = val
    return out


def concatenate(arrays: Sequence[NDArray], axis: int = 0, always_copy: bool = True) -> NDArray:
    return _call("concat", *arrays, dim=axis) if always_copy or len(arrays) > 1 else arrays[0]


def moveaxis(tensor: NDArray, source: Any, destination: Any) -> NDArray:
    return apply(lambda x: fs.moveaxis(x, source, destination).copy(), [tensor])


def onehot_encode(indices: NDArray, out: NDArray) -> NDArray:
    return _call("one_hot", indices, out.shape[1], out=out)


def histogram(a: NDArray, bins: Any = 10, range: Any = None) -> list[NDArray]:
    counts, edges = np.histogram(a.asnumpy(), np.asarray(bins), range)
    return [from_values(counts, a.ctx), from_values(edges.astype(a.dtype), a.ctx)]


def waitall() -> None:
    """No work goes on in the background: a value is computed when it is read."""

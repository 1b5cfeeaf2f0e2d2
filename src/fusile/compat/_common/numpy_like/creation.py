"""New arrays. They are always in C order, which only their strides would show."""

from typing import Any

import numpy as np

import fusile as fs
from fusile import Tensor
from fusile.compat._common.numpy_like.operands import Function, as_tensor


def array(
    obj: Any,
    dtype: Any = None,
    copy: bool = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Tensor:
    x = as_tensor(obj, dtype)
    x = fs.array(x) if copy and x is obj else x
    return fs.reshape(x, (1,) * (ndmin - x.ndim) + x.shape) if x.ndim < ndmin else x


def asarray(a: Any, dtype: Any = None, order: Any = None) -> Tensor:
    return as_tensor(a, dtype)


def ascontiguousarray(a: Any, dtype: Any = None) -> Tensor:
    return Tensor.contiguous(array(a, dtype, copy=False, ndmin=1))


def asfortranarray(a: Any, dtype: Any = None) -> Tensor:
    return fs.transpose(Tensor.contiguous(fs.transpose(array(a, dtype, copy=False, ndmin=1))))


def copy(a: Any, order: Any = "K") -> Tensor:
    return array(a)


def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Tensor:
    if dtype is None:
        dtype = fill_value.dtype if hasattr(fill_value, "dtype") else np.asarray(fill_value).dtype
    return fs.full(shape, fill_value, np.dtype(dtype))


def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: Any = None,
    shape: Any = None,
) -> Tensor:
    a = a if hasattr(a, "dtype") else np.asarray(a)
    return full(
        a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype
    )


def _constant(function: Function) -> Function:
    return lambda shape, dtype=float, order="C": function(shape, dtype=np.dtype(dtype))


def _constant_like(function: Function) -> Function:
    def like(
        a: Any, dtype: Any = None, order: Any = "K", subok: Any = None, shape: Any = None
    ) -> Tensor:
        a = a if hasattr(a, "dtype") else np.asarray(a)
        dtype = np.dtype(a.dtype if dtype is None else dtype)
        return function(a.shape if shape is None else shape, dtype=dtype)

    return like


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    step = 1 if step is None else step
    if dtype is None:
        whole = all(np.asarray(x).dtype.kind != "f" for x in (start, stop, step))
        dtype = int if whole else float
    return fs.arange(start, stop, step, np.dtype(dtype))


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
) -> Any:
    values = fs.linspace(start, stop, int(num), dtype=np.dtype(dtype), endpoint=endpoint)
    return (values, (stop - start) / ((num - endpoint) or np.nan)) if retstep else values


def logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: float = 10, dtype: Any = None
) -> Tensor:
    return as_tensor(fs.pow(base, linspace(start, stop, num, endpoint)), dtype)


def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = float, order: Any = "C") -> Tensor:
    return fs.eye(N, M, k, np.dtype(dtype))


def identity(n: int, dtype: Any = float) -> Tensor:
    return eye(n, dtype=dtype)


def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = float) -> Tensor:
    return fs.tril(fs.ones((N, N if M is None else M), dtype=np.dtype(dtype)), k)


FUNCTIONS: dict[str, Function] = {
    **{f.__name__: f for f in (array, asarray, ascontiguousarray, asfortranarray, copy)},
    **{f.__name__: f for f in (full, full_like, arange, linspace, logspace, eye, identity, tri)},
    **{f.__name__: _constant(f) for f in (fs.zeros, fs.ones, fs.empty)},
    **{f.__name__ + "_like": _constant_like(f) for f in (fs.zeros, fs.ones, fs.empty)},
    "asanyarray": asarray,
}

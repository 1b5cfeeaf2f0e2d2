"""CUDArray's array, and the dtypes of the chosen back end."""

import os
from typing import Any

import numpy as np

import fusile as fs
from fusile import Tensor
from fusile.compat._common.numpy_like import Array, ufuncs
from fusile.compat._common.numpy_like.array import on_host
from fusile.compat._common.numpy_like.operands import Function, delivered

BACKEND = os.environ.get("CUDARRAY_BACKEND", "cuda").lower()
if BACKEND not in ("cuda", "numpy"):
    raise RuntimeError(f"CUDARRAY_BACKEND is 'cuda' or 'numpy', got {BACKEND!r}")
_IS_NARROW = BACKEND == "cuda"

float_: Any = np.float32 if _IS_NARROW else np.float64
int_: Any = np.int32 if _IS_NARROW else np.int64
bool_: Any = np.int32 if _IS_NARROW else np.bool_
_NARROWED = {fs.float64: fs.float32, fs.int64: fs.int32, fs.bool: fs.int32}


class ndarray(Array):
    """As on the CUDA back end, it has 32-bit elements and at least one axis."""

    __slots__ = ()

    def __init__(self, shape: Any, dtype: Any = None, np_data: Any = None) -> None:
        super().__init__(shape, getattr(np_data, "dtype", float) if dtype is None else dtype)
        if np_data is not None:
            self.copy_(np.reshape(np_data, self.shape))

    @classmethod
    def adopt(cls, result: Tensor) -> Any:
        dtype = result.dtype
        if _IS_NARROW and dtype in _NARROWED:
            result = fs.astype(result, _NARROWED[dtype])
        if _IS_NARROW and not result.shape:
            result = fs.reshape(result, (1,))
        result.__class__ = _Truths if _IS_NARROW and dtype is fs.bool else ndarray
        return result

    @classmethod
    def gpu(cls) -> int:
        return int(os.environ.get("CUDARRAY_DEVICE", "0"))

    @classmethod
    def placed(cls, x: Tensor) -> Tensor:
        return super().placed(x) if _IS_NARROW else x

    def view(self) -> Any:
        return self[...]

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(_with_masks(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(_with_masks(key), value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """NumPy gets an array of its own."""
        dtype = bool if dtype is None and type(self) is _Truths else dtype
        return super().__array__(dtype, copy is not False)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy's functions give NumPy's arrays, but its scalars are only numbers."""
        if isinstance(inputs[0], np.generic) and method == "__call__" and not options:
            return self.adopt(ufuncs.UFUNCS[ufunc.__name__](*inputs))
        return on_host(getattr(ufunc, method), *inputs, **options)

    def __array_function__(self, function: Function, types: Any, args: Any, options: Any) -> Any:
        return on_host(function, *args, **options)


def keeping_truths(function: Function, operands: int = 1) -> Function:
    """`function`, which gives truths if its first `operands` arguments are truths."""

    def kept(*args: Any, **options: Any) -> Any:
        result = function(*args, **options)
        if type(result) is ndarray and {type(x) for x in args[:operands]} == {_Truths}:
            result.__class__ = _Truths
        return result

    return kept


class _Truths(ndarray):
    """The result of a comparison: integers, which NumPy and indexing see as booleans."""

    __slots__ = ()

    T = property(keeping_truths(ndarray.transpose))

    def __invert__(self) -> Any:  # type: ignore[override]
        return self == 0


REARRANGING = "copy", "ravel", "reshape", "squeeze", "swapaxes", "transpose"
for _name in *REARRANGING, "__getitem__", "flatten":
    setattr(_Truths, _name, keeping_truths(getattr(ndarray, _name)))
for _name in "__and__", "__or__", "__xor__":
    setattr(_Truths, _name, keeping_truths(getattr(ndarray, _name), 2))


def _with_masks(key: Any) -> Any:
    if type(key) is tuple:
        return tuple(map(_with_masks, key))
    return fs.astype(key, fs.bool) if type(key) is _Truths else key


def plain(x: Any) -> Tensor:
    """The values as they are now, for the engine's own functions."""
    return fs.stop_gradient(x)


def given(result: Tensor, out: Any) -> Any:
    """A new array, or `out` with the result in it."""
    return ndarray.adopt(result) if out is None else delivered(result, out)

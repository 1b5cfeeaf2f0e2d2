"""CuPy's array."""

import sys
from types import SimpleNamespace
from typing import Any

import numpy as np

import fusile as fs
from fusile import Tensor
from fusile.compat._common import devices, missing
from fusile.compat._common.numpy_like import Array, picking
from fusile.compat._common.numpy_like.array import device_of, on_host
from fusile.compat._common.numpy_like.operands import Function, as_floats, as_tensor
from fusile.compat.cupy import cuda


class ndarray(Array):
    """Unlike CuPy's own, it mixes with NumPy's arrays, and `numpy.asarray` reads it."""

    __slots__ = ()

    @classmethod
    def gpu(cls) -> int:
        return cuda.get_device_id()

    @classmethod
    def of(cls, values: Any) -> "ndarray":
        """A copy on the current device."""
        return cls.adopt(cls.placed(fs.array(as_tensor(values))))

    @property
    def device(self) -> cuda.Device:  # type: ignore[override]
        """Several numbers may stand for one real device, and the current one is preferred."""
        real = device_of(self)
        if real == "cpu" or real == devices.for_gpu(self.gpu()):
            return cuda.Device()
        return cuda.Device(devices.gpus().index(real))

    @property
    def flags(self) -> Any:
        return _Flags(c_contiguous=self._c_contiguous, f_contiguous=self._f_contiguous)

    _c_contiguous = property(Tensor.is_contiguous)
    _f_contiguous = property(lambda self: self.T.is_contiguous())

    @property  # type: ignore[misc]
    def data(self) -> Any:
        raise missing.NotProvided(missing.message("cupy.ndarray.data, an address in memory,"))

    @property
    def real(self) -> Any:
        return self.adopt(fs.real(self)) if self.dtype.kind == "c" else self

    @property
    def imag(self) -> Any:
        return self.adopt(fs.imag(self) if self.dtype.kind == "c" else fs.zeros_like(self))

    def get(self, stream: Any = None, order: Any = "C", out: Any = None) -> Any:
        if out is None:
            return np.array(np.asarray(self), order=order)
        _check_alike(self, out)
        out[...] = np.asarray(self)
        return out

    def set(self, arr: Any, stream: Any = None) -> None:
        _check_alike(self, arr)
        self.copy_(arr)

    def view(self, dtype: Any = None) -> Any:
        """With another dtype it is a read-only copy of the bits."""
        if dtype is None or self.dtype == dtype:
            return self[...]
        return _read_only(self.of(np.asarray(self).view(dtype)))

    def reduced_view(self, dtype: Any = None) -> Any:
        return (self.reshape(-1) if self.ndim > 1 and self.is_contiguous() else self).view(dtype)

    def scatter_add(self, slices: Any, value: Any) -> None:  # type: ignore[override]
        self.copy_(picking.added_at(self, slices, value))

    def partition(self, kth: Any, axis: int = -1) -> None:
        self.sort(axis)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        own = _own(ufunc.__name__) if method == "__call__" else None
        if own is None or isinstance(options.get("out", (None,))[0], np.ndarray):
            return Tensor.__array_ufunc__(self, ufunc, method, *inputs, **options)
        if "out" in options:
            (options["out"],) = options["out"]
        return own(*inputs, **options)

    def __array_function__(self, function: Function, types: Any, args: Any, options: Any) -> Any:
        if function.__module__ == "numpy" and (own := _own(function.__name__)):
            return own(*args, **options)
        return on_host(function, *args, **options)


class _Flags(SimpleNamespace):
    def __getitem__(self, name: str) -> bool:
        return getattr(self, name.lower())


def _own(name: str) -> Any:
    return vars(sys.modules[__package__]).get(name)


def _check_alike(array: ndarray, other: Any) -> None:
    if not isinstance(other, np.ndarray) or other.dtype != array.dtype:
        got = getattr(other, "dtype", type(other).__name__)
        raise TypeError(f"expected a NumPy array of {array.dtype}, got {got}")
    if other.shape != array.shape:
        raise ValueError(f"expected an array of shape {array.shape}, got {other.shape}")


def _read_only(copy: Tensor) -> ndarray:
    """A write fails, where a view of the original's would have passed it on."""
    return ndarray.adopt(fs.broadcast_to(copy, (2, *copy.shape))[0])


def as_strided(x: ndarray, shape: Any = None, strides: Any = None) -> ndarray:
    """A read-only copy."""
    if not x.is_contiguous():
        missing.feature("cupy.lib.stride_tricks.as_strided of an array that is not contiguous")
    shape, strides = x.shape if shape is None else shape, x.strides if strides is None else strides
    places: Any = 0
    for length, stride in zip(shape, strides, strict=True):
        if stride < 0 or stride % x.itemsize:
            raise ValueError(f"the strides {strides} do not step forwards by whole elements")
        places = fs.expand_dims(places, -1) + fs.arange(length) * (stride // x.itemsize)
    return _read_only(fs.take(fs.ravel(x), places))


def asnumpy(a: Any, stream: Any = None, order: Any = "C") -> Any:
    return a.get(order=order) if isinstance(a, ndarray) else np.asarray(a, order=order)


def scatter_add(a: ndarray, slices: Any, value: Any) -> None:
    a.scatter_add(slices, value)


def of_floats(function: Function, name: str) -> Function:
    """A function whose first argument becomes float64 if it holds integers."""
    return ndarray.offering(lambda a, *args, **more: function(as_floats(a), *args, **more), name)


def computed_by_numpy(source: Any, name: str) -> Function:
    """A function that reads its arguments, and gives CuPy's arrays."""

    def arrays(x: Any) -> Any:
        if isinstance(x, tuple | list):
            return tuple(map(arrays, x))
        return ndarray.of(x) if isinstance(x, np.ndarray | np.generic) else x

    def function(*args: Any, **options: Any) -> Any:
        return arrays(on_host(getattr(source, name), *args, **options))

    function.__name__ = name
    return function


class IndexedByNumpy:
    """`mgrid` or one of its kin, which take their arguments in brackets."""

    def __init__(self, source: Any) -> None:
        self._index = computed_by_numpy(source, "__getitem__")

    def __getitem__(self, key: Any) -> Any:
        return self._index(key)

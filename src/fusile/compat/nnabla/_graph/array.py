"""`NdArray`: a value, or a promise of one."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

import fusile as fs
from fusile import Tensor
from fusile.compat.nnabla._graph.calls import Error, Shape
from fusile.compat.nnabla._graph.operators import Operators

Promise: TypeAlias = Callable[["NdArray"], Tensor]


def as_shape(sizes: Any) -> Shape:
    shape = tuple([int(n) for n in sizes])
    if min(shape, default=0) < 0:
        raise Error(f"a shape cannot have a negative size, got {shape}")
    return shape


def _zeros(array: NdArray) -> Tensor:
    return fs.zeros(array.shape, dtype=array._tensor.dtype if array._tensor is not None else None)


def _blank(array: NdArray) -> Tensor:
    """Solvers skip a gradient that was zeroed, but not one that is new."""
    return _zeros(array)


@dataclass
class _Sum:
    """A gradient that was added to a promised one, which may never be wanted."""

    promise: Promise
    addend: Tensor

    def __call__(self, array: NdArray) -> Tensor:
        return self.promise(array) + self.addend


def _in_place(method: Any) -> Any:
    def change(self: NdArray, other: Any) -> NdArray:
        self.copy_from(method(self, other))
        return self

    return change


class NdArray(Operators):
    """Functions of these run at once. Its tensor is replaced, never changed, unless it is shown."""

    __slots__ = (
        "__weakref__",
        "_is_result",
        "_is_watched",
        "_promise",
        "_shape",
        "_shown",
        "_tensor",
    )

    def __init__(self, shape: Any = (), *more_sizes: int) -> None:
        self._shape = as_shape(shape if hasattr(shape, "__iter__") else (shape, *more_sizes))
        self._tensor: Any = None
        self._promise: Promise | None = _blank  # it overrules the tensor
        self._shown: weakref.ref[Any] | None = None  # the NumPy array that shares the tensor
        self._is_result = False  # whether a graph writes it
        self._is_watched = False  # whether that is worth storing

    @staticmethod
    def from_numpy_array(nparr: Any) -> NdArray:
        return holding(fs.asarray(np.asarray(nparr)))

    def _read(self) -> Tensor:
        """The value now, which no later write will change."""
        if self._promise is not None:
            self._write(self._promise(self))
        return fs.stop_gradient(self._tensor) if self._is_shown() else self._tensor

    def _write(self, tensor: Tensor) -> None:
        if self._is_shown() and (tensor.dtype, tensor.shape) == (self._tensor.dtype, self._shape):
            self._tensor.copy_(tensor.to(self._tensor.device))
        else:
            self._tensor, self._shape, self._shown = tensor, tensor.shape, None
        self._promise = None

    def _add(self, tensor: Tensor) -> None:
        promise = self._promise
        if promise is _zeros or promise is _blank:
            self._write(tensor)
        elif promise is None:
            self._write(self._read().to(tensor.device, tensor.dtype) + tensor)
        elif isinstance(promise, _Sum):
            self._promise = _Sum(promise.promise, promise.addend + tensor)
        else:
            self._promise = _Sum(promise, tensor)

    def _is_shown(self) -> bool:
        if self._shown is not None:
            fs.stop_gradient(self._tensor)  # a read makes the tensor let go of an unused array
            if self._shown() is None:
                self._shown = None
        return self._shown is not None

    def _as_key(self) -> Any:
        is_mask = self._promise is None and self._tensor.dtype == fs.bool
        return self.get_data("r") if is_mask else self

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def strides(self) -> list[int]:
        """In elements."""
        return [self.size_from_axis(k + 1) for k in range(self.ndim)]

    @property
    def dtype(self) -> Any:
        return np.dtype(self._read().dtype)

    @property
    def zeroing(self) -> bool:
        """Whether nothing has touched it since `zero`."""
        return self._promise is _zeros

    def _show(self) -> Any:
        value = self._read()
        if self._shown is None:
            self._tensor = fs.stop_gradient(value)
        array = self._tensor.numpy(copy=False)
        self._shown = weakref.ref(array)
        return array

    @property
    def data(self) -> Any:
        """A NumPy array that shares the elements. Assigning copies, and takes an array's dtype."""
        return self._show()

    @data.setter
    def data(self, value: Any) -> None:
        if isinstance(value, NdArray):
            self.copy_from(value)
        elif np.isscalar(value):
            self.fill(value)
        else:
            array = np.asarray(value)
            if array.shape != self._shape:
                array, given = np.empty(self._shape, array.dtype), array
                array[...] = given
            self._write(fs.asarray(array))

    def get_data(self, mode: str = "rw", dtype: Any = None) -> Any:
        if mode not in ("r", "w", "rw"):
            raise ValueError(f"the mode must be 'r', 'w' or 'rw', got {mode!r}")
        if mode == "r":
            return np.asarray(self._read(), dtype)
        return self.data if dtype is None else self.cast(dtype)

    def cast(self, dtype: Any, ctx: Any = None) -> Any:
        """Change the dtype. Without a context it gives `data`."""
        if self.dtype != dtype:
            self._write(self._read().astype(np.dtype(dtype)))
        return self.data if ctx is None else None

    def zero(self) -> None:
        self._promise = _zeros

    clear = zero

    def fill(self, value: Any) -> None:
        dtype = fs.float32 if self._tensor is None else self._tensor.dtype
        self._write(fs.full(self._shape, np.asarray(value).astype(dtype).item(), dtype=dtype))

    def copy_from(self, arr: NdArray, use_current_context: bool = True) -> NdArray:
        if arr.size != self.size:
            raise Error(f"cannot copy an array of shape {arr.shape} into one of {self.shape}")
        self._write(arr._read().reshape(self._shape))
        return self

    def bool_fill(self, mask: NdArray, value: float) -> NdArray:
        self._write(fs.where(mask._read() != 0, value, self._read()))
        return self

    masked_fill = bool_fill

    __iadd__ = _in_place(Operators.__add__)
    __isub__ = _in_place(Operators.__sub__)
    __imul__ = _in_place(Operators.__mul__)
    __itruediv__ = _in_place(Operators.__truediv__)
    __ipow__ = _in_place(Operators.__pow__)

    def __setitem__(self, key: Any, value: Any) -> None:
        def position(x: Any) -> Any:
            if not isinstance(x, NdArray):
                return x
            return x._read() if x.dtype == bool else x._read().astype(fs.int64)

        changed = fs.stop_gradient(self._read())
        key = tuple(map(position, key if isinstance(key, tuple) else (key,)))
        changed[key] = value._read() if isinstance(value, NdArray) else value
        self._write(changed)

    def __reduce__(self) -> Any:
        return NdArray.from_numpy_array, (self.get_data("r"),)

    def __repr__(self) -> str:
        return f"<NdArray({self.shape}) at {id(self):#x}>"


def holding(tensor: Tensor) -> NdArray:
    array = NdArray()
    array._write(tensor)
    return array


def promise(arrays: Sequence[NdArray], keeper: Promise) -> None:
    """Those that someone is looking at through NumPy get their values now."""
    shown = [x for x in arrays if x._shown is not None and x._is_shown()]
    for array in arrays:
        array._promise = keeper
    for array in shown:
        array._read()


fs.register_pytree_node(
    NdArray, lambda x: ([x._read()], None), lambda _, parts: holding(fs.stop_gradient(parts[0]))
)

"""The methods that are not in the table of operations: sizes, types, indexing and copying."""

from __future__ import annotations

import builtins
import copy
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import fusile as fs
from fusile.compat._common import versions
from fusile.compat.torch import _printing, _sharing, _storage
from fusile.compat.torch._calling import lifted, lowered, run
from fusile.compat.torch._ops.table import fitted, number_for, sizes_of
from fusile.compat.torch._values import (
    BY_NAME,
    CLASSES,
    DTYPES,
    Parameter,
    Size,
    Tensor,
    Value,
    Variable,
    class_of,
    gpu,
    name_of,
    tensor_of,
    variable_of,
)


def extending(kind: type) -> Callable[[type], type]:
    """Give a class the methods and properties of the decorated one."""

    def extend(members: type) -> type:
        for name, member in vars(members).items():
            if callable(member) or isinstance(member, property):
                setattr(kind, name, member)
        return members

    return extend


def _converted(x: Value, dtype: Any, device: str) -> Any:
    if x._t.dtype == dtype and x._t.device == device:
        return x
    result, _, volatile = run(lambda t: t.to(device, dtype), [x], {})
    return lifted(result, x._is_variable, volatile)


def _key(key: Any) -> Any:
    """As in the NumPy of the time, a list of anything but numbers has a part for each axis."""
    is_several = isinstance(key, list) and not all(map(np.isscalar, key))
    return tuple(map(_key_part, key)) if is_several or isinstance(key, tuple) else _key_part(key)


def _key_part(part: Any) -> Any:
    if isinstance(part, Value):
        return part._t != 0 if part._t.dtype == fs.uint8 else part._t
    return lowered(part, [])


def _lined_up(x: fs.Tensor, key: Any) -> Any:
    """A mask with one entry for each element may have any shape."""
    is_mask = isinstance(key, fs.Tensor) and key.dtype == fs.bool
    return key.reshape(x.shape) if is_mask and key.size == x.size else key


@extending(Value)
class _Shared(Value):
    @property
    def shape(self) -> Size:
        """An empty tensor has no dimensions."""
        shape = self._t.shape
        return Size(() if 0 in shape else shape)

    def size(self, dim: Any = None) -> Any:
        if dim is None:
            return self.shape
        shape = self._t.shape
        if not -len(shape) <= dim < len(shape):
            raise RuntimeError(f"dimension {dim} is out of range for size {shape}")
        return shape[dim]

    def dim(self) -> builtins.int:
        return len(self.shape)

    def numel(self) -> builtins.int:
        return self._t.size

    ndimension, nelement = dim, numel

    def stride(self, dim: Any = None) -> Any:
        strides = tuple(step // self._t.itemsize for step in self._t.strides)
        return strides if dim is None else strides[dim]

    def element_size(self) -> builtins.int:
        return self._t.itemsize

    def is_contiguous(self) -> bool:
        return self._t.is_contiguous()

    def is_same_size(self, other: Value) -> bool:
        return self._t.shape == other._t.shape

    def is_signed(self) -> bool:
        return self._t.dtype != fs.uint8

    def view_as(self, tensor: Value) -> Any:
        return self.view(tensor._t.shape)

    def expand_as(self, tensor: Value) -> Any:
        return self.expand(tensor._t.shape)

    def type(self, new_type: Any = None, *_: Any, **__: Any) -> Any:
        if new_type is None:
            return name_of(self)
        kind = BY_NAME.get(new_type, new_type)
        if kind not in CLASSES.values():
            raise TypeError(f"{new_type!r} is not a type of tensor")
        return _converted(self, kind._dtype, gpu() if kind.is_cuda else "cpu")

    def type_as(self, tensor: Value) -> Any:
        return _converted(self, tensor._t.dtype, tensor._t.device)

    def cuda(self, device: Any = None, *_: Any, device_id: Any = None, **__: Any) -> Any:
        return _converted(self, self._t.dtype, gpu(device_id if device is None else device))

    def cpu(self) -> Any:
        return _converted(self, self._t.dtype, "cpu")

    def get_device(self) -> builtins.int:
        return int(self._t.device.partition(":")[2] or 0)

    def copy_(self, src: Value, *_: Any, **__: Any) -> Any:
        if not isinstance(src, Value):
            raise TypeError(f"copy_ needs a tensor, got {type(src).__name__}")
        source = fitted(self._t, src._t, in_place=True)
        self._change(lambda t: t.copy_(source), [src])
        return self

    def __getitem__(self, key: Any) -> Any:
        t, key = self._t, _lined_up(self._t, _key(key))
        return lifted((t.detach() if self._volatile else t)[key], self._is_variable, self._volatile)

    def __setitem__(self, key: Any, value: Any) -> None:
        sources, key = [value] if isinstance(value, Value) else [], _lined_up(self._t, _key(key))
        new = value._t if sources else number_for(self._t, value)

        def write(t: fs.Tensor) -> None:
            try:
                t[key] = new
            except ValueError:
                t[key] = fitted(t[key], fs.asarray(new), in_place=True)

        self._change(write, sources)

    def __len__(self) -> builtins.int:
        return self._t.shape[0] if self._t.size else 0

    def __iter__(self) -> Iterator[Any]:
        if self._t.ndim == 1 and not self._is_variable:
            return iter(self._t.tolist())
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        if self._t.size > 1:
            raise RuntimeError(f"the truth of a tensor of size {self._t.shape} is ambiguous")
        return bool(self._t.size and self._t)

    def __float__(self) -> builtins.float:
        return float(self._t)

    def __int__(self) -> builtins.int:
        return int(self._t)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._t, dtype, copy=True)

    def __repr__(self) -> str:
        holder = "Parameter" if isinstance(self, Parameter) else "Variable"
        return f"{holder} containing:" * self._is_variable + _printing.describe(self._t)


def _converter(dtype: Any) -> Callable[[Value], Any]:
    return lambda self: _converted(self, dtype, self._t.device)


for _name, _dtype in DTYPES.items():
    setattr(Value, _name.lower(), _converter(_dtype))


@extending(Tensor)
class _OfTensors(Tensor):
    _cdata = property(id)  # by which programs tell whether two are one

    def __array_wrap__(self, array: Any, *_: Any) -> Any:
        """From 0.3 on, NumPy's functions give Tensors."""
        if not array.ndim:
            return array.item()
        fits = versions.chosen["torch"] == "0.3" and array.dtype in (bool, *DTYPES.values())
        return lifted(fs.asarray(array), False) if fits else array

    def new(self, *args: Any, **options: Any) -> Any:
        return class_of(self._t)(*args, **{"device": self.get_device()} | options)

    def numpy(self) -> Any:
        return self._t.numpy(copy=False)

    def tolist(self) -> Any:
        return self._t.tolist()

    def resize_(self, *sizes: Any) -> Tensor:
        """The elements stay in order, and any new ones are zero."""
        shape = tuple(map(int, sizes_of(sizes))) or (0,)
        if shape != self._t.shape:
            flat, count = self._t.reshape(-1), math.prod(shape)
            if count > flat.size:
                self._rebind(fs.pad(flat, (0, count - flat.size)).reshape(shape).copy())
            else:
                self._rebind(flat[:count].reshape(shape))
        return self

    def resize_as_(self, tensor: Value) -> Tensor:
        return self.resize_(tensor._t.shape)

    def set_(
        self, source: Any = None, storage_offset: int = 0, size: Any = None, stride: Any = None
    ) -> Tensor:
        if isinstance(source, _storage.Storage):
            source = _storage.tensor_on(source, storage_offset, size, stride)
        self._rebind(self.new(*[] if source is None else [source])._t)
        return self

    def storage(self) -> _storage.Storage:
        return _storage.layout_of(self._t)[0]

    def stride(self, dim: Any = None) -> Any:
        """Those within `storage()`. The engine's leave out the gaps of an array that it shares."""
        strides = _Shared.stride(self)  # type: ignore[arg-type]
        if self._t.device == "cpu":
            actual = _storage.layout_of(self._t)[2]
            strides = tuple(x if n > 1 else y for n, x, y in zip(self._t.shape, actual, strides))
        return strides if dim is None else strides[dim]

    def storage_offset(self) -> int:
        return _storage.layout_of(self._t)[1]

    def apply_(self, callable: Callable[[Any], Any]) -> Tensor:
        values = list(map(callable, self._t.reshape(-1).tolist()))
        return self.copy_(self.new(values).view_as(self))

    def share_memory_(self) -> Tensor:
        """Move the elements to where processes that are forked from now on share them."""
        if self._t.size and self._t.device == "cpu" and not self.is_shared():
            _sharing.move(self)
        return self

    def is_shared(self) -> bool:
        return _sharing.block_of(self.numpy()) is not None

    def pin_memory(self) -> Tensor:
        return self

    def __copy__(self) -> Tensor:
        return self.new(self)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return tensor_of(self._t.detach().copy())

    def __reduce__(self) -> Any:
        return _from_array, (self._t.numpy(),)


def _from_array(array: Any) -> Tensor:
    return tensor_of(fs.asarray(array))


def _restored(kind: Any, data: Tensor, requires_grad: bool, volatile: bool) -> Variable:
    variable = object.__new__(kind)
    Variable.__init__(variable, data, requires_grad, volatile)
    return variable


@extending(Variable)
class _OfVariables(Variable):
    is_cuda = property(lambda self: self._t.device != "cpu")
    is_sparse = property(lambda self: False)

    def new(self, *args: Any, **options: Any) -> Variable:
        return variable_of(self.data.new(*args, **options)._t, self._volatile)

    def resize(self, *sizes: Any) -> Variable:
        return self.contiguous().view(*sizes)

    def resize_as(self, tensor: Value) -> Variable:
        return self.resize(tensor._t.shape)

    def __reduce__(self) -> Any:
        return _restored, (type(self), self.data, self.requires_grad, self._volatile)

    def __deepcopy__(self, memo: Any) -> Variable:
        data = copy.deepcopy(self.data, memo)
        return _restored(type(self), data, self.requires_grad, self._volatile)

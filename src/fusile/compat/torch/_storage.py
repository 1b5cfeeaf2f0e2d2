"""Storages. Each is a flat NumPy array, which the tensors on it share."""

from __future__ import annotations

import math
import operator
from typing import Any, ClassVar

import numpy as np

import fusile as fs
from fusile.compat.torch._values import DTYPES, Tensor, gpu, tensor_of, tied_to

_BYTE_ORDERS = {"native": "=", "little": "<", "big": ">"}


class Storage:
    """The base of `FloatStorage` and the others."""

    _dtype: ClassVar[Any]
    _device = "cpu"  # where the tensors that are made on it go

    def __init__(self, source: Any = 0) -> None:
        is_size = isinstance(source, int)
        self._array = np.zeros(source, self._dtype) if is_size else np.array(source, self._dtype)

    @classmethod
    def from_buffer(
        cls, buffer: Any, byte_order: str = "native", count: int = -1, offset: int = 0
    ) -> Storage:
        return cls(
            np.frombuffer(buffer, cls._dtype.newbyteorder(_BYTE_ORDERS[byte_order]), count, offset)
        )

    def size(self) -> int:
        return len(self._array)

    __len__ = size

    def element_size(self) -> int:
        return self._dtype.itemsize

    def __getitem__(self, key: Any) -> Any:
        found = self._array[key]
        return storage_of(found, self._device) if isinstance(key, slice) else found.item()

    def __setitem__(self, key: Any, value: Any) -> None:
        self._array[key] = value

    def fill_(self, value: Any) -> Storage:
        self[:] = value
        return self

    def copy_(self, source: Storage) -> Storage:
        return self.fill_(source._array)

    def tolist(self) -> list[Any]:
        return self._array.tolist()

    def clone(self) -> Storage:
        return storage_of(self._array.copy(), self._device)

    def cpu(self) -> Storage:
        return storage_of(self._array)

    def cuda(self, device: int | None = None) -> Storage:
        return storage_of(self._array, gpu(device))


CLASSES: dict[Any, type[Storage]] = {
    dtype: type(f"{name}Storage", (Storage,), {"_dtype": dtype, "__module__": "torch"})
    for name, dtype in DTYPES.items()
}


def storage_of(array: Any, device: str = "cpu") -> Storage:
    storage = object.__new__(CLASSES[array.dtype])
    storage._array, storage._device = array, device
    return storage


def tensor_on(storage: Storage, offset: int = 0, size: Any = None, stride: Any = None) -> Tensor:
    array, offset = storage._array, operator.index(offset)
    shape = (len(array) - offset,) if size is None else tuple(map(operator.index, size))
    if stride is None:
        stride = [math.prod(shape[k + 1 :]) for k in range(len(shape))]
    steps = tuple(map(operator.index, stride))
    if len(shape) > 32 or len(steps) != len(shape) or min([offset, *shape, *steps]) < 0:
        raise RuntimeError("a tensor has impossible sizes or strides")
    if not shape or 0 in shape:
        return tensor_of(fs.zeros(0, dtype=array.dtype, device=storage._device))
    # What is repeated is expanded afterwards, so no tensor takes more memory than its storage.
    stored = tuple(n if step else 1 for n, step in zip(shape, steps))
    last = offset + sum((n - 1) * step for n, step in zip(shape, steps))
    if last >= len(array) or math.prod(stored) > len(array):
        raise RuntimeError(f"a tensor of size {shape} does not fit in {len(array)} elements")
    strides = [step * array.itemsize if n > 1 else 0 for n, step in zip(shape, steps)]
    view = np.ndarray(stored, array.dtype, array, offset * array.itemsize, strides)
    elements = tied_to(view).to(storage._device)
    return tensor_of(elements if stored == shape else elements.expand(shape))


def layout_of(t: fs.Tensor) -> tuple[Storage, int, tuple[int, ...]]:
    """A tensor's storage, offset and strides."""
    array = t.numpy(copy=False)
    owner = array.base if isinstance(array.base, np.ndarray) else array
    is_dense = owner.dtype == array.dtype and owner.flags.forc and array.flags.aligned
    if not is_dense or any(step < 0 or step % array.itemsize for step in array.strides):
        owner = array = np.array(array, order="C")
    offset = (array.ctypes.data - owner.ctypes.data) // array.itemsize if array.size else 0
    strides = tuple(step // array.itemsize for step in array.strides)
    return storage_of(owner.ravel("K"), t.device), offset, strides

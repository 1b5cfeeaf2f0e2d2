"""GPU memory to and from other libraries, with no copy, in DLPack's capsules."""

import ctypes
import math
from typing import Any

from fusile._backends.cuda.gpu import DeviceBuffer, gpu
from fusile._backends.dlpack import (
    CODES,
    FRESH,
    USED,
    Callback,
    Managed,
    is_valid,
    new_capsule,
    pointer,
    rename,
    tensor_in,
)
from fusile._base import devices
from fusile._base.dtypes import DType
from fusile._base.errors import error
from fusile._graph.node import Shape

_LEGACY_STREAM = 1
_lent: dict[int, Any] = {}  # what each export keeps alive, by its address


@Callback
def _give_back(address: int) -> None:
    del _lent[address]


@Callback
def _drop_capsule(capsule: int) -> None:
    if is_valid(capsule, FRESH):  # nobody took it
        del _lent[pointer(capsule, FRESH)]


for _callback in (_give_back, _drop_capsule, FRESH, USED):  # a consumer may outlive this module
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_callback))


def export(buffer: DeviceBuffer, shape: Shape, dtype: DType) -> Any:
    gpu(buffer.device).wait()  # so that it is ready on any stream
    lengths = (ctypes.c_int64 * len(shape))(*shape)
    kind = CODES[dtype], 8 * dtype.itemsize, 1
    place = buffer.address, devices.DLPACK_CUDA, devices.number_of(buffer.device)
    managed = Managed(*place, len(shape), *kind, lengths, None, 0, None, _give_back)
    _lent[ctypes.addressof(managed)] = managed, lengths, buffer
    return new_capsule(ctypes.addressof(managed), FRESH, _drop_capsule)


class _Loan:
    def __init__(self, managed: Managed, device: str) -> None:
        self._managed, self._gpu = managed, gpu(device)

    def __del__(self, addressof: Any = ctypes.addressof) -> None:
        if self._managed.deleter:
            self._gpu.wait()  # its owner may reuse it at once
            self._managed.deleter(addressof(self._managed))


def borrow(array: Any) -> tuple[DeviceBuffer, Shape, DType]:
    op, capsule = "from_dlpack", array.__dlpack__(stream=_LEGACY_STREAM)
    managed = tensor_in(capsule)
    shape, kind = tuple(managed.shape[: managed.ndim]), (managed.code, managed.bits, managed.lanes)
    dtype = next((t for t, code in CODES.items() if kind == (code, 8 * t.itemsize, 1)), None)
    if dtype is None:
        raise error(BufferError, op, f"unsupported dtype, with (code, bits, lanes) {kind}")
    strides = managed.strides[: len(shape)] if managed.strides and all(shape) else []
    if any(
        shape[a] > 1 and stride != math.prod(shape[a + 1 :]) for a, stride in enumerate(strides)
    ):
        raise error(BufferError, op, "an array on a GPU must be contiguous; copy it first")
    device = devices.canonical(op, f"cuda:{managed.device_number}")
    owner = gpu(device)
    rename(id(capsule), USED)
    address = (managed.data or 0) + managed.byte_offset
    return owner.within(_Loan(managed, device), address), shape, dtype

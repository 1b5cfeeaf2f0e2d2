"""GPU memory to and from other libraries, with no copy, in DLPack's capsules."""

import ctypes
import math
from typing import Any

from fusile._backends.cuda.gpu import DeviceBuffer, gpu
from fusile._base import devices, dtypes
from fusile._base.dtypes import DType
from fusile._base.errors import error
from fusile._graph.node import Shape

_LEGACY_STREAM = 1
_FRESH, _USED = b"dltensor", b"used_dltensor"
_CODES = {t: {"i": 0, "u": 1, "f": 2, "b": 6}.get(t.kind, 4) for t in dtypes.ALL} | {
    dtypes.bfloat16: 4
}
_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class _Managed(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_number", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
        ("context", ctypes.c_void_p),
        ("deleter", _Callback),
    )


def _python(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


_new = _python("PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, _Callback)
_is_valid = _python("PyCapsule_IsValid", ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p)
_pointer = _python("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)
_rename = _python("PyCapsule_SetName", ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p)
_lent: dict[int, Any] = {}  # what each export keeps alive, by its address


@_Callback
def _give_back(address: int) -> None:
    del _lent[address]


@_Callback
def _drop_capsule(capsule: int) -> None:
    if _is_valid(capsule, _FRESH):  # nobody took it
        del _lent[_pointer(capsule, _FRESH)]


for _callback in (_give_back, _drop_capsule, _FRESH, _USED):  # a consumer may outlive this module
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_callback))


def export(buffer: DeviceBuffer, shape: Shape, dtype: DType) -> Any:
    gpu(buffer.device).wait()  # so that it is ready on any stream
    lengths = (ctypes.c_int64 * len(shape))(*shape)
    kind = _CODES[dtype], 8 * dtype.itemsize, 1
    place = buffer.address, devices.DLPACK_CUDA, devices.number_of(buffer.device)
    managed = _Managed(*place, len(shape), *kind, lengths, None, 0, None, _give_back)
    _lent[ctypes.addressof(managed)] = managed, lengths, buffer
    return _new(ctypes.addressof(managed), _FRESH, _drop_capsule)


class _Loan:
    def __init__(self, managed: _Managed, device: str) -> None:
        self._managed, self._gpu = managed, gpu(device)

    def __del__(self, addressof: Any = ctypes.addressof) -> None:
        if self._managed.deleter:
            self._gpu.wait()  # its owner may reuse it at once
            self._managed.deleter(addressof(self._managed))


def borrow(array: Any) -> tuple[DeviceBuffer, Shape, DType]:
    op, capsule = "from_dlpack", array.__dlpack__(stream=_LEGACY_STREAM)
    managed = _Managed.from_address(_pointer(id(capsule), _FRESH))
    shape, kind = tuple(managed.shape[: managed.ndim]), (managed.code, managed.bits, managed.lanes)
    dtype = next((t for t, code in _CODES.items() if kind == (code, 8 * t.itemsize, 1)), None)
    if dtype is None:
        raise error(BufferError, op, f"unsupported dtype, with (code, bits, lanes) {kind}")
    strides = managed.strides[: len(shape)] if managed.strides and all(shape) else []
    if any(
        shape[a] > 1 and stride != math.prod(shape[a + 1 :]) for a, stride in enumerate(strides)
    ):
        raise error(BufferError, op, "an array on a GPU must be contiguous; copy it first")
    device = devices.canonical(op, f"cuda:{managed.device_number}")
    owner = gpu(device)
    _rename(id(capsule), _USED)
    address = (managed.data or 0) + managed.byte_offset
    return owner.within(_Loan(managed, device), address), shape, dtype

"""Devices by any of their names."""

import re
from typing import Any

import numpy as np

from fusile.compat import cupy
from fusile.compat._common import missing
from fusile.compat.chainer.backends import cuda, intel64
from fusile.compat.chainer.backends._device import CpuDevice, Device
from fusile.compat.chainer.backends.cuda import GpuDevice, get_array_module

__all__ = [
    "ChainerxDevice",
    "CpuDevice",
    "Device",
    "GpuDevice",
    "Intel64Device",
    "copyto",
    "cuda",
    "get_array_module",
    "get_device",
    "get_device_from_array",
    "intel64",
    "using_device",
]


class ChainerxDevice(Device):
    """No device is one."""


class Intel64Device(Device):
    """No device is one."""


def get_device(device_spec: Any) -> Device:
    if isinstance(device_spec, Device):
        return device_spec
    if isinstance(device_spec, cuda.Device | cuda.DummyDeviceType):
        device_spec = device_spec.id
    elif isinstance(device_spec, str):
        device_spec = _number_in(device_spec)
    if not isinstance(device_spec, int | np.integer):
        raise TypeError(f"expected a device, its number or its name, got {device_spec!r}")
    return CpuDevice() if device_spec < 0 else GpuDevice.from_device_id(device_spec)


def _number_in(name: str) -> int:
    if name == "@numpy":
        return -1
    if found := re.fullmatch(r"\s*([-+]?\d+)\s*|@cupy:(\d+)", name):
        return int(found[1] or found[2])
    if name == "@intel64" or not name.startswith("@"):
        missing.feature(f"chainer.get_device({name!r}), of ChainerX or iDeep,")
    raise ValueError(f"a device is '@numpy', '@cupy:N' or a number, got {name!r}")


def using_device(device_spec: Any) -> Any:
    return get_device(device_spec).create_context()


def get_device_from_array(*arrays: Any) -> Device:
    return next(filter(None, map(GpuDevice.from_array, arrays)), CpuDevice())


def copyto(dst: Any, src: Any) -> None:
    for x in dst, src:
        if not isinstance(x, np.ndarray | np.generic | cupy.ndarray):
            raise TypeError(f"copyto takes two arrays, got {type(x).__name__}")
    cupy.copyto(dst, src)

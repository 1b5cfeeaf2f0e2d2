"""Devices are interned strings: "cpu", "cuda", and "cuda:1" onwards."""

import re
import sys
from typing import Any

from fusile._base.errors import error

CPU = "cpu"
DLPACK_CUDA = 2  # the type of device, in that protocol
in_use: set[str] = set()  # the GPUs. While there are none, nothing has to look at devices.


class DeviceError(RuntimeError):
    """A device is missing or has failed, or one op was given tensors on two of them."""


def canonical(op: str, device: Any) -> str:
    match = re.fullmatch(r"cpu|cuda(?::(\d{1,4}))?", str(device), re.ASCII)
    if not match:
        raise error(ValueError, op, f"the devices are 'cpu', 'cuda' and 'cuda:N', got {device!r}")
    number = int(match[1] or 0)
    return sys.intern(f"cuda:{number}" if number else match[0].partition(":")[0])


def number_of(device: str) -> int:
    return int(device.partition(":")[2] or 0)

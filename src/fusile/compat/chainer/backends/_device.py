"""What all devices share, and the CPU."""

import contextlib
from typing import Any

import numpy as np

from fusile.compat import cupy


class Device:
    name: Any
    xp: Any
    supported_array_types: tuple[type, ...]

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        library, colon, number = self.name[1:].partition(":")
        return f"<{type(self).__name__} ({library}){colon}{number}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    # Up to Chainer 5, an updater's device was a number, which was negative for the CPU.
    def __int__(self) -> int:
        return int(self.name.partition(":")[2] or -1)

    def __lt__(self, number: int) -> bool:
        return int(self) < number

    def __ge__(self, number: int) -> bool:
        return int(self) >= number

    def __gt__(self, number: int) -> bool:
        return int(self) > number

    def create_context(self) -> Any:
        return contextlib.nullcontext()

    def use(self) -> None:
        pass

    def is_array_supported(self, array: Any) -> bool:
        return isinstance(array, self.supported_array_types)

    def send(self, arrays: Any) -> Any:
        """An array that a list or tuple holds twice is sent once."""
        if not isinstance(arrays, list | tuple):
            return self.send_array(arrays)
        sent = {key: self.send_array(x) for key, x in {id(x): x for x in arrays}.items()}
        return type(arrays)(sent[id(x)] for x in arrays)

    def send_array(self, array: Any) -> Any:
        if array is None:
            return None
        if not isinstance(array, np.ndarray | cupy.ndarray) and not np.isscalar(array):
            raise TypeError(f"only an array can be sent to {self}, got {type(array).__name__}")
        return self._received(array)

    def _received(self, array: Any) -> Any:
        raise NotImplementedError


class CpuDevice(Device):
    name, xp, supported_array_types = "@numpy", np, (np.ndarray,)

    @staticmethod
    def from_array(array: Any) -> "CpuDevice | None":
        return CpuDevice() if isinstance(array, np.ndarray) else None

    def _received(self, array: Any) -> Any:
        return array if isinstance(array, np.ndarray) else cupy.asnumpy(array)

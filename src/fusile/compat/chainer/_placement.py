"""What moves between the CPU and a GPU."""

from typing import Any, Self

from fusile.compat.chainer import backend
from fusile.compat.chainer.backends import cuda


def device_of(on_gpu: bool) -> Any:
    return backend.get_device(cuda.Device().id if on_gpu else -1)


class DeviceResident:
    def _place(self, device: Any) -> None:
        raise NotImplementedError

    def to_device(self, device: Any) -> Self:
        self._place(backend.get_device(device))
        return self

    def to_cpu(self) -> Self:
        return self.to_device(-1)

    def to_gpu(self, device: Any = None) -> Self:
        is_current = device is None or getattr(device, "id", device) == -1
        return self.to_device(device_of(True) if is_current else device)

    def to_intel64(self) -> Self:
        return self.to_device(-1)

"""The GPU's extension. Without one, the CPU stands in for it."""

import sys
from typing import Any

from fusile.compat._common import devices
from fusile.compat.nnabla._ext.cpu import clear_memory_cache, device_synchronize, synchronize
from fusile.compat.nnabla.context import Context

__all__ = [
    "clear_memory_cache",
    "context",
    "device_synchronize",
    "get_device_count",
    "get_devices",
    "init",
    "synchronize",
]

init = sys.modules[__name__]


def context(device_id: Any = 0, type_config: str = "float", **kw: Any) -> Context:
    backends = [f"{name}:{type_config}" for name in ("cudnn", "cuda")]
    return Context([*backends, "cpu:float"], "CudaCachedArray", str(device_id))


def get_device_count() -> int:
    return len(devices.gpus()) or 1


def get_devices() -> list[str]:
    return list(map(str, range(get_device_count())))

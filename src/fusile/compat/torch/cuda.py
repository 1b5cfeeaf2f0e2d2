"""`torch.cuda`. A GPU is optional: what asks for one that is not there runs on the CPU."""

import contextlib
from collections.abc import Iterator
from typing import Any

from fusile.compat._common import devices
from fusile.compat.torch import _creation
from fusile.compat.torch._values import CLASSES, current_gpus

globals().update({kind.__name__: kind for kind in CLASSES.values() if kind.is_cuda})


def is_available() -> bool:
    return bool(devices.gpus())


def device_count() -> int:
    return len(devices.gpus())


def current_device() -> int:
    return current_gpus[-1]


def set_device(device: int) -> None:
    if device >= 0:
        current_gpus[-1] = device


@contextlib.contextmanager
def device(idx: int) -> Iterator[None]:
    current_gpus.append(current_device() if idx < 0 else idx)
    try:
        yield
    finally:
        current_gpus.pop()


def device_of(obj: Any) -> Any:
    return device(obj.get_device() if obj.is_cuda else -1)


def manual_seed(seed: int) -> None:
    """All devices draw from one stream, so this counts only where there is a GPU."""
    if is_available():
        _creation.manual_seed(seed)


manual_seed_all = manual_seed


def synchronize() -> None:
    """A value is computed when it is read, so there is nothing to wait for."""


def empty_cache() -> None:
    """The engine manages its own buffers."""

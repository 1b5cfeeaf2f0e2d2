"""Python's own `multiprocessing`. `_sharing` says how tensors are sent."""

import multiprocessing
from typing import Any


def set_sharing_strategy(new_strategy: str) -> None:
    """Programs call it to save file descriptors, and a copy needs none."""


def __getattr__(name: str) -> Any:
    return getattr(multiprocessing, name)


__path__: list[str] = []

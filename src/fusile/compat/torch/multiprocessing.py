"""Python's own `multiprocessing`. Tensors reach another process as copies."""

import multiprocessing
from typing import Any


def __getattr__(name: str) -> Any:
    return getattr(multiprocessing, name)


__path__: list[str] = []

"""Python's own `multiprocessing`. A tensor that is sent to another process is copied."""

import multiprocessing
from typing import Any


def __getattr__(name: str) -> Any:
    return getattr(multiprocessing, name)


__path__: list[str] = []

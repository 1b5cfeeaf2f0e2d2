"""Comparisons of sizes that the ONNX exporter has to tell from a branch of the program.

An exported model serves every size with one graph. See `_io/onnx/guards.py`.
"""

from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])

HEURISTICS: set[CodeType] = set()


def heuristic(function: _F) -> _F:
    """Marks a choice among graphs. What it picks at some sizes is right, if slower, at all."""
    HEURISTICS.add(function.__code__)
    return function


def is_whole(count: int, length: int) -> bool:
    """Whether a window takes all of an axis. An exported model needs that to hold at all sizes."""
    return count == length


def is_within(stop: int, length: int) -> bool:
    """Whether a window that moves along a table ends inside it. An exported model fails if not."""
    return stop <= length

"""What initialisers are built on."""

import math
from typing import Any


class Initializer:
    """Called with an array, it fills it."""

    def __init__(self, dtype: Any = None) -> None:
        self.dtype = dtype

    def __call__(self, array: Any) -> None:
        raise NotImplementedError


def get_fans(shape: tuple[int, ...]) -> tuple[int, int]:
    """How many inputs reach one output of a weight of this shape, and the reverse."""
    if len(shape) < 2:
        raise ValueError(f"a weight needs at least two axes to have fans, got shape {shape}")
    window = math.prod(shape[2:])
    return shape[1] * window, shape[0] * window

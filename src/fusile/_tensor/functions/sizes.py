"""`x.size`, which is a number in NumPy and a method in PyTorch."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

from fusile._graph.node import SHAPES_REMEMBERED, Shape
from fusile._tensor.live import LiveSize, plain
from fusile._tensor.operands import as_axis


class Size(int):
    """The number of elements in a shape. A call gives the shape, or the length of one axis."""

    _shape: Shape

    def __call__(self, dim: int | None = None) -> Any:
        return lengths(self._shape, dim)

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy takes a subclass of int for int64, which would widen `array / x.size`."""
        numbers = [int(x) if isinstance(x, Size) else x for x in inputs]
        return getattr(ufunc, method)(*numbers, **options)


def lengths(shape: Shape, dim: int | None = None) -> Any:
    """What calling `x.size` gives."""
    return shape if dim is None else shape[as_axis("size", dim, len(shape))]


@lru_cache(SHAPES_REMEMBERED)
def size_of(shape: Shape) -> Size:
    count: Any = math.prod(shape)
    if type(count) is LiveSize:
        return count.counting(shape)  # type: ignore[return-value]
    size = Size(count)
    size._shape = plain(shape)
    return size

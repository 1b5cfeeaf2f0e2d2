"""Arithmetic and indexing, for arrays and variables alike."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fusile.compat.nnabla._graph.calls import Shape, by_type


def _arithmetic(paired: str, scalar: str, change: Callable[[float], float] = float) -> Any:
    def method(self: "Operators", other: Any) -> Any:
        if isinstance(other, Operators):
            return by_type[paired](self, other)
        if isinstance(other, np.ndarray) and other.size != 1:
            raise TypeError(
                f"an operand must be a number, a Variable or an NdArray, got an array of shape "
                f"{other.shape}; use from_numpy_array"
            )
        number = other.item() if isinstance(other, np.ndarray) else other
        return by_type[scalar](self, change(float(number)))

    return method


class Operators:
    __slots__ = ()
    __array_ufunc__ = None  # so that NumPy's numbers leave their operators to these

    @property
    def shape(self) -> Shape:
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.size_from_axis()

    def size_from_axis(self, axis: int = -1) -> int:
        """A negative axis counts every element."""
        return int(np.prod(self.shape[max(axis, 0) :], dtype=np.int64))

    __add__ = __radd__ = _arithmetic("Add2", "AddScalar")
    __mul__ = __rmul__ = _arithmetic("Mul2", "MulScalar")
    __sub__ = _arithmetic("Sub2", "AddScalar", operator.neg)
    __truediv__ = _arithmetic("Div2", "MulScalar", lambda x: 1 / x if x else np.inf)
    __pow__ = _arithmetic("Pow2", "PowScalar")
    __rsub__ = _arithmetic("Sub2", "RSubScalar")
    __rtruediv__ = _arithmetic("Div2", "RDivScalar")
    __rpow__ = _arithmetic("Pow2", "RPowScalar")

    def __pos__(self) -> Any:
        return self

    def __neg__(self) -> Any:
        return self * -1

    def __matmul__(self, other: Any) -> Any:
        """NumPy's rule."""
        if not isinstance(other, Operators):
            return NotImplemented
        if self.ndim == other.ndim == 2:
            return by_type["Affine"](self, other)
        if not self.ndim or not other.ndim:
            raise ValueError(f"@ needs at least one axis, got {self.shape} and {other.shape}")
        if type(self) is not type(other):  # it runs at once, so no step may wait in a graph
            return self._as_array() @ other._as_array()
        if other.ndim == 1:
            return (self @ other[:, None])[..., 0]
        if self.ndim == 1:
            return (self[None] @ other)[..., 0, :]
        return by_type["BatchMatmul"](self, other)

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        if all(x is None or x is ... or isinstance(x, slice | int | np.integer) for x in parts):
            return self._sliced(parts)
        return by_type["GatherNd"](self, self._coordinates(parts))

    def _sliced(self, parts: tuple[Any, ...]) -> Any:
        shape = np.broadcast_to(0, self.shape)[parts].shape  # NumPy checks the key, too
        named = [x for x in parts if x is not None]
        gap = named.index(...) if ... in named else len(named)
        before, after = named[:gap], named[gap + 1 :]
        named = before + [slice(None)] * (self.ndim - len(before) - len(after)) + after
        spans = [x if isinstance(x, slice) else slice(x, x + 1 or None) for x in named]
        bounds = ([getattr(x, part) for x in spans] for part in ("start", "stop", "step"))
        sliced = by_type["Slice"](self, *bounds)
        return sliced if sliced.shape == shape else by_type["Reshape"](sliced, shape)

    def _coordinates(self, parts: tuple[Any, ...]) -> Any:
        """Of the elements or rows that a key picks, along a new first axis."""
        parts = tuple(x._as_key() if isinstance(x, Operators) else x for x in parts)
        if all(isinstance(x, Operators) for x in parts):
            return by_type["Stack"](*parts)
        if any(isinstance(x, Operators) for x in parts):
            raise IndexError("if one index is a Variable or an NdArray, all must be")
        is_leading = all(isinstance(x, list | tuple | np.ndarray | int) for x in parts)
        count = sum(np.ndim(x) if np.asarray(x).dtype == bool else 1 for x in parts)
        shape = self.shape[:count] if is_leading else self.shape
        grids = np.indices(shape, sparse=True)
        return np.stack([np.broadcast_to(grid, shape)[parts] for grid in grids])

    def _as_array(self) -> "Operators":
        return self

    def _as_key(self) -> Any:
        """A mask is read now, since it decides a shape."""
        raise NotImplementedError

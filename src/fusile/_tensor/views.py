"""A view is a chain of steps from a base. Each step can be read through, and written through."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from fusile._base.dtypes import int64
from fusile._base.errors import error
from fusile._graph.heuristics import is_whole, is_within
from fusile._graph.indexing import gather, scatter, start_of, update, window
from fusile._graph.movement import expand, inverse, move_axis, permute, reshape
from fusile._graph.node import Node, Shape, mode
from fusile._graph.sources import detach, iota
from fusile._tensor.live import LiveSize, larger, live_scalar, live_size, smaller

Strides: TypeAlias = tuple[int, ...]
Steps: TypeAlias = tuple[tuple[int, int], ...]


# What is taken of one axis: its start, how many elements, and the step between them.
Span: TypeAlias = tuple[int, int, int]

_ALL = slice(None)


def sliced(item: slice, length: int) -> Span:
    """What a slice takes of an axis. Its ends and the length may be symbolic."""
    if mode.trace is None:
        taken = range(length)[item]
        return taken.start, len(taken), taken.step
    step = 1 if item.step is None else operator.index(item.step)
    # A slice that is cut short has another graph, so a replay needs a guard on that in any case.
    is_guarded = mode.trace.jit is not None and mode.trace.jit.is_for_replay
    least, most = (min, max) if is_guarded else (smaller, larger)
    low, high = (0, length) if step > 0 else (-1, length - 1)

    ends: Any = [None if end is None else live_size(end) for end in (item.start, item.stop)]
    is_moving = type(length) is int and all(type(end) is LiveSize for end in ends)
    if is_moving and step == 1 and 0 <= ends[0] <= ends[1] and is_within(ends[1], length):
        return ends[0], ends[1] - ends[0], 1

    def place(end: Any, default: int) -> int:
        if end is None:
            return default
        return least(end, high) if end >= 0 else most(end + length, low)

    first, last = (low, high) if step > 0 else (high, low)
    start, stop = place(ends[0], first), place(ends[1], last)
    reach = stop - start if step > 0 else start - stop
    return start, most((reach + abs(step) - 1) // abs(step), 0), step


class Strided:
    """Any mix of basic indexing, flipping, transposing, and adding or removing unit axes.

    Such steps compose into one, so `x.T[i][j] = v` writes a single window of `x`.
    """

    __slots__ = ("_known_window", "axes", "ranges", "shape", "source")

    def __init__(
        self, source: Shape, ranges: tuple[Span, ...], axes: tuple[int | None, ...], shape: Shape
    ) -> None:
        self.source, self.shape = source, shape
        self.ranges = ranges  # what is taken of each source axis
        self.axes = axes  # the source axis behind each axis, or None for a new one
        self._known_window: Any = None

    def __eq__(self, other: object) -> bool:
        mine = self.source, self.ranges, self.axes
        return isinstance(other, Strided) and mine == (other.source, other.ranges, other.axes)

    @staticmethod
    @lru_cache(1024)
    def whole(shape: Shape) -> Strided:
        return Strided(shape, tuple([(0, n, 1) for n in shape]), tuple(range(len(shape))), shape)

    @staticmethod
    def row(shape: Shape, index: int) -> Strided:
        return Cut(shape, 0, index, shape[1:])

    def permuted(self, order: Sequence[int]) -> Strided:
        axes = tuple(map(self.axes.__getitem__, order))
        return Strided(self.source, self.ranges, axes, tuple(map(self.shape.__getitem__, order)))

    def flipped(self, along: Sequence[int]) -> Strided:
        ranges, axes = list(self.ranges), self.axes
        for axis in [a for k in along if (a := axes[k]) is not None]:
            start, count, step = ranges[axis]
            ranges[axis] = start + (count - 1) * step, count, -step
        return Strided(self.source, tuple(ranges), axes, self.shape)

    def with_unit_axes(self, shape: Shape) -> Strided:
        others = iter([axis for axis, n in zip(self.axes, self.shape) if n != 1])
        axes = tuple([None if n == 1 else next(others) for n in shape])
        return Strided(self.source, self.ranges, axes, shape)

    def indexed(self, key: Sequence[Any]) -> Strided | None:
        """`key` covers each axis, with integers in range. None if a new axis would be emptied."""
        ranges, axes, shape = list(self.ranges), [], []
        remaining = iter(self.axes)
        for item in key:
            axis = None if item is None else next(remaining)
            start, count, step = (0, 1, 1) if axis is None else ranges[axis]
            if type(item) is slice and item != _ALL:
                first, count, stride = sliced(item, count)
                if axis is None and not count:
                    return None
                start, step = start + first * step, step * stride
            elif item is not None and type(item) is not slice:
                if axis is not None:
                    ranges[axis] = start + (item + count if item < 0 else item) * step, 1, 1
                continue
            axes.append(axis)
            shape.append(count)
            if axis is not None:
                ranges[axis] = start, count, step
        return Strided(self.source, tuple(ranges), tuple(axes), tuple(shape))

    def _window(self) -> tuple[Shape, Steps, list[Node], Shape]:
        if self._known_window is None:
            firsts, sizes, strides = zip(*self.ranges) if self.source else ((), (), ())
            steps, order = _geometry(self.source, sizes, strides, self.axes)
            starts = []
            for axis, _ in steps:
                starts.append(start_of(self.source, axis, firsts[axis] if sizes[axis] else 0))
            self._known_window = sizes, steps, starts, order
        return self._known_window

    def read(self, x: Node) -> Node:
        sizes, steps, starts, order = self._known_window or self._window()
        return reshape(permute(window(x, sizes, steps, starts), order), self.shape)

    def write(self, x: Node, value: Node) -> Node:
        sizes, steps, starts, order = self._window()
        value = permute(reshape(value, tuple([sizes[a] for a in order])), inverse(order))
        return update(x, value, steps, starts, "set")

    def of_array(self, array: Any) -> Any:
        sizes, _, _, order = self._window()
        ends = [(start, start + count * step, step) for start, count, step in self.ranges]
        key = [slice(start, stop if stop >= 0 else None, step) for start, stop, step in ends]
        key = [taken if n else slice(0) for taken, n in zip(key, sizes)]
        return array[(*key, ...)].transpose(order).reshape(self.shape, copy=False)

    def strides(self, source: Strides, shape: Shape) -> Strides:
        return tuple(0 if a is None else source[a] * self.ranges[a][2] for a in self.axes)


class Cut(Strided):
    """An index or a slice along one axis. It is cheap to make, since there may be thousands."""

    __slots__ = ("axis", "item")

    def __init__(self, source: Shape, axis: int, item: int | slice, shape: Shape) -> None:
        self.source, self.axis, self.item, self.shape = source, axis, item, shape
        self._known_window = None

    @property
    def ranges(self) -> tuple[Span, ...]:  # type: ignore[override]
        ranges, item = list(Strided.whole(self.source).ranges), self.item
        length = self.source[self.axis]
        ranges[self.axis] = sliced(item, length) if isinstance(item, slice) else (item, 1, 1)
        return tuple(ranges)

    @property
    def axes(self) -> tuple[int | None, ...]:  # type: ignore[override]
        axes, axis = Strided.whole(self.source).axes, self.axis
        return axes if type(self.item) is slice else axes[:axis] + axes[axis + 1 :]

    def of_array(self, array: Any) -> Any:
        if self.axis:
            return array[(*(slice(None),) * self.axis, self.item, ...)]
        return array[self.item, ...]


@lru_cache(4096)
def _geometry(
    source: Shape, sizes: Shape, strides: Strides, axes: tuple[int | None, ...]
) -> tuple[Steps, Shape]:
    """A window's steps, and then the order of its axes. Neither depends on where it starts."""
    taken = [step if step != 1 and n not in (0, 1) else 1 for n, step in zip(sizes, strides)]
    cut = [a for a, step in enumerate(taken) if step != 1 or not is_whole(sizes[a], source[a])]
    steps = tuple([(a, taken[a]) for a in cut])
    moved = iter([a for a in axes if a is not None and sizes[a] != 1])
    order = tuple([a if n == 1 else next(moved) for a, n in enumerate(sizes)])
    return steps, order


@dataclass(slots=True)
class Offset:
    """A stretch of one axis, whose start may be a number that `jit` keeps up to date."""

    shape: Shape
    axis: int
    start: Any

    def read(self, x: Node) -> Node:
        return window(x, self.shape, [(self.axis, 1)], [live_scalar(self.start, int64)])

    def write(self, x: Node, value: Node) -> Node:
        return update(x, value, [(self.axis, 1)], [live_scalar(self.start, int64)], "set")

    def of_array(self, array: Any) -> Any:
        return array[
            (slice(None),) * self.axis + (slice(self.start, self.start + self.shape[self.axis]),)
        ]

    def strides(self, source: Strides, shape: Shape) -> Strides:
        return source


@dataclass(slots=True)
class Reshaped:
    shape: Shape

    def read(self, x: Node) -> Node:
        return reshape(x, self.shape)

    def write(self, x: Node, value: Node) -> Node:
        return reshape(value, x.shape)

    def of_array(self, array: Any) -> Any:
        return array.reshape(self.shape, copy=False)

    def strides(self, source: Strides, shape: Shape) -> Strides:
        strides = reshaped_strides(shape, source, self.shape)
        assert strides is not None
        return strides


@dataclass(slots=True)
class Expanded:
    shape: Shape

    def read(self, x: Node) -> Node:
        return expand(x, self.shape)

    def write(self, x: Node, value: Node) -> Node:
        if x.size != value.size:
            message = f"a broadcast of {x.shape} to {self.shape} is read-only; copy it first"
            raise error(ValueError, "write", message)
        return reshape(value, x.shape)

    def of_array(self, array: Any) -> Any:
        return np.broadcast_to(array, self.shape)

    def strides(self, source: Strides, shape: Shape) -> Strides:
        kept = tuple(0 if n == 1 else stride for n, stride in zip(shape, source))
        return (0,) * (len(self.shape) - len(shape)) + kept


class ReadOnly(Expanded):
    """All of a copy, in which a write would be lost."""

    def write(self, x: Node, value: Node) -> Node:
        raise error(ValueError, "write", "the parts of a complex tensor are read-only copies")


@dataclass(slots=True)
class Diagonal:
    """The diagonal of the last two axes, which have the same length."""

    shape: Shape

    def _picks(self) -> tuple[list[int], list[Node]]:
        return [len(self.shape) - 1, len(self.shape)], [iota(self.shape[-1])] * 2

    def read(self, x: Node) -> Node:
        return move_axis(gather(x, *self._picks()), 0, len(self.shape) - 1)

    def write(self, x: Node, value: Node) -> Node:
        return scatter(x, move_axis(value, value.ndim - 1, 0), *self._picks(), "set")

    def of_array(self, array: Any) -> Any:
        return np.einsum("...ii->...i", array)  # unlike `diagonal`, it is writable

    def strides(self, source: Strides, shape: Shape) -> Strides:
        return (*source[:-2], source[-2] + source[-1])


@dataclass(slots=True)
class Detached:
    shape: Shape

    def read(self, x: Node) -> Node:
        return detach(x)

    def write(self, x: Node, value: Node) -> Node:
        return value

    def of_array(self, array: Any) -> Any:
        return array

    def strides(self, source: Strides, shape: Shape) -> Strides:
        return source


ViewStep: TypeAlias = Strided | Offset | Reshaped | Expanded | Diagonal | Detached


def dense_strides(shape: Shape) -> Strides:
    return tuple(math.prod(shape[a + 1 :]) for a in range(len(shape)))


def view_strides(base: Shape, view: Sequence[ViewStep]) -> Strides:
    """The strides, in elements, that NumPy would give the view."""
    shape, strides = base, dense_strides(base)
    for step in view:
        shape, strides = step.shape, step.strides(strides, shape)
    return strides


def reshaped_strides(shape: Shape, strides: Strides, new_shape: Shape) -> Strides | None:
    """The strides after a reshape, or None where NumPy would have to copy."""
    if 0 in shape:
        return dense_strides(new_shape)
    runs: list[tuple[int, int]] = []  # evenly spaced stretches, as (length, stride)
    for n, stride in zip(shape, strides):
        if n != 1:
            joins = runs and runs[-1][1] == n * stride
            runs.append((runs.pop()[0] * n if joins else n, stride))
    result, length, stride = [], 1, 0
    for n in reversed(new_shape):
        if length == 1 and n != 1:
            length, stride = runs.pop()
        if length % n:
            return None
        result.append(stride)
        length, stride = length // n, stride * n
    return tuple(reversed(result))

"""Functions that rearrange axes. They give views wherever NumPy's do."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from fusile._base.errors import error
from fusile._graph import elementwise, movement
from fusile._graph.node import Shape
from fusile._tensor import storage
from fusile._tensor.functions.arguments import Axes, Operand
from fusile._tensor.indexing import slices_along
from fusile._tensor.live import smaller
from fusile._tensor.operands import (
    as_axes,
    as_axis,
    as_int,
    as_shape,
    as_size,
    as_tensor,
    is_several,
)
from fusile._tensor.storage import permuted, read, reshaped, wrap
from fusile._tensor.tracing import note_layout, note_squeeze
from fusile._tensor.views import dense_strides, view_strides

if TYPE_CHECKING:
    from fusile._tensor.tensor import Tensor


def element_strides(x: Tensor) -> tuple[int, ...]:
    note_layout(x)
    return dense_strides(x.shape) if x._base is None else view_strides(x._base.shape, x._view)


def is_contiguous(x: Tensor) -> bool:
    """Whether the elements lie in row-major order with no gaps."""
    strides = zip(x.shape, element_strides(x), dense_strides(x.shape))
    return not x.size or all(n == 1 or actual == dense for n, actual, dense in strides)


def as_sizes(op: str, shape: Any) -> list[int]:
    """A shape that may still have -1 in it."""
    return [as_size(op, n, "a size") for n in (shape if is_several(shape) else (shape,))]


def resolved_shape(op: str, x: Tensor, shape: Any) -> Shape:
    given = as_sizes(op, shape)
    sizes, size = given.copy(), x.size
    if sizes.count(-1) == 1 and (known := -math.prod(sizes)) > 0:
        sizes[sizes.index(-1)] = size // known
    if math.prod(sizes) != size or any(n < 0 for n in sizes):
        raise error(ValueError, op, f"cannot reshape {x.shape} to {tuple(given)}")
    return tuple(sizes) if size else as_shape(op, sizes)


def reshape(x: Operand, /, shape: Any, *, copy: bool | None = None) -> Tensor:
    """The same elements in another shape, as a view if possible. One size may be -1."""
    x = as_tensor("reshape", x)
    shape = resolved_shape("reshape", x, shape)
    if not copy and (view := reshaped(x, shape)) is not None:
        return view
    if copy is False:
        message = f"this view of shape {x.shape} cannot take shape {shape} without a copy"
        raise error(ValueError, "reshape", message)
    return wrap(movement.reshape(read(x), shape))


def ravel(x: Operand, /) -> Tensor:
    """The elements along one axis: a view if `x` is contiguous, and otherwise a copy."""
    x = as_tensor("ravel", x)
    return reshape(x, (x.size,), copy=None if is_contiguous(x) else True)


def flatten(x: Operand, /, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """With the axes from `start_dim` to `end_dim` merged into one, as a view if possible."""
    x = as_tensor("flatten", x)
    shape = x.shape or (1,)
    first, last = (as_axis("flatten", axis, len(shape)) for axis in (start_dim, end_dim))
    if first > last:
        raise error(ValueError, "flatten", f"axis {start_dim} comes after axis {end_dim}")
    merged = (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :])
    return reshape(x, merged)


def expand_dims(x: Operand, /, axis: Axes = 0) -> Tensor:
    """A view with new axes of length 1, at these positions in the result."""
    x = as_tensor("expand_dims", x)
    axes = axis if isinstance(axis, tuple | list) else (axis,)
    ndim, sizes = x.ndim + len(axes), iter(x.shape)
    new = as_axes("expand_dims", axes, ndim)
    return reshape(x, [1 if a in new else next(sizes) for a in range(ndim)])


def squeeze(x: Operand, /, axis: Axes = None) -> Tensor:
    """A view without these axes of length 1, or without any."""
    x = as_tensor("squeeze", x)
    axes = as_axes("squeeze", axis, x.ndim)
    if axis is not None and any(x.shape[a] != 1 for a in axes):
        raise error(ValueError, "squeeze", f"axis {axis} of shape {x.shape} has a length besides 1")
    return squeezed(x, axes)


def squeezed(x: Tensor, axes: Shape) -> Tensor:
    """A view without those of these axes whose length is 1."""
    kept = [a for a, n in enumerate(x.shape) if a not in axes or n != 1]
    result = reshape(x, [x.shape[a] for a in kept])
    note_squeeze(result, [k for k, a in enumerate(kept) if a in axes])
    return result


def _reordered(op: str, x: Tensor, axes: Any) -> Tensor:
    order = as_axes(op, axes, x.ndim)
    if len(order) != x.ndim:
        message = f"needs an order for all axes of {x.shape}, got {axes}; swapaxes exchanges two"
        raise error(ValueError, op, message)
    return permuted(x, order)


def permute_dims(x: Operand, /, axes: Any) -> Tensor:
    """A view with the axes in another order."""
    return _reordered("permute_dims", as_tensor("permute_dims", x), axes)


def transpose(x: Operand, /, axes: Any = None) -> Tensor:
    """A view with the axes in another order, by default reversed."""
    x = as_tensor("transpose", x)
    return permuted(x, range(x.ndim)[::-1]) if axes is None else _reordered("transpose", x, axes)


def swapaxes(x: Operand, /, axis1: int, axis2: int) -> Tensor:
    """A view with two axes exchanged."""
    x = as_tensor("swapaxes", x)
    order = list(range(x.ndim))
    a, b = as_axis("swapaxes", axis1, x.ndim), as_axis("swapaxes", axis2, x.ndim)
    order[a], order[b] = b, a
    return permuted(x, order)


def moveaxis(x: Operand, source: Any, destination: Any, /) -> Tensor:
    """A view with some axes moved, and the others in their old order."""
    x = as_tensor("moveaxis", x)
    moved, places = as_axes("moveaxis", source, x.ndim), as_axes("moveaxis", destination, x.ndim)
    if len(moved) != len(places):
        raise error(ValueError, "moveaxis", f"cannot move axes {source} to {destination}")
    arrivals, others = dict(zip(places, moved)), (a for a in range(x.ndim) if a not in moved)
    return permuted(x, [arrivals[a] if a in arrivals else next(others) for a in range(x.ndim)])


def flip(x: Operand, /, axis: Axes = None) -> Tensor:
    """A view with these axes, or all of them, running backwards."""
    x = as_tensor("flip", x)
    return storage.flipped(x, as_axes("flip", axis, x.ndim))


def broadcast_shapes(*shapes: Any) -> Shape:
    """The shape that these shapes broadcast to."""
    checked = [as_shape("broadcast_shapes", shape) for shape in shapes]
    return elementwise.broadcast_shapes("broadcast_shapes", *checked) if checked else ()


def broadcast_view(op: str, x: Tensor, shape: Any) -> Tensor:
    shape = as_shape(op, shape)
    if x.ndim > len(shape) or any(n not in (1, m) for n, m in zip(x.shape[::-1], shape[::-1])):
        raise error(ValueError, op, f"cannot broadcast shape {x.shape} to {shape}")
    return storage.broadcast(x, shape)


def broadcast_to(x: Operand, /, shape: Any) -> Tensor:
    """A read-only view that repeats `x` to fill `shape`."""
    return broadcast_view("broadcast_to", as_tensor("broadcast_to", x), shape)


def broadcast_arrays(*arrays: Operand) -> tuple[Tensor, ...]:
    """Views of the tensors, broadcast to one shape."""
    tensors = [as_tensor("broadcast_arrays", x) for x in arrays]
    shapes = [x.shape for x in tensors] or [()]
    shape = elementwise.broadcast_shapes("broadcast_arrays", *shapes)
    return tuple(storage.broadcast(x, shape) for x in tensors)


def unstack(x: Operand, /, axis: int = 0) -> tuple[Tensor, ...]:
    """A view for each position along `axis`."""
    x = as_tensor("unstack", x)
    axis = as_axis("unstack", axis, x.ndim)
    return tuple(slices_along(x, axis, range(x.shape[axis])))


def _count(op: str, parts: Any) -> int:
    count = as_int(op, parts, "the number of parts")
    if count < 1:
        raise error(ValueError, op, f"the number of parts must be positive, got {count}")
    return count


def cut(x: Tensor, axis: int, cuts: Any) -> list[Tensor]:
    bounds = pairwise([0, *cuts, x.shape[axis]])
    return list(slices_along(x, axis, [slice(start, stop) for start, stop in bounds]))


def _split(op: str, x: Operand, parts: Any, axis: int, evenly: bool) -> list[Tensor]:
    x = as_tensor(op, x)
    axis = as_axis(op, axis, x.ndim)
    if is_several(parts):
        return cut(x, axis, [as_size(op, at, "a position") for at in parts])
    count = _count(op, parts)
    length, longer = divmod(x.shape[axis], count)
    if evenly and longer:
        message = f"axis {axis} of {x.shape} has no {count} equal parts; array_split allows that"
        raise error(ValueError, op, message)
    return cut(x, axis, [k * length + smaller(k, longer) for k in range(1, count)])


def split(x: Operand, /, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """Views of a number of equal parts, or of the parts between some positions."""
    return _split("split", x, indices_or_sections, axis, True)


def array_split(x: Operand, /, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """Like `split`, but the first parts may be longer by one."""
    return _split("array_split", x, indices_or_sections, axis, False)


def chunk(x: Operand, /, chunks: int, axis: int = 0) -> tuple[Tensor, ...]:
    """Views of at most `chunks` parts, of which only the last may be shorter."""
    x, count = as_tensor("chunk", x), _count("chunk", chunks)
    axis = as_axis("chunk", axis, x.ndim)
    length = -(-x.shape[axis] // count)
    count = min(count, x.shape[axis]) if length else count
    cuts = [k * length for k in range(1, count) if not length or k * length < x.shape[axis]]
    return tuple(cut(x, axis, cuts))

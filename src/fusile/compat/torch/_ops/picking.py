"""Reading and writing by index or by mask. The forms that write give a changed copy."""

from typing import Any

import fusile as fs
from fusile import Tensor
from fusile.compat.torch._ops.shapes import along
from fusile.compat.torch._ops.table import fitted, number_for, op, same_type


def _mask(input: Tensor, mask: Tensor) -> Tensor:
    if mask.dtype != fs.uint8:
        raise TypeError(f"a mask must be a ByteTensor, got {mask.dtype}")
    return fitted(input, mask) != 0


def _corner(x: Tensor, index: Tensor, dim: int | None) -> Tensor:
    """The part of `x` that an index of this size reaches, with all of the axis `dim`."""
    if index.ndim != x.ndim:
        raise RuntimeError(f"an index of size {index.shape} does not fit size {x.shape}")
    key = [slice(n) for n in index.shape]
    if dim is not None:
        key[dim] = slice(None)
    return x if all(k.stop in (None, n) for k, n in zip(key, x.shape)) else x[tuple(key)]


def _slices(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    same_type(input, source)
    shape = list(input.shape)
    shape[dim] = index.size
    return source.reshape(shape)


op("take", tensors=2)(lambda input, indices: fs.take(input, indices))


@op(tensors=2)
def _index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    if index.ndim != 1:
        raise RuntimeError(f"the index must be a vector, got size {index.shape}")
    return fs.take(input, index, dim)


@op(tensors=2)
def _gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    return fs.take_along_axis(_corner(input, index, dim), index, dim)


@op(tensors=3, in_place=True)
def _scatter(input: Tensor, dim: int, index: Tensor, src: Any = None, value: Any = None) -> Tensor:
    if isinstance(src, Tensor):
        same_type(input, src)
        values = _corner(src, index, None)
    else:
        values = number_for(input, value if src is None else src)
    result = input.copy()
    fs.put_along_axis(_corner(result, index, dim), index, values, dim)
    return result


@op(tensors=3, in_place=True)
def _scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    same_type(input, src)
    places = _gather(fs.arange(input.size).reshape(input.shape), dim, index)
    return _put(input, places, _corner(src, index, None), True)


@op(tensors=3, in_place=True)
def _put(input: Tensor, indices: Tensor, tensor: Tensor, accumulate: bool = False) -> Tensor:
    write = _index_add if accumulate else _index_copy
    return write(input.reshape(-1), 0, indices.reshape(-1), tensor).reshape(input.shape)


@op(tensors=3, in_place=True)
def _index_add(input: Tensor, dim: int, index: Tensor, tensor: Tensor) -> Tensor:
    return fs.index_add(input, dim, index, _slices(input, dim, index, tensor))


@op(tensors=3, in_place=True)
def _index_copy(input: Tensor, dim: int, index: Tensor, tensor: Tensor) -> Tensor:
    result = input.copy()
    result[along(input, dim, index)] = _slices(input, dim, index, tensor)
    return result


@op(tensors=2, in_place=True)
def _index_fill(input: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    result = input.copy()
    result[along(input, dim, index)] = number_for(input, value)
    return result


@op(tensors=2, in_place=True)
def _masked_fill(input: Tensor, mask: Tensor, value: Any) -> Tensor:
    return input.masked_fill(_mask(input, mask), number_for(input, value))


@op("masked_scatter", "masked_copy", tensors=3, in_place=True)
def _masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    same_type(input, source)
    chosen = fs.broadcast_to(_mask(input, mask), input.shape)
    places = fs.cumsum(chosen.reshape(-1)).reshape(input.shape) - 1
    return fs.where(chosen, fs.take(source, fs.where(chosen, places, 0)), input)


@op(tensors=2)
def _masked_select(input: Tensor, mask: Tensor) -> Tensor:
    values, chosen = fs.broadcast_arrays(input, _mask(input, mask))
    return values[chosen]


@op()
def _nonzero(input: Tensor) -> Tensor:
    return fs.stack(fs.nonzero(input), axis=1)

"""Views, joining and splitting."""

import math
from collections.abc import Sequence
from typing import Any

import fusile as fs
from fusile import Tensor
from fusile.compat.torch._ops.table import op, same_type, sizes_of

op("clone")(fs.Tensor.copy)
op("contiguous")(fs.Tensor.contiguous)
op("view")(lambda input, *sizes: input.view(sizes_of(sizes)))
op("expand")(lambda input, *sizes: input.expand(sizes_of(sizes)))
op("permute")(lambda input, *dims: input.permute(sizes_of(dims)))
op("transpose")(lambda input, dim0, dim1: fs.swapaxes(input, dim0, dim1))
op("unsqueeze")(lambda input, dim: fs.expand_dims(input, dim))
op("diag")(lambda input, diagonal=0: fs.diag(input, diagonal).copy())
op("triu", in_place=True)(lambda input, diagonal=0: fs.triu(input, diagonal))
op("tril", in_place=True)(lambda input, diagonal=0: fs.tril(input, diagonal))
op("zeros_like")(fs.zeros_like)
op("ones_like")(fs.ones_like)


@op()
def _t(input: Tensor) -> Tensor:
    if input.ndim != 2:
        raise RuntimeError(f"t() needs 2 dimensions, got size {input.shape}")
    return input.T


@op()
def _squeeze(input: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return input.view([n for n in input.shape if n != 1] or [1])
    return fs.squeeze(input, dim) if _length(input, dim) == 1 and input.ndim > 1 else input[...]


def _length(input: Tensor, dim: int) -> int:
    if not -input.ndim <= dim < input.ndim:
        raise RuntimeError(f"dimension {dim} is out of range for size {input.shape}")
    return input.shape[dim]


def along(input: Tensor, dim: int, index: Any) -> tuple[Any, ...]:
    """The key that applies `index` to one axis."""
    _length(input, dim)
    return (*[slice(None)] * (dim % input.ndim), index)


@op()
def _select(input: Tensor, dim: int, index: int) -> Tensor:
    return input[along(input, dim, index)]


@op()
def _narrow(input: Tensor, dimension: int, start: int, length: int) -> Tensor:
    if not 0 <= start <= start + length <= _length(input, dimension):
        raise RuntimeError(f"{length} from {start} are out of range for size {input.shape}")
    return input[along(input, dimension, slice(start, start + length))]


@op()
def _split(tensor: Tensor, split_size: int, dim: int = 0) -> list[Tensor]:
    starts = range(0, _length(tensor, dim), split_size)
    return [tensor[along(tensor, dim, slice(k, k + split_size))] for k in starts]


@op()
def _chunk(tensor: Tensor, chunks: int, dim: int = 0) -> list[Tensor]:
    return _split(tensor, math.ceil(_length(tensor, dim) / chunks), dim)


@op()
def _unbind(tensor: Tensor, dim: int = 0) -> Sequence[Tensor]:
    return fs.unstack(tensor, axis=dim)


@op()
def _repeat(input: Tensor, *sizes: Any) -> Tensor:
    if len(counts := sizes_of(sizes)) < input.ndim:
        raise RuntimeError(f"{len(counts)} repeats are too few for size {input.shape}")
    return fs.tile(input, counts).copy()


@op()
def _unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    if not 0 < size <= (length := _length(input, dimension)):
        raise RuntimeError(f"a window of {size} does not fit in a length of {length}")
    windows = fs.arange(0, length - size + 1, step)[:, None] + fs.arange(size)
    copied = fs.moveaxis(fs.take(input, windows, dimension), dimension % input.ndim + 1, -1)
    return copied.expand(2, *copied.shape)[0]  # read-only, since a write would miss `input`


@op(tensors=0)
def _cat(seq: Sequence[Tensor], dim: int = 0) -> Tensor:
    same_type(*seq)
    return fs.concat([x for x in seq if x.size] or seq[:1], axis=dim).copy()


@op(tensors=0)
def _stack(sequence: Sequence[Tensor], dim: int = 0) -> Tensor:
    same_type(*sequence)
    return fs.stack(sequence, axis=dim).copy()

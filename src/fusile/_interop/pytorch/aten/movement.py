"""Views, joins and padding."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import fusile as fs
from fusile._graph.elementwise import paired
from fusile._interop.pytorch.aten.operands import as_type
from fusile._interop.pytorch.aten.table import Like, row, rows
from fusile._tensor.functions.windows import windows
from fusile._tensor.storage import permuted, read, view_of, wrap
from fusile._tensor.views import Reshaped
from fusile.nn import functional as F


@row("view.default _unsafe_view _reshape_alias unsqueeze squeeze alias")
def _reshaped(x: fs.Tensor, *_: Any, like: Like) -> fs.Tensor:
    """Always a view: PyTorch's strides allow it, whatever fusile's would be."""
    return view_of(x, Reshaped(like.shape))


def along(x: fs.Tensor, axis: int, index: Any) -> fs.Tensor:
    return x[(*[slice(None)] * (axis % x.ndim), index)]


@row("split_with_sizes")
def _split(x: fs.Tensor, sizes: Sequence[Any], axis: int) -> list[fs.Tensor]:
    return [along(x, axis, slice(end - n, end)) for n, end in zip(sizes, accumulate(sizes))]


@row("cat")
def _cat(parts: Sequence[fs.Tensor], axis: int, *, like: Like) -> fs.Tensor:
    """An empty vector may stand among tensors of any rank."""
    rank = max(x.ndim for x in parts)
    joined = [as_type(x, like.dtype) for x in parts if x.ndim == rank]
    return fs.concat(joined, axis)


@row("constant_pad_nd")
def _pad(x: fs.Tensor, widths: Sequence[Any], value: Any) -> fs.Tensor:
    return F.pad(x, widths, "constant", value)


def _written(x: fs.Tensor, part: Callable[[fs.Tensor], fs.Tensor], value: fs.Tensor) -> fs.Tensor:
    """A copy, with `value` in one of its views."""
    part(x := x.copy()).copy_(as_type(value, x.dtype))
    return x


@row("diag_embed")
def _diag_embed(x: fs.Tensor, offset: int, *axes: int, like: Like) -> fs.Tensor:
    zeros = fs.zeros(like.shape, dtype=x.dtype, device=like.device)
    return _written(zeros, lambda y: fs.diagonal(y, offset, *axes), x)


def _unfolded(x: fs.Tensor, axis: int, size: int, step: int) -> fs.Tensor:
    if not x.ndim:
        return x.reshape(1)[:size]
    return fs.moveaxis(windows(fs.moveaxis(x, axis, -1), [size], [step], [1]), -1, axis % x.ndim)


rows(
    {
        "permute": lambda x, order: permuted(x, [a % x.ndim for a in order]),
        "transpose.int": lambda x, a, b: fs.swapaxes(x, a, b) if x.ndim else x[...],
        "t": lambda x: permuted(x, range(x.ndim)[::-1]),
        "expand": lambda x, *_, like: fs.broadcast_to(x, like.shape),
        "detach": lambda x: x.detach(),
        "select.int": along,
        "slice.Tensor": lambda x, axis, *ends: along(x, axis, slice(*ends)),
        "unbind.int": fs.unstack,
        "diagonal.default": fs.diagonal,
        "unfold": _unfolded,
        "view_as_real": lambda x: fs.stack([fs.real(x), fs.imag(x)], -1),
        "view_as_complex": lambda x: wrap(paired(read(x[..., 0]), read(x[..., 1]))),
        "stack": lambda parts, axis, like: fs.stack([as_type(x, like.dtype) for x in parts], axis),
        "repeat": fs.tile,
        "repeat_interleave.self_int": lambda x, count, axis, _: fs.repeat(x, count, axis),
        "flip": lambda x, axes: fs.flip(x, tuple(axes)) if x.ndim else x,
        "roll": lambda x, shifts, axes: fs.roll(x, shifts, axes or None),
        "tril": fs.tril,
        "triu": fs.triu,
        "pad": F.pad,
        "pixel_shuffle": F.pixel_shuffle,
        "pixel_unshuffle": F.pixel_unshuffle,
        "channel_shuffle": F.channel_shuffle,
        "select_scatter": lambda x, y, axis, k: _written(x, lambda z: along(z, axis, k), y),
        "slice_scatter": lambda x, y, axis, *ends: _written(
            x, lambda z: along(z, axis, slice(*ends)), y
        ),
        "diagonal_scatter": lambda x, y, *place: _written(x, lambda z: fs.diagonal(z, *place), y),
    }
)

"""Views, copies, new tensors and indexing."""

from typing import Any

import fusile as fs
from fusile._interop.pytorch.aten.elementwise import as_type
from fusile._interop.pytorch.aten.table import Like, Unsupported, row, rows
from fusile._tensor.storage import permuted, view_of
from fusile._tensor.views import Reshaped


@row("view.default _unsafe_view _reshape_alias unsqueeze squeeze alias")
def _reshaped(x: fs.Tensor, *_: Any, like: Like) -> fs.Tensor:
    """Always a view: PyTorch's strides allow it, whatever fusile's would be."""
    return view_of(x, Reshaped(like.shape))


def _along(x: fs.Tensor, axis: int, index: Any) -> fs.Tensor:
    return x[(*[slice(None)] * (axis % x.ndim), index)]


def _filled(value: Any, like: Like) -> fs.Tensor:
    return fs.full(like.shape, value, like.dtype, device=like.device)


@row("_to_copy")
def _converted(x: fs.Tensor, *_: Any, like: Like) -> fs.Tensor:
    if x.device != (like.device or "cpu"):
        raise Unsupported("it moves a tensor to another device")
    return x


rows(
    {
        "permute": lambda x, order: permuted(x, [a % x.ndim for a in order]),
        "transpose.int": fs.swapaxes,
        "t": lambda x: permuted(x, range(x.ndim)[::-1]),
        "expand": lambda x, *_, like: fs.broadcast_to(x, like.shape),
        "detach": lambda x: x.detach(),
        "select.int": _along,
        "slice.Tensor": lambda x, axis, *ends: _along(x, axis, slice(*ends)),
        "clone lift_fresh": lambda x, *_: x,
        "copy_.default": lambda x, source, _: x.copy_(as_type(source, x.dtype)),
        "fill.Scalar": lambda x, value, like: _filled(value, like),
        "zeros zeros_like empty empty_like": lambda *_, like: _filled(0, like),
        "ones ones_like": lambda *_, like: _filled(1, like),
        "full full_like": lambda _, value, *__, like: _filled(value, like),
        "scalar_tensor": lambda value, *_, like: _filled(value, like),
        "gather": lambda x, axis, index, _: x.gather(axis, index),
    }
)

"""New tensors, copies and conversions."""

from typing import Any

import fusile as fs
from fusile._base.dtypes import INEXACT
from fusile._interop.pytorch.aten.operands import as_tensor, as_type, flat_in, on_device
from fusile._interop.pytorch.aten.table import Like, Unsupported, row, rows


def _filled(value: Any, like: Like) -> fs.Tensor:
    return on_device(fs.broadcast_to(as_tensor(value, like.dtype), like.shape), like)


def _counted(start: Any, step: Any, like: Like) -> fs.Tensor:
    """`arange`, with the length that PyTorch found."""
    if like.dtype not in INEXACT and (isinstance(start, float) or isinstance(step, float)):
        raise Unsupported("it counts integers in fractions")
    if isinstance(start, float) or isinstance(step, float):
        return fs.arange(like.shape[0], dtype=fs.float64, device=like.device) * step + start
    return fs.arange(start, start + like.shape[0] * step, step, like.dtype, device=like.device)


@row("linspace.default")
def _linspace(start: Any, end: Any, count: Any, *_: Any, like: Like) -> fs.Tensor:
    if like.dtype not in INEXACT:
        raise Unsupported("it rounds to integers")
    return fs.linspace(start, end, count, dtype=like.dtype, device=like.device).astype(like.dtype)


@row("logspace.default")
def _logspace(start: Any, end: Any, count: Any, base: Any, *_: Any, like: Like) -> fs.Tensor:
    if like.dtype not in INEXACT or isinstance(start + end, complex):
        raise Unsupported("it rounds to integers, or has complex ends")
    return base ** fs.linspace(start, end, count, dtype=fs.float64, device=like.device)


@row("copy_.default")
def _copy_(x: fs.Tensor, source: Any, _: bool, *, like: Like) -> fs.Tensor:
    return x.copy_(on_device(as_tensor(source, x.dtype), like))


rows(
    {
        "zeros zeros_like new_zeros": lambda *_, like: _filled(0, like),
        "empty empty_like new_empty empty_permuted": lambda *_, like: _filled(0, like),
        "ones ones_like new_ones": lambda *_, like: _filled(1, like),
        "zero": lambda x, like: flat_in(x, _filled(0, like)),
        "fill copy": lambda x, value, *_, like: flat_in(x, _filled(value, like)),
        "full full_like": lambda _, value, *__, like: _filled(value, like),
        "new_full": lambda _, __, value, *___, like: _filled(value, like),
        "scalar_tensor": lambda value, *_, like: _filled(value, like),
        "arange.default": lambda *_, like: _counted(0, 1, like),
        "arange.start": lambda start, *_, like: _counted(start, 1, like),
        "arange.start_step": lambda start, _, step, *__, like: _counted(start, step, like),
        "eye": lambda *_, like: fs.eye(*like.shape, dtype=like.dtype, device=like.device),
        "clone lift_fresh": lambda x, *_: x,
        "_to_copy": lambda x, *_, like: on_device(as_type(x, like.dtype), like),
        "prims::convert_element_type": as_type,
    }
)

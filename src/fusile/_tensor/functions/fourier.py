"""The functions of `fs.fft`. One over several axes takes them in turn."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fusile._base.dtypes import COMPLEXES, FLOATS, complex_type, float32, float64, int64
from fusile._base.errors import error
from fusile._graph.elementwise import cast, conj, where
from fusile._graph.fourier import OPPOSITE_NORM, Transform
from fusile._graph.indexing import concat, narrow
from fusile._graph.movement import full
from fusile._graph.node import Node
from fusile._graph.sources import iota, scalar
from fusile._tensor.functions.arguments import (
    Axes,
    Function,
    Operand,
    as_floats,
    named,
    widened,
)
from fusile._tensor.functions.creation import chosen, created
from fusile._tensor.functions.joining import roll
from fusile._tensor.operands import as_axes, as_node, as_size, as_tensor
from fusile._tensor.storage import wrap

if TYPE_CHECKING:
    from fusile._tensor.tensor import Tensor


def _resized(x: Node, axis: int, length: int) -> Node:
    """Cut short, or padded with zeros."""
    if length <= x.shape[axis]:
        return narrow(x, axis, 0, length)
    lacking = (*x.shape[:axis], length - x.shape[axis], *x.shape[axis + 1 :])
    return concat([x, full(lacking, 0, x.dtype)], axis)


def _along(op: str, name: str, x: Node, length: Any, axis: int, norm: str) -> Node:
    if name == "hfft":
        return _along(op, "irfft", conj(x), length, axis, OPPOSITE_NORM[norm])
    if name == "ihfft":
        return conj(_along(op, "rfft", x, length, axis, OPPOSITE_NORM[norm]))
    if name == "rfft" and x.dtype in COMPLEXES:
        raise error(TypeError, op, f"expected real numbers, got {x.dtype}")
    if length is None:
        length = 2 * (x.shape[axis] - 1) if name == "irfft" else x.shape[axis]
    if (length := as_size(op, length, "a length")) < 1:
        raise error(ValueError, op, f"a transform needs at least one point, got {length}")
    transform = Transform(name, length, axis, norm)
    x = x if name == "rfft" else cast(x, complex_type(x.dtype))
    return transform(_resized(x, axis, transform.lengths[0]))


def _transformed(op: str, name: str, x: Operand, s: Any, axes: Any, norm: str | None) -> Tensor:
    """Only the last axis is that of a real signal."""
    node, norm = widened(as_floats(op, x)), norm or "backward"
    if norm not in OPPOSITE_NORM:
        raise error(ValueError, op, f"the norms are {list(OPPOSITE_NORM)}, got {norm!r}")
    axes = as_axes(op, range(-len(s), 0) if axes is None and s is not None else axes, node.ndim)
    if not axes or (s is not None and len(s) != len(axes)):
        raise error(ValueError, op, f"got lengths {s} for axes {axes}")
    lengths = [None] * len(axes) if s is None else s
    lengths = [node.shape[a] if n == -1 else n for n, a in zip(lengths, axes)]
    names = [name.replace("r", "")] * (len(axes) - 1) + [name]
    for own, length, axis in list(zip(names, lengths, axes))[:: 1 if name == "irfft" else -1]:
        node = _along(op, own, node, length, axis, norm)
    return wrap(node)


def _on_one_axis(name: str, doc: str) -> Function:
    def function(
        x: Operand, /, n: int | None = None, axis: int = -1, norm: str | None = "backward"
    ) -> Tensor:
        return _transformed(name, name, x, [n], [axis], norm)

    return named(function, name, doc)


def _on_axes(name: str, suffix: str, default: Sequence[int] | None) -> Function:
    def function(
        x: Operand,
        /,
        s: Sequence[int] | None = None,
        axes: Sequence[int] | None = default,
        norm: str | None = "backward",
    ) -> Tensor:
        return _transformed(name + suffix, name, x, s, axes, norm)

    which = "all" if default is None else "the last two"
    return named(function, name + suffix, f"`{name}` over `axes`, or {which}, with lengths `s`.")


fft = _on_one_axis("fft", "The Fourier transform of `x`, cut or padded to `n` points.")
ifft = _on_one_axis("ifft", "The inverse of `fft`.")
rfft = _on_one_axis("rfft", "The `n // 2 + 1` frequencies of a real signal that are not negative.")
irfft = _on_one_axis("irfft", "The inverse of `rfft`: `n` real points, by default an even number.")
hfft = _on_one_axis("hfft", "The real spectrum of a Hermitian signal, given its first half.")
ihfft = _on_one_axis("ihfft", "The inverse of `hfft`.")
_NAMES = "fft", "ifft", "rfft", "irfft"
fftn, ifftn, rfftn, irfftn = (_on_axes(name, "n", None) for name in _NAMES)
fft2, ifft2, rfft2, irfft2 = (_on_axes(name, "2", (-2, -1)) for name in _NAMES)


def _frequencies(op: str, n: int, d: float, is_half: bool, dtype: Any, device: Any) -> Tensor:
    if (n := as_size(op, n, "n")) < 1:
        raise error(ValueError, op, f"a transform needs at least one point, got {n}")
    if (dtype := chosen(op, dtype, float32)) not in FLOATS:
        raise error(TypeError, op, f"dtype must be a float type, got {dtype}")
    k, count = iota(n // 2 + 1 if is_half else n), scalar(n, int64)
    k = k if is_half else where(2 * k < count, k, k - count)
    node = cast(k, float64) / (cast(count, float64) * as_node(op, d, float64))
    return created(op, cast(node, dtype), device, False)


def fftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: Any = None) -> Tensor:
    """The frequency of each element of `fft`, for `n` points that are `d` apart."""
    return _frequencies("fftfreq", n, d, False, dtype, device)


def rfftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: Any = None) -> Tensor:
    """The frequency of each element of `rfft`, for `n` points that are `d` apart."""
    return _frequencies("rfftfreq", n, d, True, dtype, device)


def _shift(name: str, sign: int, doc: str) -> Function:
    def function(x: Operand, /, axes: Axes = None) -> Tensor:
        x = as_tensor(name, x)
        axes = as_axes(name, axes, x.ndim)
        return roll(x, tuple([sign * (x.shape[a] // 2) for a in axes]), axes)

    return named(function, name, doc)


fftshift = _shift("fftshift", 1, "Move frequency zero to the middle of some axes, or of all.")
ifftshift = _shift("ifftshift", -1, "The inverse of `fftshift`.")

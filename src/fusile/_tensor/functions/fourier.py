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
    Operand,
    as_floats,
    widened,
)
from fusile._tensor.functions.creation import chosen, created
from fusile._tensor.functions.joining import roll
from fusile._tensor.operands import as_axes, as_node, as_size, as_tensor
from fusile._tensor.storage import wrap

if TYPE_CHECKING:
    from fusile._tensor.tensor import Tensor

Ints = Sequence[int] | None
Norm = str | None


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


def fft(x: Operand, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The Fourier transform of `x`, cut or padded to `n` points."""
    return _transformed("fft", "fft", x, [n], [axis], norm)


def ifft(x: Operand, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of `fft`."""
    return _transformed("ifft", "ifft", x, [n], [axis], norm)


def rfft(x: Operand, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The `n // 2 + 1` frequencies of a real signal that are not negative."""
    return _transformed("rfft", "rfft", x, [n], [axis], norm)


def irfft(x: Operand, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of `rfft`: `n` real points, by default an even number."""
    return _transformed("irfft", "irfft", x, [n], [axis], norm)


def hfft(x: Operand, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The real spectrum of a Hermitian signal, given its first half."""
    return _transformed("hfft", "hfft", x, [n], [axis], norm)


def ihfft(x: Operand, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of `hfft`."""
    return _transformed("ihfft", "ihfft", x, [n], [axis], norm)


def fftn(x: Operand, /, s: Ints = None, axes: Ints = None, norm: Norm = "backward") -> Tensor:
    """`fft` over `axes`, or all, with lengths `s`."""
    return _transformed("fftn", "fft", x, s, axes, norm)


def ifftn(x: Operand, /, s: Ints = None, axes: Ints = None, norm: Norm = "backward") -> Tensor:
    """`ifft` over `axes`, or all, with lengths `s`."""
    return _transformed("ifftn", "ifft", x, s, axes, norm)


def rfftn(x: Operand, /, s: Ints = None, axes: Ints = None, norm: Norm = "backward") -> Tensor:
    """`rfft` over `axes`, or all, with lengths `s`."""
    return _transformed("rfftn", "rfft", x, s, axes, norm)


def irfftn(x: Operand, /, s: Ints = None, axes: Ints = None, norm: Norm = "backward") -> Tensor:
    """`irfft` over `axes`, or all, with lengths `s`."""
    return _transformed("irfftn", "irfft", x, s, axes, norm)


def fft2(x: Operand, /, s: Ints = None, axes: Ints = (-2, -1), norm: Norm = "backward") -> Tensor:
    """`fft` over `axes`, or the last two, with lengths `s`."""
    return _transformed("fft2", "fft", x, s, axes, norm)


def ifft2(x: Operand, /, s: Ints = None, axes: Ints = (-2, -1), norm: Norm = "backward") -> Tensor:
    """`ifft` over `axes`, or the last two, with lengths `s`."""
    return _transformed("ifft2", "ifft", x, s, axes, norm)


def rfft2(x: Operand, /, s: Ints = None, axes: Ints = (-2, -1), norm: Norm = "backward") -> Tensor:
    """`rfft` over `axes`, or the last two, with lengths `s`."""
    return _transformed("rfft2", "rfft", x, s, axes, norm)


def irfft2(x: Operand, /, s: Ints = None, axes: Ints = (-2, -1), norm: Norm = "backward") -> Tensor:
    """`irfft` over `axes`, or the last two, with lengths `s`."""
    return _transformed("irfft2", "irfft", x, s, axes, norm)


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


def _shift(name: str, sign: int, x: Operand, axes: Axes) -> Tensor:
    x = as_tensor(name, x)
    axes = as_axes(name, axes, x.ndim)
    return roll(x, tuple([sign * (x.shape[a] // 2) for a in axes]), axes)


def fftshift(x: Operand, /, axes: Axes = None) -> Tensor:
    """Move frequency zero to the middle of some axes, or of all."""
    return _shift("fftshift", 1, x, axes)


def ifftshift(x: Operand, /, axes: Axes = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shift("ifftshift", -1, x, axes)

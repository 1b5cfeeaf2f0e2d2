"""Padding, with widths that start from the last axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar

import fusile as fs
from fusile import Tensor
from fusile._base.errors import error
from fusile._tensor.functions.joining import padded
from fusile._tensor.live import larger, smaller
from fusile._tensor.operands import as_node, as_size, as_tensor
from fusile._tensor.storage import read, wrap
from fusile.nn._checks import Sizes, check_choice, per_axis
from fusile.nn._module import Module

# What `fs.pad` calls each mode.
_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Extends axes by `(left, right, top, bottom, ...)`, last axis first. Negative widths crop.

    The modes are "constant", "reflect", "replicate" and "circular".
    """
    x = as_tensor("pad", input)
    check_choice("pad", "mode", mode, _MODES)
    if not isinstance(pad, tuple | list) or len(pad) % 2 or len(pad) > 2 * x.ndim:
        message = f"expected two widths for each of some axes of shape {x.shape}, got {pad}"
        raise error(ValueError, "pad", message)
    if mode != "constant" and value:
        raise error(ValueError, "pad", f"a value needs the mode 'constant', got {mode!r}")
    given = [as_size("pad", n, "a width") for n in pad]
    widths = list(zip(given[::2], given[1::2]))[::-1]
    for length, pair in zip(x.shape[x.ndim - len(widths) :], widths):
        left = length + sum(smaller(n, 0) for n in pair)
        widest = {"reflect": length - 1, "circular": left}.get(mode)
        if left < 0 or (widest is not None and larger(*pair) > larger(widest, 0)):
            raise error(ValueError, "pad", f"{mode} padding {pad} is too wide for shape {x.shape}")
    if mode == "circular":  # it wraps round what is left, where the others read the whole input
        return extended(_cropped(x, widths), widths, mode)
    return _cropped(extended(x, widths, mode, 0 if value is None else value), widths)


def extended(
    x: Tensor, widths: Sequence[tuple[int, int]], mode: str = "constant", value: float = 0
) -> Tensor:
    """Pads the last axes, in their own order, by those widths that are positive."""
    first = x.ndim - len(widths)
    pairs = [(0, 0)] * first + [(larger(a, 0), larger(b, 0)) for a, b in widths]
    if mode != "constant":
        return fs.pad(x, pairs, _MODES[mode])
    # Widths such as `n % 2` are zero for some sizes, which should not need another graph.
    return wrap(padded(read(x), pairs, as_node("pad", value, x.dtype), range(first, x.ndim)))


def _cropped(x: Tensor, widths: Sequence[tuple[int, int]]) -> Tensor:
    if all(n >= 0 for pair in widths for n in pair):
        return x
    return x[..., *[slice(larger(-a, 0), b if b < 0 else None) for a, b in widths]].copy()


class _Pad(Module):
    _rank: ClassVar[int]
    _mode: ClassVar[str]
    value: float | None = None

    def __init_subclass__(cls, rank: int = 0, mode: str = "constant") -> None:
        super().__init_subclass__()
        if rank:
            cls._rank, cls._mode = rank, mode

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        count = len(padding) if isinstance(padding, tuple | list) else 2 * self._rank
        self.padding = per_axis(type(self).__name__, "padding", padding, count, -math.inf)

    def forward(self, input: Tensor) -> Tensor:
        return pad(input, self.padding, self._mode, self.value)

    def extra_repr(self) -> str:
        return (
            str(self.padding)
            if self.value is None
            else f"padding={self.padding}, value={self.value}"
        )


class _ConstantPad(_Pad):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ConstantPad1d(_ConstantPad, rank=1):
    """`pad` in the mode 'constant', with one width for all or 2."""


class ConstantPad2d(_ConstantPad, rank=2):
    """`pad` in the mode 'constant', with one width for all or 4."""


class ConstantPad3d(_ConstantPad, rank=3):
    """`pad` in the mode 'constant', with one width for all or 6."""


class ZeroPad1d(_Pad, rank=1):
    """`pad` in the mode 'constant', with one width for all or 2."""


class ZeroPad2d(_Pad, rank=2):
    """`pad` in the mode 'constant', with one width for all or 4."""


class ZeroPad3d(_Pad, rank=3):
    """`pad` in the mode 'constant', with one width for all or 6."""


class ReflectionPad1d(_Pad, rank=1, mode="reflect"):
    """`pad` in the mode 'reflect', with one width for all or 2."""


class ReflectionPad2d(_Pad, rank=2, mode="reflect"):
    """`pad` in the mode 'reflect', with one width for all or 4."""


class ReflectionPad3d(_Pad, rank=3, mode="reflect"):
    """`pad` in the mode 'reflect', with one width for all or 6."""


class ReplicationPad1d(_Pad, rank=1, mode="replicate"):
    """`pad` in the mode 'replicate', with one width for all or 2."""


class ReplicationPad2d(_Pad, rank=2, mode="replicate"):
    """`pad` in the mode 'replicate', with one width for all or 4."""


class ReplicationPad3d(_Pad, rank=3, mode="replicate"):
    """`pad` in the mode 'replicate', with one width for all or 6."""


class CircularPad1d(_Pad, rank=1, mode="circular"):
    """`pad` in the mode 'circular', with one width for all or 2."""


class CircularPad2d(_Pad, rank=2, mode="circular"):
    """`pad` in the mode 'circular', with one width for all or 4."""


class CircularPad3d(_Pad, rank=3, mode="circular"):
    """`pad` in the mode 'circular', with one width for all or 6."""

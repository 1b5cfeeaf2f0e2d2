"""Resizing, one axis at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import fusile as fs
from fusile import Tensor
from fusile._base.errors import error
from fusile._tensor.live import derive, larger, plain
from fusile._tensor.operands import as_tensor
from fusile.nn._checks import Sizes, check_choice, floats, narrowed, per_axis, widened
from fusile.nn._module import Module
from fusile.nn._pooling import averaged_to
from fusile.nn._wrapper import shown

Factors = float | Sequence[float] | None

# How many axes each mode that blends neighbours is for. The others take one, two or three.
_BLENDS = {"linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2}


def cubic(distance: Tensor, slope: float = -0.75) -> Tensor:
    """Keys's kernel, for distances from 0 to 2. `slope` is its derivative at 1."""
    near = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
    return fs.where(distance <= 1, near, slope * (distance - 1) * (distance - 2) ** 2)


def neighbours(places: Tensor, is_cubic: bool) -> tuple[Tensor, Tensor]:
    """The whole numbers around each place, and their weights, along a new first axis."""
    floor = fs.floor(fs.stop_gradient(places))
    offsets = fs.arange(-1, 3, dtype=places.dtype) if is_cubic else fs.arange(2, dtype=places.dtype)
    offsets = offsets.reshape(-1, *[1] * places.ndim)
    # Not `abs`, which would lose the slope at a whole number.
    distances = fs.where(offsets > 0, offsets - (places - floor), (places - floor) - offsets)
    return floor + offsets, cubic(distances) if is_cubic else 1 - distances


def _nearest(x: Tensor, axis: int, count: int, step: float, shift: float) -> Tensor:
    length = x.shape[axis]
    if count % length == 0 and step == 1 / (count // length):
        return fs.repeat(x, count // length, axis)
    places = (fs.arange(count, dtype=fs.float32) + shift) * step
    return fs.take(x, fs.minimum(places.long(), length - 1), axis)


def _smoothing(length: int, centres: Tensor, step: float, is_cubic: bool) -> tuple[Tensor, Tensor]:
    """Like `neighbours`, with the kernel stretched so that shrinking skips no element."""
    stretch = derive(max, step, 1.0)
    reach = stretch * (2 if is_cubic else 1)
    taps = fs.floor(centres - reach + 0.5) + fs.arange(2 * derive(math.ceil, reach) + 1)[:, None]
    distances = abs(taps + 0.5 - centres) / stretch
    weights = cubic(fs.minimum(distances, 2), -0.5) if is_cubic else fs.relu(1 - distances)
    weights = fs.where((taps >= 0) & (taps < length), weights, 0)
    return taps, weights / fs.sum(weights, 0)


def _blended(
    x: Tensor, axis: int, count: int, step: float, is_cubic: bool, aligned: bool, antialias: bool
) -> Tensor:
    length, outputs = x.shape[axis], fs.arange(count, dtype=x.dtype)
    if aligned:
        step = (length - 1) / larger(count - 1, 1)
    if count == length and (step == 1 or antialias or not is_cubic):
        return x.copy()
    if antialias:
        taps, weights = _smoothing(length, (outputs + 0.5) * step, step, is_cubic)
    else:
        places = outputs * step if aligned else (outputs + 0.5) * step - 0.5
        taps, weights = neighbours(places if is_cubic else fs.relu(places), is_cubic)
    values = fs.take(x, fs.clip(taps, 0, length - 1).long(), axis)
    return fs.sum(values * weights.reshape(*weights.shape, *[1] * (x.ndim - axis - 1)), axis)


def _resized(
    lengths: tuple[int, ...], size: Sizes | None, scale_factor: Factors, recompute: bool | None
) -> tuple[tuple[int, ...], list[float]]:
    """The new lengths, and for each the distance between outputs in the input."""
    op, rank = "interpolate", len(lengths)
    if (size is None) == (scale_factor is None):
        raise error(ValueError, op, "expected exactly one of size and scale_factor")
    if scale_factor is None:
        if recompute:
            raise error(ValueError, op, "recompute_scale_factor needs a scale_factor")
        counts = per_axis(op, "size", size, rank)
    else:
        is_several = isinstance(scale_factor, Sequence) or getattr(scale_factor, "ndim", 0) > 0
        given: Any = scale_factor if is_several else [scale_factor] * rank
        factors: list[Any] = [float(plain(factor)) for factor in given]
        factors = [int(f) if f.is_integer() else f for f in factors]  # which keeps sizes exact
        is_finite = len(factors) == rank and all(map(math.isfinite, factors))
        scaled = [n * factor for n, factor in zip(lengths, factors)] if is_finite else [0]
        counts = tuple([derive(math.floor, n) for n in scaled])
        if any(count < 1 for count in counts):
            raise error(ValueError, op, f"cannot scale size {lengths} by {scale_factor}")
        if not recompute:
            return counts, [1 / factor for factor in factors]
    return counts, [n / count for n, count in zip(lengths, counts)]


def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Factors = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes the one, two or three axes after `(N, C)`.

    The modes are "nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear" and
    "bicubic". `align_corners` lines up the centres of the corner elements, not their outer edges.
    """
    op = "interpolate"
    x = input = as_tensor(op, input)
    check_choice(op, "mode", mode, ["nearest", "nearest-exact", "area", *_BLENDS])
    rank = x.ndim - 2
    if rank not in (1, 2, 3) or rank != _BLENDS.get(mode, rank) or 0 in x.shape[2:]:
        wanted = _BLENDS.get(mode, "1 to 3")
        raise error(ValueError, op, f"{mode!r} resizes {wanted} axes after (N, C), got {x.shape}")
    if align_corners is not None and mode not in _BLENDS:
        raise error(ValueError, op, f"align_corners has no meaning for the mode {mode!r}")
    if antialias and _BLENDS.get(mode) != 2:
        raise error(ValueError, op, f"antialias needs 'bilinear' or 'bicubic', got {mode!r}")
    counts, steps = _resized(x.shape[2:], size, scale_factor, recompute_scale_factor)
    if mode == "area":
        return averaged_to(op, floats(op, x), rank, counts)
    axes = list(zip(range(2, x.ndim), counts, steps))
    if mode not in _BLENDS:
        for axis, count, step in axes:
            x = _nearest(x, axis, count, step, 0.0 if mode == "nearest" else 0.5)
        return x
    is_picture = x.dtype is fs.uint8
    x = x.float() if is_picture else widened(floats(op, x))
    for axis, count, step in reversed(axes):
        x = _blended(x, axis, count, step, mode == "bicubic", bool(align_corners), antialias)
    return fs.clip(fs.round(x), 0, 255).astype(fs.uint8) if is_picture else narrowed(x, input)


class Upsample(Module):
    """`interpolate` with fixed settings."""

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: Factors = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        settings = self.mode, self.align_corners, self.recompute_scale_factor
        return interpolate(input, self.size, self.scale_factor, *settings)

    def extra_repr(self) -> str:
        return shown(self, "size" if self.scale_factor is None else "scale_factor", "mode")


class UpsamplingNearest2d(Upsample):
    """`Upsample` in the mode "nearest"."""

    def __init__(self, size: Sizes | None = None, scale_factor: Factors = None) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    """`Upsample` in the mode "bilinear", with the corners aligned."""

    def __init__(self, size: Sizes | None = None, scale_factor: Factors = None) -> None:
        super().__init__(size, scale_factor, "bilinear", True)

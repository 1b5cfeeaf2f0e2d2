"""Layers that only rearrange their input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import fusile as fs
from fusile import Tensor
from fusile._base.errors import error
from fusile._tensor.operands import as_axis, as_tensor
from fusile.nn._checks import per_axis
from fusile.nn._module import Module
from fusile.nn._wrapper import Wrapper


class Identity(Module):
    """Gives its input. It ignores its settings, so it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


def _flatten(input: Tensor, start_dim: int = 1, end_dim: int = -1) -> Tensor:
    """Merges the axes from `start_dim` to `end_dim`."""
    return fs.flatten(input, start_dim, end_dim)


def _unflatten(input: Tensor, dim: int, unflattened_size: Sequence[int]) -> Tensor:
    """Splits an axis into several. One of their sizes may be -1."""
    x = as_tensor("Unflatten", input)
    axis = as_axis("Unflatten", dim, x.ndim)
    known = math.prod(n for n in unflattened_size if n != -1)
    sizes = [x.shape[axis] // max(known, 1) if n == -1 else n for n in unflattened_size]
    if math.prod(sizes) != x.shape[axis] or list(unflattened_size).count(-1) > 1:
        message = f"cannot split axis {dim} of shape {x.shape} into {tuple(unflattened_size)}"
        raise error(ValueError, "Unflatten", message)
    return x.reshape(*x.shape[:axis], *sizes, *x.shape[axis + 1 :])


def _reordered(
    x: Tensor, split: Sequence[int], order: Sequence[int], merged: Sequence[int]
) -> Tensor:
    """A copy with the last three axes split, put in another order and merged again."""
    lead = x.shape[:-3]
    parts = x.reshape(math.prod(lead), *split).permute(0, *[axis + 1 for axis in order])
    return parts.reshape(*lead, *merged).copy()


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """`(..., C * r * r, H, W)` as `(..., C, H * r, W * r)`, where `r` is the factor."""
    op = "pixel_shuffle"
    x, (r,) = as_tensor(op, input), per_axis(op, "upscale_factor", upscale_factor, 1)
    if x.ndim < 3 or x.shape[-3] % r**2:
        raise error(ValueError, op, f"expected shape (..., C * {r**2}, H, W), got {x.shape}")
    c, h, w = x.shape[-3] // r**2, x.shape[-2], x.shape[-1]
    return _reordered(x, (c, r, r, h, w), (0, 3, 1, 4, 2), (c, h * r, w * r))


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    op = "pixel_unshuffle"
    x, (r,) = as_tensor(op, input), per_axis(op, "downscale_factor", downscale_factor, 1)
    if x.ndim < 3 or x.shape[-2] % r or x.shape[-1] % r:
        raise error(ValueError, op, f"expected shape (..., C, H * {r}, W * {r}), got {x.shape}")
    c, h, w = x.shape[-3], x.shape[-2] // r, x.shape[-1] // r
    return _reordered(x, (c, h, r, w, r), (0, 2, 4, 1, 3), (c * r * r, h, w))


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleaves the groups of channels."""
    op = "channel_shuffle"
    x, (groups,) = as_tensor(op, input), per_axis(op, "groups", groups, 1)
    if x.ndim < 2 or x.shape[1] % groups:
        raise error(ValueError, op, f"expected shape (N, C * {groups}, ...), got {x.shape}")
    parts = x.reshape(x.shape[0], groups, x.shape[1] // groups, *x.shape[2:])
    return parts.swapaxes(1, 2).reshape(x.shape).copy()


class Flatten(Wrapper, function=_flatten):
    """Merges the axes from `start_dim` to `end_dim`."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__(start_dim, end_dim)


class Unflatten(Wrapper, function=_unflatten):
    """Splits an axis into several. One of their sizes may be -1."""

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__(dim, unflattened_size)


class PixelShuffle(Wrapper, function=pixel_shuffle):
    """`(..., C * r * r, H, W)` as `(..., C, H * r, W * r)`, where `r` is the factor."""

    def __init__(self, upscale_factor: int) -> None:
        super().__init__(upscale_factor)


class PixelUnshuffle(Wrapper, function=pixel_unshuffle):
    """The inverse of `pixel_shuffle`."""

    def __init__(self, downscale_factor: int) -> None:
        super().__init__(downscale_factor)


class ChannelShuffle(Wrapper, function=channel_shuffle):
    """Interleaves the groups of channels."""

    def __init__(self, groups: int) -> None:
        super().__init__(groups)

"""Sampling images and volumes at arbitrary places, as spatial transformers do."""

from __future__ import annotations

import math
from collections.abc import Sequence

import fusile as fs
from fusile import Tensor
from fusile._base.errors import error
from fusile._tensor.operands import as_shape
from fusile.nn._activations import hardtanh
from fusile.nn._checks import check_choice, floats, narrowed, widened
from fusile.nn._interpolation import neighbours


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid on which `grid_sample` applies affine maps to give shape `size`.

    `theta` is `(N, 2, 3)` for a size `(N, C, H, W)`, or `(N, 3, 4)` for `(N, C, D, H, W)`.
    """
    op = "affine_grid"
    theta, shape = floats(op, theta), as_shape(op, size)
    rank = len(shape) - 2
    if rank not in (2, 3) or theta.shape != (shape[0], rank, rank + 1):
        raise error(ValueError, op, f"matrices of shape {theta.shape} do not fit size {shape}")
    columns = widened(theta).reshape(shape[0], *[1] * rank, rank, rank + 1)
    grid = columns[..., rank]
    for axis, n in enumerate(reversed(shape[2:])):
        centres = 2 * fs.arange(n, dtype=grid.dtype) - (n - 1)
        centres = centres / max(n - 1 if align_corners else n, 1)
        grid = grid + columns[..., axis] * centres.reshape(n, *[1] * (axis + 1))
    return narrowed(grid, theta)


def _confined(places: Tensor, length: int, padding_mode: str, aligned: bool) -> Tensor:
    if padding_mode == "reflection" and length > 1:
        low, span = (0, length - 1) if aligned else (-0.5, length)
        phase = abs(places - low) % (2 * span)
        places = low + fs.where(phase < span, phase, 2 * span - phase)
    return places if padding_mode == "zeros" else hardtanh(places, 0, length - 1)


def _taps(
    coordinates: Tensor, length: int, mode: str, padding_mode: str, aligned: bool
) -> tuple[Tensor, Tensor]:
    """The elements along one axis that each sample reads, and their weights, on a first axis."""
    halves = (coordinates + 1) / 2
    places = halves * (length - 1) if aligned else halves * length - 0.5
    if mode == "bicubic":
        taps, weights = neighbours(places, is_cubic=True)
        return _confined(taps, length, padding_mode, aligned), weights
    places = _confined(places, length, padding_mode, aligned)
    if mode == "nearest":
        return fs.round(places)[None], fs.ones_like(places)[None]
    return neighbours(places, is_cubic=False)


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Reads `(N, C, H, W)` at the places `(N, h, w, 2)`, or a volume at `(N, d, h, w, 3)`.

    A place is `(x, y)` or `(x, y, z)`, last axis first, and the input spans -1 to 1.
    """
    op = "grid_sample"
    input, grid = floats(op, input), floats(op, grid)
    rank = input.ndim - 2
    fits = rank in (2, 3) and grid.ndim == input.ndim and all(input.shape[2:])
    if not fits or (grid.shape[0], grid.shape[-1]) != (input.shape[0], rank):
        raise error(ValueError, op, f"a grid of shape {grid.shape} does not fit {input.shape}")
    check_choice(op, "mode", mode, ["bilinear", "nearest"] + ["bicubic"] * (rank == 2))
    check_choice(op, "padding_mode", padding_mode, ["zeros", "border", "reflection"])
    (batch, channels, *lengths), count = input.shape, math.prod(grid.shape[1:-1])
    points = widened(grid).reshape(batch, count, rank)

    # Each axis adds one of taps in front, so that all their combinations broadcast.
    index, weight, inside = fs.asarray(0), fs.asarray(1.0), fs.asarray(True)
    for axis, length in enumerate(lengths):
        found = _taps(points[..., -1 - axis], length, mode, padding_mode, bool(align_corners))
        taps, weights = (x.reshape(len(x), *[1] * axis, batch, 1, count) for x in found)
        within = (taps >= 0) & (taps < length)
        index = index * length + fs.where(within, taps, 0).long()
        weight, inside = weight * weights, inside & within
    planes = widened(input).reshape(*[1] * rank, batch, channels, math.prod(lengths))
    terms = fs.where(inside, fs.take_along_axis(planes, index) * weight, 0)
    terms = fs.where(fs.isnan(points).any(-1)[:, None], fs.nan, terms)
    samples = fs.sum(terms, tuple(range(rank))).reshape(batch, channels, *grid.shape[1:-1])
    return fs.asarray(samples, input.dtype)

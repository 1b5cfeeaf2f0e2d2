"""Sliding windows, for the layers that are built on them. Arguments are checked by the caller."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fusile._graph.convolution import CONVOLVE, TO_IMAGES, Geometry
from fusile._graph.movement import full
from fusile._graph.sliding import overlap_add, slide
from fusile._tensor.storage import read, wrap

if TYPE_CHECKING:
    from fusile._tensor.tensor import Tensor


def windows(x: Tensor, sizes: Sequence[int], steps: Sequence[int], gaps: Sequence[int]) -> Tensor:
    """[..., *lengths] as [..., *sizes, *places], where element (k, p) is x[k·gap + p·step]."""
    return wrap(slide(read(x), tuple(sizes), tuple(zip(steps, gaps))))


def overlapped(
    parts: Tensor, lengths: Sequence[int], steps: Sequence[int], gaps: Sequence[int]
) -> Tensor:
    """The adjoint of `windows`: [..., *sizes, *places] added up in [..., *lengths]."""
    zeros = full((*parts.shape[: -2 * len(lengths)], *lengths), 0, parts.dtype)
    return wrap(overlap_add(zeros, read(parts), tuple(zip(steps, gaps))))


def convolved(images: Tensor, filters: Tensor, geometry: Geometry) -> Tensor:
    """The operands have one float dtype, and the shapes that `geometry` says."""
    return wrap(CONVOLVE(read(images), read(filters), geometry))


def transposed_convolved(results: Tensor, filters: Tensor, geometry: Geometry) -> Tensor:
    """The adjoint of `convolved`, from the shape `geometry.results` to `geometry.images`."""
    return wrap(TO_IMAGES(read(filters), read(results), geometry))

"""Images as columns of patches, and back."""

from __future__ import annotations

import math

from fusile import Tensor
from fusile._base.errors import error
from fusile._tensor.functions.windows import overlapped
from fusile.nn._checks import Sizes, per_axis, spatial
from fusile.nn._windows import Sliding
from fusile.nn._wrapper import Wrapper


def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """`(N, C, H, W)` as `(N, C * kernel elements, places)`: the patches that a convolution sees."""
    x = spatial("unfold", input, 2)
    cut = Sliding("unfold", x.shape[-2:], kernel_size, stride, padding, dilation)
    return cut(x, 0).flatten(-5, -3).flatten(-2)


def fold(
    input: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    """The adjoint of `unfold`: adds each patch into an image of `output_size`."""
    x, lengths = spatial("fold", input, 1), per_axis("fold", "output_size", output_size, 2)
    cut = Sliding("fold", lengths, kernel_size, stride, padding, dilation)
    area, count = math.prod(cut.sizes), math.prod(cut.places)
    if x.shape[-2] % area or x.shape[-1] != count:
        raise error(ValueError, "fold", f"expected shape (N, C * {area}, {count}), got {x.shape}")
    parts = x.reshape(*x.shape[:-2], x.shape[-2] // area, *cut.sizes, *cut.places)
    padded = [n + sum(pair) for n, pair in zip(lengths, cut.widths)]
    inside = [slice(margin, margin + n) for n, margin in zip(lengths, cut.margins)]
    return overlapped(parts, padded, cut.steps, cut.gaps)[..., *inside].copy()


class Unfold(Wrapper, function=unfold):
    """`(N, C, H, W)` as `(N, C * kernel elements, places)`: the patches that a convolution sees."""

    def __init__(
        self, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
    ) -> None:
        super().__init__(kernel_size, dilation, padding, stride)


class Fold(Wrapper, function=fold):
    """The adjoint of `unfold`: adds each patch into an image of `output_size`."""

    def __init__(
        self,
        output_size: Sizes,
        kernel_size: Sizes,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        stride: Sizes = 1,
    ) -> None:
        super().__init__(output_size, kernel_size, dilation, padding, stride)

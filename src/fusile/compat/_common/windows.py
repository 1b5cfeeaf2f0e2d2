"""Convolution and pooling by the number of spatial axes, and windows that overhang the padding."""

import math
from collections.abc import Sequence
from typing import Any

import fusile as fs
from fusile import Tensor
from fusile.nn import functional as F

CONVOLUTIONS = {1: F.conv1d, 2: F.conv2d, 3: F.conv3d}
TRANSPOSED = {1: F.conv_transpose1d, 2: F.conv_transpose2d, 3: F.conv_transpose3d}
MAXIMA = {1: F.max_pool1d, 2: F.max_pool2d, 3: F.max_pool3d}
MEANS = {1: F.avg_pool1d, 2: F.avg_pool2d, 3: F.avg_pool3d}


def pooled(
    x: Tensor, kind: str, window: Sequence[Any], overhangs: Sequence[int], finite: bool = False
) -> Tensor:
    """`kind` is "max", "sum", "mean", or "inner mean", which does not count the padding.

    `window` is the kernel, the stride and the padding. The last windows reach past the padding by
    `overhangs`, which no mean counts. With `finite`, an empty window gives neither -inf nor NaN.
    """
    kernel, stride, pad = window
    pool: Any = (MAXIMA if kind == "max" else MEANS)[len(kernel)]
    if not any(overhangs) and kind != "sum" and all(2 * p <= k for p, k in zip(pad, kernel)):
        options = {} if kind == "max" else {"count_include_pad": kind == "mean"}
        return pool(x, kernel, stride, pad, **options)

    def of(x: Tensor, pad: Sequence[int], value: float = 0) -> Tensor:
        widths = [(0, 0), (0, 0), *[(p, p + more) for p, more in zip(pad, overhangs)]]
        return pool(fs.pad(x, widths, constant_values=value), kernel, stride)

    if kind == "max":
        return of(x, pad, fs.finfo(x.dtype).min if finite else -math.inf)
    if kind == "sum":
        return of(x, pad) * math.prod(kernel)
    counted = pad if kind == "mean" else [0] * len(pad)
    ones = fs.ones((1, 1, *[n + 2 * p for n, p in zip(x.shape[2:], counted)]), dtype=x.dtype)
    shares = of(ones, [p - n for p, n in zip(pad, counted)])
    return of(x, pad) / (fs.where(shares > 0, shares, 1) if finite else shares)

"""Matrix products and convolutions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import fusile as fs
from fusile import Tensor
from fusile.compat._common import missing
from fusile.compat._common.windows import CONVOLUTIONS, TRANSPOSED
from fusile.compat.nnabla._graph.building import function
from fusile.compat.nnabla._graph.calls import Shape
from fusile.compat.nnabla._graph.operators import Operators
from fusile.compat.nnabla.functions._settings import default
from fusile.compat.nnabla.functions._shapes import reshape, transpose


@function("Affine")
def affine(x: Tensor, weight: Tensor, bias: Tensor | None = None, base_axis: int = 1) -> Tensor:
    """The axes from `base_axis` on are the inputs, and `weight` is (inputs, *outputs)."""
    y = x.reshape(-1, math.prod(x.shape[base_axis:])) @ weight.reshape(len(weight), -1)
    y = y if bias is None else y + bias.reshape(y.shape[1])
    return y.reshape(x.shape[:base_axis] + weight.shape[1:])


@function("BatchMatmul")
def batch_matmul(
    a: Tensor, b: Tensor, transpose_a: bool = False, transpose_b: bool = False
) -> Tensor:
    return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)


def dot(a: Any, b: Any, out: Any = None) -> Any:
    """NumPy's `dot`."""
    missing.options("nnabla.functions.dot", out=(out, None))
    if not isinstance(a, Operators) or not isinstance(b, Operators):
        return np.dot(a, b)
    if not a.ndim or not b.ndim:
        rank = max(a.ndim, b.ndim)
        return reshape(a, a.shape or (1,) * rank) * reshape(b, b.shape or (1,) * rank)
    if b.ndim > 2:
        b = transpose(b, (b.ndim - 2, *range(b.ndim - 2), b.ndim - 1))
    return affine(a, b, base_axis=a.ndim - 1)


@function("Einsum")
def einsum(*x: Tensor, equation: str = "") -> Tensor:
    return fs.einsum(equation, *x)


@function("BatchInv")
def batch_inv(x: Tensor) -> Tensor:
    return fs.linalg.inv(x)


@function("BatchDet")
def batch_det(x: Tensor) -> Tensor:
    return fs.linalg.det(x)


@function("BatchLogdet")
def batch_logdet(x: Tensor) -> Tensor:
    return fs.linalg.slogdet(x)[1]


@function("BatchCholesky")
def batch_cholesky(x: Tensor, upper: bool = False) -> Tensor:
    return fs.linalg.cholesky(x, upper=bool(upper))


def _window(settings: dict[str, Any], x: Shape = (), *others: Shape) -> None:
    rank = len(x) - settings["base_axis"] - 1
    zeros, ones = (0,) * rank, (1,) * rank
    default(settings, pad=zeros, stride=ones, dilation=ones, output_padding=zeros)


def _convolved(
    by_rank: dict[int, Callable[..., Tensor]],
    operands: tuple[Tensor, Tensor, Tensor | None],
    base_axis: int,
    channel_last: bool,
    **options: Any,
) -> Tensor:
    x, weight, bias = operands
    batch, x = x.shape[:base_axis], x.reshape(-1, *x.shape[base_axis:])
    if x.ndim - 2 not in by_rank:
        raise ValueError(f"expected 1 to 3 spatial axes after axis {base_axis}")
    if channel_last:
        x, weight = fs.moveaxis(x, -1, 1), fs.moveaxis(weight, -1, 1)
    y = by_rank[x.ndim - 2](x, weight, bias, **options)
    y = fs.moveaxis(y, 1, -1) if channel_last else y
    return y.reshape(batch + y.shape[1:])


@function("Convolution", _window)
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    base_axis: int = 1,
    pad: Any = None,
    stride: Any = None,
    dilation: Any = None,
    group: int = 1,
    channel_last: bool = False,
) -> Tensor:
    options = {"padding": pad, "stride": stride, "dilation": dilation, "groups": group}
    return _convolved(CONVOLUTIONS, (x, weight, bias), base_axis, channel_last, **options)


@function("Deconvolution", _window)
def deconvolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    base_axis: int = 1,
    pad: Any = None,
    stride: Any = None,
    dilation: Any = None,
    group: int = 1,
    channel_last: bool = False,
    output_padding: Any = None,
) -> Tensor:
    options = {"padding": pad, "stride": stride, "dilation": dilation, "groups": group}
    options["output_padding"] = output_padding or 0
    return _convolved(TRANSPOSED, (x, weight, bias), base_axis, channel_last, **options)


@function("DepthwiseConvolution", _window)
def depthwise_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    base_axis: int = 1,
    pad: Any = None,
    stride: Any = None,
    dilation: Any = None,
    multiplier: int = 1,
) -> Tensor:
    options = {"padding": pad, "stride": stride, "dilation": dilation, "groups": x.shape[base_axis]}
    return _convolved(CONVOLUTIONS, (x, weight[:, None], bias), base_axis, False, **options)


@function("DepthwiseDeconvolution", _window)
def depthwise_deconvolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    base_axis: int = 1,
    pad: Any = None,
    stride: Any = None,
    dilation: Any = None,
    divisor: int = 1,
) -> Tensor:
    groups = x.shape[base_axis] // divisor
    options = {"padding": pad, "stride": stride, "dilation": dilation, "groups": groups}
    return _convolved(TRANSPOSED, (x, weight[:, None], bias), base_axis, False, **options)

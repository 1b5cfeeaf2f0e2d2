"""Affine maps, convolutions and embeddings."""

import math
from typing import Any

from fusile.compat.nnabla import functions as F
from fusile.compat.nnabla.functions._settings import listed
from fusile.compat.nnabla.initializer import ConstantInitializer, UniformInitializer
from fusile.compat.nnabla.parametric_functions._scoping import (
    given,
    glorot,
    parametric_function_api,
    trained,
)


@parametric_function_api("affine")
def affine(
    inp: Any,
    n_outmaps: Any,
    base_axis: int = 1,
    w_init: Any = None,
    b_init: Any = None,
    fix_parameters: bool = False,
    rng: Any = None,
    with_bias: bool = True,
    apply_w: Any = None,
    apply_b: Any = None,
) -> Any:
    inputs, outputs = math.prod(inp.shape[base_axis:]), listed(n_outmaps)
    w_init = given(w_init, glorot(inputs, math.prod(outputs), rng))
    w = trained("W", (inputs, *outputs), w_init, fix_parameters, apply_w)
    b = trained("b", outputs, b_init, fix_parameters, apply_b) if with_bias else None
    return F.affine(inp, w, b, base_axis)


def _filters(first: int, second: int, kernel: Any, channel_last: bool) -> tuple[int, ...]:
    return (first, *kernel, second) if channel_last else (first, second, *kernel)


@parametric_function_api("conv")
def convolution(
    inp: Any,
    outmaps: int,
    kernel: Any,
    pad: Any = None,
    stride: Any = None,
    dilation: Any = None,
    group: int = 1,
    channel_last: bool = False,
    w_init: Any = None,
    b_init: Any = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Any = None,
    with_bias: bool = True,
    apply_w: Any = None,
    apply_b: Any = None,
) -> Any:
    inmaps = inp.shape[-1 if channel_last else base_axis]
    shape = _filters(outmaps, inmaps // group, kernel, channel_last)
    w_init = given(w_init, glorot(inmaps, outmaps, rng, kernel))
    w = trained("W", shape, w_init, fix_parameters, apply_w)
    b = trained("b", [outmaps], b_init, fix_parameters, apply_b) if with_bias else None
    return F.convolution(inp, w, b, base_axis, pad, stride, dilation, group, channel_last)


@parametric_function_api("deconv")
def deconvolution(
    inp: Any,
    outmaps: int,
    kernel: Any,
    pad: Any = None,
    stride: Any = None,
    dilation: Any = None,
    group: int = 1,
    channel_last: bool = False,
    output_padding: Any = None,
    w_init: Any = None,
    b_init: Any = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Any = None,
    with_bias: bool = True,
    apply_w: Any = None,
    apply_b: Any = None,
) -> Any:
    inmaps = inp.shape[-1 if channel_last else base_axis]
    shape = _filters(inmaps, outmaps // group, kernel, channel_last)
    w_init = given(w_init, glorot(inmaps, outmaps, rng, kernel))
    w = trained("W", shape, w_init, fix_parameters, apply_w)
    b = trained("b", [outmaps], b_init, fix_parameters, apply_b) if with_bias else None
    window = pad, stride, dilation, group, channel_last, output_padding
    return F.deconvolution(inp, w, b, base_axis, *window)


@parametric_function_api("depthwise_conv")
def depthwise_convolution(
    inp: Any,
    kernel: Any,
    pad: Any = None,
    stride: Any = None,
    dilation: Any = None,
    multiplier: int = 1,
    w_init: Any = None,
    b_init: Any = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Any = None,
    with_bias: bool = True,
) -> Any:
    inmaps, outmaps = inp.shape[base_axis], inp.shape[base_axis] * multiplier
    w_init = given(w_init, glorot(inmaps, outmaps, rng, kernel))
    w = trained("W", (outmaps, *kernel), w_init, fix_parameters)
    b = trained("b", [outmaps], b_init, fix_parameters) if with_bias else None
    return F.depthwise_convolution(inp, w, b, base_axis, pad, stride, dilation, multiplier)


@parametric_function_api("depthwise_deconv")
def depthwise_deconvolution(
    inp: Any,
    kernel: Any,
    pad: Any = None,
    stride: Any = None,
    dilation: Any = None,
    divisor: int = 1,
    w_init: Any = None,
    b_init: Any = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Any = None,
    with_bias: bool = True,
) -> Any:
    inmaps = inp.shape[base_axis]
    w_init = given(w_init, glorot(inmaps, inmaps, rng, kernel))
    w = trained("W", (inmaps, *kernel), w_init, fix_parameters)
    b = trained("b", [inmaps // divisor], b_init, fix_parameters) if with_bias else None
    return F.depthwise_deconvolution(inp, w, b, base_axis, pad, stride, dilation, divisor)


@parametric_function_api("embed")
def embed(
    inp: Any,
    n_inputs: int,
    n_features: int,
    initializer: Any = None,
    fix_parameters: bool = False,
    apply_w: Any = None,
) -> Any:
    initializer = given(initializer, UniformInitializer((-math.sqrt(3), math.sqrt(3))))
    return F.embed(inp, trained("W", (n_inputs, n_features), initializer, fix_parameters, apply_w))


@parametric_function_api("prelu")
def prelu(
    inp: Any,
    base_axis: int = 1,
    shared: bool = True,
    fix_parameters: bool = False,
    slope_init: Any = None,
) -> Any:
    shape = () if shared else (inp.shape[base_axis],)
    slope = trained("slope", shape, given(slope_init, ConstantInitializer(0.25)), fix_parameters)
    return F.prelu(inp, slope, base_axis)

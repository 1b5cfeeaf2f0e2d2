"""Normalisation of batches, layers and weights."""

from typing import Any

from fusile.compat._common import missing
from fusile.compat.nnabla import functions as F
from fusile.compat.nnabla.functions._settings import listed
from fusile.compat.nnabla.initializer import (
    ConstantInitializer,
    NormalInitializer,
    WeightNormalizationScaleInitializer,
)
from fusile.compat.nnabla.parameter import get_parameter_or_create
from fusile.compat.nnabla.parametric_functions._scoping import (
    given,
    parametric_function_api,
    trained,
)

_ONES = ConstantInitializer(1)


def _only(inp: Any, axes: Any) -> list[int]:
    """The input's shape, with 1 on every other axis."""
    kept = [axis % inp.ndim for axis in listed(axes)]
    return [n if k in kept else 1 for k, n in enumerate(inp.shape)]


def _shift_and_scale(
    shape: Any, is_fixed: bool, starts: Any, no_scale: bool, no_bias: bool
) -> tuple[Any, Any]:
    starts = starts or {}
    beta = None if no_bias else trained("beta", shape, starts.get("beta"), is_fixed)
    return beta, None if no_scale else trained("gamma", shape, starts.get("gamma", _ONES), is_fixed)


@parametric_function_api("bn")
def batch_normalization(
    inp: Any,
    axes: Any = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-5,
    batch_stat: bool = True,
    output_stat: bool = False,
    fix_parameters: bool = False,
    param_init: Any = None,
    no_scale: bool = False,
    no_bias: bool = False,
) -> Any:
    shape, starts = _only(inp, axes), param_init or {}
    beta, gamma = _shift_and_scale(shape, fix_parameters, starts, no_scale, no_bias)
    mean = get_parameter_or_create("mean", shape, starts.get("mean"), False)
    variance = get_parameter_or_create("var", shape, starts.get("var", _ONES), False)
    options = axes, decay_rate, eps, batch_stat, output_stat
    return F.batch_normalization(inp, beta, gamma, mean, variance, *options)


def fused_batch_normalization(
    inp: Any,
    z: Any = None,
    axes: Any = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-5,
    batch_stat: bool = True,
    nonlinearity: str = "relu",
    output_stat: bool = False,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """`batch_normalization`, after which it adds `z` and rectifies."""
    name = "nnabla.parametric_functions.fused_batch_normalization"
    missing.options(name, nonlinearity=(nonlinearity, "relu"), output_stat=(output_stat, False))
    y = batch_normalization(inp, axes, decay_rate, eps, batch_stat, False, *args, **kwargs)
    return F.relu(y if z is None else y + z)


def sync_batch_normalization(
    inp: Any, comm: Any, group: str = "world", *args: Any, **kwargs: Any
) -> Any:
    """A communicator has one process, so it is `batch_normalization`."""
    return batch_normalization(inp, *args, **kwargs)


@parametric_function_api("layer_normalization")
def layer_normalization(
    inp: Any,
    batch_axis: Any = 0,
    eps: float = 1e-5,
    output_stat: bool = False,
    fix_parameters: bool = False,
    param_init: Any = None,
    no_scale: bool = False,
    no_bias: bool = False,
) -> Any:
    shape = [n // batch for n, batch in zip(inp.shape, _only(inp, batch_axis))]
    beta, gamma = _shift_and_scale(shape, fix_parameters, param_init, no_scale, no_bias)
    return F.layer_normalization(inp, beta, gamma, batch_axis, eps, output_stat)


@parametric_function_api("instance_normalization")
def instance_normalization(
    inp: Any,
    channel_axis: int = 1,
    batch_axis: Any = 0,
    eps: float = 1e-5,
    output_stat: bool = False,
    fix_parameters: bool = False,
    param_init: Any = None,
    no_scale: bool = False,
    no_bias: bool = False,
) -> Any:
    pair = _shift_and_scale(_only(inp, channel_axis), fix_parameters, param_init, no_scale, no_bias)
    return F.instance_normalization(inp, *pair, channel_axis, batch_axis, eps, output_stat)


@parametric_function_api("group_normalization")
def group_normalization(
    inp: Any,
    num_groups: int,
    channel_axis: int = 1,
    batch_axis: Any = 0,
    eps: float = 1e-5,
    output_stat: bool = False,
    fix_parameters: bool = False,
    param_init: Any = None,
    no_scale: bool = False,
    no_bias: bool = False,
) -> Any:
    pair = _shift_and_scale(_only(inp, channel_axis), fix_parameters, param_init, no_scale, no_bias)
    return F.group_normalization(inp, *pair, num_groups, channel_axis, batch_axis, eps, output_stat)


@parametric_function_api("mean_subtraction")
def mean_subtraction(
    inp: Any, base_axis: int = 1, update_running_mean: bool = True, fix_parameters: bool = False
) -> Any:
    mean = get_parameter_or_create("mean", inp.shape[base_axis:], None, False)
    count = get_parameter_or_create("t", (1,), None, False)
    return F.mean_subtraction(inp, mean, count, base_axis, update_running_mean)


@parametric_function_api("spectral-norm")
def spectral_norm(
    w: Any,
    dim: int = 0,
    itr: int = 1,
    eps: float = 1e-12,
    test: bool = False,
    u_init: Any = None,
    fix_parameters: bool = True,
) -> Any:
    u = get_parameter_or_create("u", [w.shape[dim]], given(u_init, NormalInitializer()), False)
    return F.spectral_norm(w, u, dim, itr, eps, test)


@parametric_function_api("wn")
def weight_normalization(
    w: Any, dim: int = 0, eps: float = 1e-12, g_init: Any = None, fix_parameters: bool = False
) -> Any:
    g_init = given(g_init, WeightNormalizationScaleInitializer(w, dim, eps))
    return F.weight_normalization(w, trained("g", [w.shape[dim]], g_init, fix_parameters), dim, eps)

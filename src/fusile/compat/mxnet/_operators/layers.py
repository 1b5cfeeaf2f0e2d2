"""Dense layers, activations and dropout."""

import math
from collections.abc import Callable
from typing import Any, Literal

import fusile as fs
from fusile import Tensor
from fusile.compat.mxnet._operators import shapes
from fusile.compat.mxnet._operators.options import DType, Ints, Shape
from fusile.compat.mxnet._operators.outputs import scaling
from fusile.compat.mxnet._operators.table import Options, axis_of, cast, check_shapes, operator
from fusile.nn import functional as F


def _dense_weights(shape: Shape, options: Options) -> Any:
    count, width = options["num_hidden"], math.prod(shape[1:] if options["flatten"] else shape[-1:])
    return {"weight": (count, width), "bias": (count,)}


@operator("FullyConnected", fit=_dense_weights)
def fully_connected(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    num_hidden: int,
    no_bias: bool = False,
    flatten: bool = True,
) -> Tensor:
    x = shapes.flatten(data) if flatten else data
    check_shapes({"weight": (num_hidden, x.shape[-1])}, weight=weight)
    return F.linear(x, weight, bias if bias is None or bias.ndim == 1 else bias.reshape(num_hidden))


_ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "relu": fs.relu,
    "sigmoid": fs.sigmoid,
    "tanh": fs.tanh,
    "softrelu": fs.softplus,
    "softsign": F.softsign,
}


@operator("Activation", uniform=True)
def activation(
    data: Tensor, *, act_type: Literal["relu", "sigmoid", "tanh", "softrelu", "softsign"]
) -> Tensor:
    return _ACTIVATIONS[act_type](data)


def _selu(x: Tensor) -> Tensor:
    """Below 0 the original's slope is scale * (alpha + y), which is not quite the derivative."""
    y, scale, alpha = F.selu(fs.stop_gradient(x)), 1.0507009873554805, 1.6732632423543772
    return scaling(x, y, scale * fs.where(y > 0, 1, alpha + y))


def _slopes(shape: Shape, options: Options) -> Any:
    return {"gamma": shape[1:2] or shape}


def _lined_up(gamma: Tensor, data: Tensor) -> Tensor:
    """A vector of slopes goes with the channels, and any other array with the leading axes."""
    shape = (1,) * (gamma.ndim == 1 < data.ndim) + gamma.shape
    if len(shape) > data.ndim or any(n not in (1, m) for n, m in zip(shape, data.shape)):
        raise ValueError(f"slopes of shape {gamma.shape} do not fit data of shape {data.shape}")
    return gamma.reshape(*shape, *[1] * (data.ndim - len(shape)))


@operator("LeakyReLU", fit=_slopes)
def leaky_relu(
    data: Tensor,
    gamma: Tensor | None = None,
    *,
    act_type: Literal["leaky", "prelu", "rrelu", "elu", "selu", "gelu"] = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
    training: bool,
) -> Tensor:
    if gamma is not None:
        return fs.where(data > 0, data, data * _lined_up(gamma, data))
    if act_type == "rrelu":
        return F.rrelu(data, lower_bound, upper_bound, training)
    if act_type in ("selu", "gelu"):
        return _selu(data) if act_type == "selu" else F.gelu(data)
    return F.elu(data, slope) if act_type == "elu" else F.leaky_relu(data, slope)


def _tempered(data: Tensor, temperature: float, dtype: DType | None) -> Tensor:
    return cast(data, dtype) if temperature == 1 else cast(data, dtype) / temperature


@operator("softmax", typed_by=0)
def softmax(
    data: Tensor,
    length: Tensor | None = None,
    *,
    axis: int = -1,
    temperature: float = 1.0,
    dtype: DType | None = None,
    use_length: bool = False,
) -> Tensor:
    x = _tempered(data, temperature, dtype)
    if length is None:
        return fs.softmax(x, axis)
    axis = axis_of(axis, x.ndim)
    steps = fs.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis))
    counts = steps < length.reshape(*x.shape[:axis], 1, *x.shape[axis + 1 :])
    return fs.where(counts, fs.softmax(fs.where(counts, x, fs.finfo(x.dtype).min), axis), 0)


def _add_without_length(name: str, function: Callable[[Tensor, int], Tensor]) -> None:
    @operator(name, uniform=True)
    def normalise(
        data: Tensor,
        *,
        axis: int = -1,
        temperature: float = 1.0,
        dtype: DType | None = None,
        use_length: bool = False,
    ) -> Tensor:
        if use_length:
            raise ValueError("only softmax takes a length")
        return function(_tempered(data, temperature, dtype), axis)


_add_without_length("log_softmax", fs.log_softmax)
_add_without_length("softmin", F.softmin)


@operator("SoftmaxActivation", uniform=True)
def softmax_activation(
    data: Tensor, *, mode: Literal["instance", "channel"] = "instance"
) -> Tensor:
    return fs.softmax(data, 1 if mode == "channel" else -1)


@operator("Dropout", uniform=True)
def dropout(
    data: Tensor,
    *,
    p: float = 0.5,
    mode: Literal["training", "always"] = "training",
    axes: Ints = (),
    training: bool,
) -> Tensor:
    """Along `axes` the mask is shared."""
    if not p or not (training or mode == "always"):
        return data
    if not axes:
        return F.dropout(data, p)
    shared = [axis_of(k, data.ndim) for k in axes]
    shape = [1 if k in shared else n for k, n in enumerate(data.shape)]
    return data * F.dropout(fs.ones(shape, dtype=data.dtype), p)

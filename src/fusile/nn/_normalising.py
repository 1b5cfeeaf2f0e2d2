"""Normalising layers that keep no statistics: layer, RMS, group and local response norm."""

from __future__ import annotations

from typing import Any

import fusile as fs
from fusile import Tensor
from fusile._base.errors import error
from fusile._tensor.functions.windows import windows
from fusile._tensor.operands import as_shape, as_tensor
from fusile.nn import init
from fusile.nn._checks import Sizes, floats, narrowed, per_axis, widened
from fusile.nn._module import Module
from fusile.nn._parameter import Parameter, blank
from fusile.nn._wrapper import Wrapper, shown

_LARGE = 2.0**20  # larger values are scaled down to this before they are squared


def shrinking(x: Tensor, axes: Any) -> Tensor:
    """A factor that keeps the squares along `axes` in range. Ordinary values get exactly 1."""
    size = fs.mean(fs.abs(fs.stop_gradient(x)), axes, keepdims=True)  # cheaper than a maximum
    return _LARGE / fs.clip(size, _LARGE, fs.finfo(x.dtype).max)


def inverse_deviation(variance: Tensor, eps: float, factor: Tensor) -> Tensor:
    """`rsqrt(variance + eps)` for values that were multiplied by `factor`.

    Where the scaled `eps` underflows, something must still keep constant values from 0 / 0.
    """
    return fs.rsqrt(variance + (eps * factor * factor + (1 - factor) * _LARGE**-3))


def moments(x: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The mean, the differences from it times a factor, their variance, and that factor."""
    mean = fs.mean(x * _LARGE**-1, axes, keepdims=True) * _LARGE  # the sum itself may overflow
    factor = shrinking(x, axes)
    centred = (x - mean) * factor
    return mean, centred, fs.mean(centred * centred, axes, keepdims=True), factor


def shaped(op: str, name: str, tensor: Any, shape: tuple[int, ...]) -> Tensor:
    tensor = as_tensor(op, tensor)
    if tensor.shape != shape:
        raise error(
            ValueError, op, f"the input needs a {name} of shape {shape}, got {tensor.shape}"
        )
    return tensor


def per_channel(op: str, name: str, values: Any, x: Tensor) -> Tensor:
    """One value for each channel of `x`, in a shape that broadcasts against it."""
    return shaped(op, name, values, x.shape[1:2]).reshape(x.shape[1], *[1] * (x.ndim - 2))


def with_channels(op: str, input: Any, least: int = 2) -> Tensor:
    x = floats(op, input)
    if x.ndim < least:
        message = f"expected shape (N, C, ...) with at least {least} dimensions, got {x.shape}"
        raise error(ValueError, op, message)
    return x


def _last_axes(
    op: str, x: Tensor, normalized_shape: Sizes
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    shape = as_shape(op, normalized_shape)
    if not shape or x.shape[-len(shape) :] != shape:
        raise error(ValueError, op, f"expected a shape that ends in {shape}, got {x.shape}")
    return shape, tuple(range(x.ndim - len(shape), x.ndim))


def layer_norm(
    input: Tensor,
    normalized_shape: Sizes,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Gives the last axes a mean of 0 and a variance of 1, then scales and shifts them."""
    op = "layer_norm"
    input = floats(op, input)
    shape, axes = _last_axes(op, input, normalized_shape)
    _, centred, variance, factor = moments(widened(input), axes)
    y = centred * inverse_deviation(variance, eps, factor)
    y = y if weight is None else y * shaped(op, "weight", weight, shape)
    return narrowed(y if bias is None else y + shaped(op, "bias", bias, shape), input)


def rms_norm(
    input: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Gives the last axes a mean square of 1, then scales them. `eps` defaults to the dtype's."""
    op = "rms_norm"
    input = floats(op, input)
    shape, axes = _last_axes(op, input, normalized_shape)
    x = widened(input)
    eps = fs.finfo(x.dtype).eps if eps is None else eps
    x = x * (factor := shrinking(x, axes))
    y = x * inverse_deviation(fs.mean(x * x, axes, keepdims=True), eps, factor)
    return narrowed(y if weight is None else y * shaped(op, "weight", weight, shape), input)


def _group_size(op: str, channels: int, groups: int) -> int:
    (groups,) = per_axis(op, "num_groups", groups, 1)
    if channels % groups:
        raise error(ValueError, op, f"cannot split {channels} channels into {groups} groups")
    return channels // groups


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardises each example's groups of channels, then scales and shifts each channel."""
    op = "group_norm"
    x = with_channels(op, input)
    groups = (num_groups, _group_size(op, x.shape[1], num_groups))
    grouped = widened(x).reshape(x.shape[0], *groups, *x.shape[2:])
    _, centred, variance, factor = moments(grouped, tuple(range(2, grouped.ndim)))
    y, each = centred * inverse_deviation(variance, eps, factor), (*groups, *[1] * (x.ndim - 2))
    y = y if weight is None else y * shaped(op, "weight", weight, x.shape[1:2]).reshape(each)
    y = y if bias is None else y + shaped(op, "bias", bias, x.shape[1:2]).reshape(each)
    return narrowed(y.reshape(x.shape), x)


def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """`x / (k + alpha * m) ** beta`, where `m` is the mean square of `size` nearby channels."""
    op = "local_response_norm"
    input, (size,) = with_channels(op, input, 3), per_axis(op, "size", size, 1)
    x = widened(input)
    widths = [(0, 0)] * (x.ndim - 1) + [(size // 2, (size - 1) // 2)]
    near = windows(fs.pad(x := fs.moveaxis(x, 1, -1), widths), [size], [1], [1])
    factors = shrinking(near, -2)
    squares, factor = fs.mean(fs.square(near * factors), -2), factors[..., 0, :]
    y = x * factor / (k * factor * factor + alpha * squares) ** beta * factor ** (2 * beta - 1)
    return narrowed(fs.moveaxis(y, -1, 1), input)


class Affine(Module):
    """A normalising layer, whose `weight` starts at 1 and whose `bias` starts at 0."""

    weight: Parameter | None
    bias: Parameter | None

    def __init__(self, shape: Sizes, device: Any, dtype: Any, **wanted: bool) -> None:
        super().__init__()
        for name, is_wanted in wanted.items():
            self.register_parameter(name, blank(shape, device, dtype, is_wanted))

    def reset_parameters(self) -> None:
        """Set the weight to 1 and the bias to 0."""
        for name, value in (("weight", 1), ("bias", 0)):
            if (parameter := getattr(self, name, None)) is not None:
                init.constant_(parameter, value)


class LayerNorm(Affine):
    """Gives the last axes a mean of 0 and a variance of 1, then scales and shifts them."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        shape, affine = as_shape("LayerNorm", normalized_shape), elementwise_affine
        super().__init__(shape, device, dtype, weight=affine, bias=affine and bias)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {shown(self, 'eps', 'elementwise_affine')}"


class RMSNorm(Affine):
    """Gives the last axes a mean square of 1, then scales them."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        shape = as_shape("RMSNorm", normalized_shape)
        super().__init__(shape, device, dtype, weight=elementwise_affine)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine
        self.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {shown(self, 'eps', 'elementwise_affine')}"


class GroupNorm(Affine):
    """Standardises each example's groups of channels, then scales and shifts each channel."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        _group_size("GroupNorm", num_channels, num_groups)
        super().__init__(num_channels, device, dtype, weight=affine, bias=affine and bias)
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}, {shown(self, 'eps', 'affine')}"


class LocalResponseNorm(Wrapper, function=local_response_norm):
    """`x / (k + alpha * m) ** beta`, where `m` is the mean square of `size` nearby channels."""

    def __init__(
        self, size: int, alpha: float = 0.0001, beta: float = 0.75, k: float = 1.0
    ) -> None:
        super().__init__(size, alpha, beta, k)

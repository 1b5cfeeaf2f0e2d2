"""Normalising layers that can keep running statistics: batch and instance norm."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import fusile as fs
from fusile import Tensor
from fusile._base.errors import error
from fusile._tensor.operands import as_tensor
from fusile.nn._checks import narrowed, spatial, widened
from fusile.nn._normalising import Affine, inverse_deviation, moments, per_channel, with_channels
from fusile.nn._wrapper import shown


def _normalised(
    op: str, input: Tensor, axes: tuple[int, ...] | None, momentum: Any, eps: float, **given: Any
) -> Tensor:
    """Uses the statistics of the input along `axes`, or else the running ones."""
    x = widened(input)
    old_mean, old_variance, weight, bias = (
        None if values is None else widened(per_channel(op, name, values, x))
        for name, values in given.items()
    )
    if axes is None:
        if old_mean is None or old_variance is None:
            raise error(ValueError, op, "outside training it needs running_mean and running_var")
        # A running variance that has overflowed would turn every input into zeros.
        variance = fs.where(old_variance == math.inf, math.nan, old_variance)
        centred, scale = x - old_mean, fs.rsqrt(variance + eps)
    elif not x.size:  # it has no statistics, and NaN must not reach the weight's gradient
        centred, scale = x, fs.ones((), dtype=x.dtype)
    else:
        count = math.prod([x.shape[axis] for axis in axes])
        if count == 1:
            message = f"a variance needs more than one value for each channel, got shape {x.shape}"
            raise error(ValueError, op, message)
        mean, centred, variance, factor = moments(x, axes)
        _track(given["running_mean"], mean, 1, momentum)
        _track(given["running_var"], variance / factor / factor, count / (count - 1), momentum)
        scale = inverse_deviation(variance, eps, factor)
    y = centred * (scale if weight is None else scale * weight)
    return narrowed(y if bias is None else y + bias, input)


def _track(running: Tensor | None, seen: Tensor, correction: float, momentum: Any) -> None:
    if running is not None:
        with fs.no_grad():
            seen = (seen if seen.shape[0] == 1 else fs.mean(seen, 0)).reshape(running.shape)
            running[...] = widened(running) * (1 - momentum) + seen * (momentum * correction)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardises each channel of `(N, C, ...)`, then scales and shifts it.

    In training it uses the batch's statistics, and moves the running ones the share `momentum` of
    the way to them. Otherwise it uses the running ones.
    """
    x = with_channels("batch_norm", input)
    axes = (0, *range(2, x.ndim)) if training else None
    running = {"running_mean": running_mean, "running_var": running_var}
    return _normalised("batch_norm", x, axes, momentum, eps, **running, weight=weight, bias=bias)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`batch_norm` of each example on its own. The running statistics follow their average."""
    x = with_channels("instance_norm", input)
    axes = tuple(range(2, x.ndim)) if use_input_stats else None
    running = {"running_mean": running_mean, "running_var": running_var}
    return _normalised("instance_norm", x, axes, momentum, eps, **running, weight=weight, bias=bias)


class _Tracking(Affine):
    running_mean: Any
    running_var: Any
    num_batches_tracked: Any
    _rank: ClassVar[int]
    _optional_keys = ("num_batches_tracked",)  # many published checkpoints lack it

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, device, dtype, weight=affine, bias=affine and bias)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        buffers = {
            "running_mean": fs.empty(num_features, dtype=dtype, device=device),
            "running_var": fs.empty(num_features, dtype=dtype, device=device),
            "num_batches_tracked": fs.empty((), dtype=fs.int64, device=device),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Forget the batches seen so far."""
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        """Set the weight to 1 and the bias to 0, and forget the batches seen so far."""
        super().reset_parameters()
        self.reset_running_stats()

    def extra_repr(self) -> str:
        settings = shown(self, "eps", "momentum", "affine", "track_running_stats")
        return f"{self.num_features}, {settings}"


class _BatchNorm(_Tracking):
    def _checked(self, input: Tensor) -> Tensor:
        op = type(self).__name__
        x, allowed = as_tensor(op, input), (2, 3) if self._rank == 1 else (self._rank + 2,)
        if x.ndim not in allowed:
            message = f"expected {' or '.join(map(str, allowed))} dimensions, got shape {x.shape}"
            raise error(ValueError, op, message)
        return x

    def _normalise(self, input: Tensor, mean: Any, variance: Any, momentum: Any) -> Tensor:
        fresh = self.training or mean is None
        return batch_norm(input, mean, variance, self.weight, self.bias, fresh, momentum, self.eps)

    def forward(self, input: Tensor) -> Tensor:
        x = self._checked(input)
        mean, variance, seen = self.running_mean, self.running_var, self.num_batches_tracked
        if self.training and not self.track_running_stats:
            mean = variance = None
        counts = self.training and self.track_running_stats and seen is not None
        momentum: Any = self.momentum
        if momentum is None:  # all batches count the same
            momentum = 1 / (seen + 1).double() if counts else 0.0
        y = self._normalise(x, mean, variance, momentum)
        if counts:
            seen.add_(1)
        return y


class _InstanceNorm(_Tracking):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        settings = eps, momentum, affine, track_running_stats
        super().__init__(num_features, *settings, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        x = spatial(type(self).__name__, input, self._rank)
        batched, fresh = x.ndim == self._rank + 2, self.training or not self.track_running_stats
        state = self.running_mean, self.running_var, self.weight, self.bias
        momentum = 0.0 if self.momentum is None else self.momentum
        y = instance_norm(x if batched else x[None], *state, fresh, momentum, self.eps)
        return y if batched else y[0]


class BatchNorm1d(_BatchNorm):
    """`batch_norm` of `(N, C)` or `(N, C, L)`. With no `momentum`, all batches count the same."""

    _rank = 1


class BatchNorm2d(_BatchNorm):
    """`batch_norm` of `(N, C, H, W)`. With no `momentum`, all batches count the same."""

    _rank = 2


class BatchNorm3d(_BatchNorm):
    """`batch_norm` of `(N, C, D, H, W)`. With no `momentum`, all batches count the same."""

    _rank = 3


class InstanceNorm1d(_InstanceNorm):
    """`instance_norm` of `(N, C, L)` or `(C, L)`."""

    _rank = 1


class InstanceNorm2d(_InstanceNorm):
    """`instance_norm` of `(N, C, H, W)` or `(C, H, W)`."""

    _rank = 2


class InstanceNorm3d(_InstanceNorm):
    """`instance_norm` of `(N, C, D, H, W)` or `(C, D, H, W)`."""

    _rank = 3

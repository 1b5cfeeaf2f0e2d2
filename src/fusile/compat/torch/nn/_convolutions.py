"""Convolutions, and the normalising layers that follow them."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import fusile as fs
from fusile.compat.torch import _creation
from fusile.compat.torch._calling import for_variables
from fusile.compat.torch.nn import functional as F
from fusile.compat.torch.nn._layers import Layer, _per_axis, blank, draw_uniformly


class _ConvNd(Layer):
    _rank: ClassVar[int]
    _shown = ("in_channels", "out_channels", "kernel_size", "stride", "padding")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sequence[int],
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        transposed: bool,
        output_padding: Sequence[int],
        groups: int,
        bias: bool,
    ) -> None:
        super().__init__()
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"cannot split {in_channels} and {out_channels} into {groups} groups")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = kernel_size, stride, dilation
        self.padding, self.output_padding, self.transposed = padding, output_padding, transposed
        first, second = (in_channels, out_channels) if transposed else (out_channels, in_channels)
        self.register_parameter("weight", blank(first, second // groups, *kernel_size))
        self.register_parameter("bias", blank(out_channels, wanted=bias))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        draw_uniformly(self.in_channels * math.prod(self.kernel_size), [self.weight, self.bias])


class _Convolution(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        *sizes, extra = map(_per_axis(self._rank), (kernel_size, stride, padding, dilation, 0))
        settings: Any = (*sizes, False, extra, groups, bias)
        super().__init__(in_channels, out_channels, *settings)


class _Transposed(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Any = 1,
    ) -> None:
        given = kernel_size, stride, padding, dilation, output_padding
        *sizes, extra = map(_per_axis(self._rank), given)
        settings: Any = (*sizes, True, extra, groups, bias)
        super().__init__(in_channels, out_channels, *settings)

    def forward(self, input: Any, output_size: Any = None) -> Any:
        if output_size is None:
            return super().forward(input)
        axes = zip(input.size()[2:], self.kernel_size, self.stride, self.padding, self.dilation)
        least = [(n - 1) * step - 2 * pad + gap * (k - 1) + 1 for n, k, step, pad, gap in axes]
        extras = [n - low for n, low in zip(list(output_size)[-self._rank :], least)]
        return super().forward(input, output_padding=extras)


class _BatchNorm(Layer, function=F.batch_norm):
    _shown = ("num_features", "eps", "momentum", "affine")

    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float = 0.1, affine: bool = True
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine = affine
        for name in ("weight", "bias"):
            self.register_parameter(name, blank(num_features, wanted=affine))
        for name in ("running_mean", "running_var"):
            self.register_buffer(name, _creation.zeros(num_features))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.running_mean.zero_()
        self.running_var.fill_(1)
        if self.affine:
            self.weight.data.uniform_()
            self.bias.data.zero_()


class _InstanceNorm(_BatchNorm, function=for_variables(fs.nn.functional.instance_norm)):
    """It keeps running statistics, but uses them only when told to."""

    use_input_stats = True

    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float = 0.1, affine: bool = False
    ) -> None:
        super().__init__(num_features, eps, momentum, affine)

    def use_running_stats(self, mode: bool = True) -> None:
        self.use_input_stats = not mode


def _ranked(name: str, base: type, rank: int, function: str = "") -> type:
    options = {"function": getattr(F, f"{function}{rank}d")} if function else {}
    return type(f"{name}{rank}d", (base,), {"_rank": rank, "__module__": __name__}, **options)


RANKED = {
    f"{name}{rank}d": _ranked(name, base, rank, function)
    for name, base, function in [
        ("Conv", _Convolution, "conv"),
        ("ConvTranspose", _Transposed, "conv_transpose"),
        ("BatchNorm", _BatchNorm, ""),
        ("InstanceNorm", _InstanceNorm, ""),
    ]
    for rank in (1, 2, 3)
}

"""Convolution and transposed convolution over one, two or three axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import fusile as fs
from fusile import Tensor
from fusile._base.errors import error
from fusile._graph.convolution import Geometry
from fusile._tensor.functions.windows import convolved, transposed_convolved
from fusile._tensor.operands import as_shape
from fusile.nn._checks import Sizes, check_choice, floats, per_axis, spatial
from fusile.nn._linear import draw_by_fan_in
from fusile.nn._module import Module
from fusile.nn._normalising import per_channel
from fusile.nn._padding import extended, pad
from fusile.nn._parameter import Parameter, blank
from fusile.nn._wrapper import shown

Ints = tuple[int, ...]
Widths = tuple[tuple[int, int], ...]


def _widths(op: str, padding: Sizes | str, sizes: Ints, steps: Ints, gaps: Ints) -> Widths:
    """The padding before and after each axis."""
    if not isinstance(padding, str):
        return tuple([(n, n) for n in per_axis(op, "padding", padding, len(sizes), 0)])
    check_choice(op, "padding", padding, ("same", "valid"))
    if padding == "same" and max(steps) > 1:
        raise error(ValueError, op, f"padding='same' needs a stride of 1, got {steps}")
    totals = [gap * (size - 1) if padding == "same" else 0 for size, gap in zip(sizes, gaps)]
    return tuple([(n // 2, n - n // 2) for n in totals])


def _operands(
    op: str, x: Tensor, weight: Any, rank: int, groups: int, transposed: bool
) -> tuple[Tensor, Tensor]:
    """A batch and filters that fit it, in one dtype."""
    weight = floats(op, weight)
    if weight.ndim != rank + 2 or 0 in weight.shape[2:] or weight.shape[0] % groups:
        message = f"shape {weight.shape} is not that of {rank}-d filters in {groups} group(s)"
        raise error(ValueError, op, message)
    channels = weight.shape[0] if transposed else weight.shape[1] * groups
    if x.shape[-rank - 1] != channels:
        message = f"a weight of shape {weight.shape} needs {channels} channels, got shape {x.shape}"
        raise error(ValueError, op, message)
    if x.dtype is not weight.dtype:
        dtype = fs.result_type(x, weight)
        x, weight = x.astype(dtype), weight.astype(dtype)
    return x if x.ndim == weight.ndim else x[None], weight


def _finished(op: str, y: Tensor, bias: Tensor | None, input: Tensor) -> Tensor:
    y = y if bias is None else y + per_channel(op, "bias", bias, y)
    return y if y.ndim == input.ndim else y[0]


def _convolution(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    op = f"conv{rank}d"
    input, (groups,) = spatial(op, input, rank), per_axis(op, "groups", groups, 1)
    x, weight = _operands(op, input, weight, rank, groups, transposed=False)
    steps, gaps = per_axis(op, "stride", stride, rank), per_axis(op, "dilation", dilation, rank)
    widths = _widths(op, padding, weight.shape[2:], steps, gaps)
    geometry = Geometry.of(x.shape, weight.shape, tuple(zip(steps, gaps)), widths, groups)
    if any(n < 1 for n in geometry.results[2:]):
        message = (
            f"a kernel of size {weight.shape[2:]} and dilation {gaps} does not fit in the "
            f"padded size {geometry.padded[2:]}"
        )
        raise error(ValueError, op, message)
    as_shape(op, geometry.padded)
    return _finished(op, convolved(x, weight, geometry), bias, input)


def _least_lengths(x: Tensor, sizes: Ints, steps: Ints, margins: Ints, gaps: Ints) -> list[int]:
    """The smallest size that a convolution would turn into the size of `x`."""
    axes = zip(x.shape[-len(sizes) :], sizes, steps, margins, gaps)
    return [
        (n - 1) * step + (size - 1) * gap + 1 - 2 * margin for n, size, step, margin, gap in axes
    ]


def _transposed_convolution(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    groups: int,
    dilation: Sizes,
) -> Tensor:
    op = f"conv_transpose{rank}d"
    input, (groups,) = spatial(op, input, rank), per_axis(op, "groups", groups, 1)
    x, weight = _operands(op, input, weight, rank, groups, transposed=True)
    steps, gaps = per_axis(op, "stride", stride, rank), per_axis(op, "dilation", dilation, rank)
    margins = per_axis(op, "padding", padding, rank, 0)
    extras = per_axis(op, "output_padding", output_padding, rank, 0)
    if any(extra >= max(step, gap) for extra, step, gap in zip(extras, steps, gaps)):
        message = f"output_padding {extras} must be below the stride or the dilation"
        raise error(ValueError, op, message)
    least = _least_lengths(x, weight.shape[2:], steps, margins, gaps)
    lengths = tuple([n + extra for n, extra in zip(least, extras)])
    if any(n < 1 for n in lengths + x.shape[2:]):
        raise error(ValueError, op, f"shape {input.shape} would give the size {lengths}")
    shape = as_shape(op, (x.shape[0], weight.shape[1] * groups, *lengths))
    strides_dilations, widths = tuple(zip(steps, gaps)), tuple(zip(margins, margins))
    geometry = Geometry.of(shape, weight.shape, strides_dilations, widths, groups)
    if geometry.results != x.shape:  # the output padding has room for more windows
        x = extended(x, [(0, extra // step) for extra, step in zip(extras, steps)])
    return _finished(op, transposed_convolved(x, weight, geometry), bias, input)


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Slides filters of shape `(out, in / groups, *size)` over the last 1 axes."""
    return _convolution(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Slides filters of shape `(out, in / groups, *size)` over the last 2 axes."""
    return _convolution(2, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Slides filters of shape `(out, in / groups, *size)` over the last 3 axes."""
    return _convolution(3, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The adjoint of `conv1d`, with filters of shape `(in, out / groups, *size)`."""
    return _transposed_convolution(
        1, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The adjoint of `conv2d`, with filters of shape `(in, out / groups, *size)`."""
    return _transposed_convolution(
        2, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The adjoint of `conv3d`, with filters of shape `(in, out / groups, *size)`."""
    return _transposed_convolution(
        3, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


_FORWARD = conv1d, conv2d, conv3d
_TRANSPOSED = conv_transpose1d, conv_transpose2d, conv_transpose3d


class _Filters(Module):
    weight: Parameter
    bias: Parameter | None
    padding: Any
    output_padding: Ints
    transposed: ClassVar[bool]
    _rank: ClassVar[int]

    def __init_subclass__(cls, rank: int = 0) -> None:
        super().__init_subclass__()
        if rank:
            cls._rank = rank

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        op, rank = type(self).__name__, self._rank
        self.in_channels, self.out_channels = channels = as_shape(op, (in_channels, out_channels))
        (self.groups,) = per_axis(op, "groups", groups, 1)
        if in_channels % groups or out_channels % groups:
            raise error(ValueError, op, f"cannot split channels {channels} into {groups} groups")
        self.kernel_size = per_axis(op, "kernel_size", kernel_size, rank)
        self.stride = per_axis(op, "stride", stride, rank)
        self.dilation = per_axis(op, "dilation", dilation, rank)
        by_name = isinstance(padding, str) and not self.transposed
        self.padding = padding if by_name else per_axis(op, "padding", padding, rank, 0)
        _widths(op, padding, self.kernel_size, self.stride, self.dilation)
        modes = ["zeros"] if self.transposed else ["zeros", "reflect", "replicate", "circular"]
        check_choice(op, "padding_mode", padding_mode, modes)
        self.padding_mode, self.output_padding = padding_mode, (0,) * rank
        first, second = channels if self.transposed else channels[::-1]
        self.weight = blank((first, second // groups, *self.kernel_size), device, dtype)
        self.register_parameter("bias", blank(out_channels, device, dtype, bias))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias uniformly within `1 / sqrt(weight[0].size)` of zero."""
        draw_by_fan_in(math.prod(self.weight.shape[1:]), self.weight, self.bias)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._rank, (1,) * self._rank
        usual = {"padding": zeros, "dilation": ones, "output_padding": zeros, "groups": 1}
        names = [name for name, value in usual.items() if getattr(self, name) != value]
        parts = [
            f"{self.in_channels}, {self.out_channels}",
            shown(self, "kernel_size", "stride", *names),
        ]
        parts += ["bias=False"] * (self.bias is None)
        parts += [shown(self, "padding_mode")] * (self.padding_mode != "zeros")
        return ", ".join(parts)


class _Conv(_Filters):
    transposed = False

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Subclasses that are written for PyTorch call this with a weight of their own."""
        padding, steps, gaps = self.padding, self.stride, self.dilation
        if self.padding_mode != "zeros":
            op = type(self).__name__
            widths = _widths(op, padding, self.kernel_size, steps, gaps)
            last_first = [n for pair in reversed(widths) for n in pair]
            input, padding = pad(spatial(op, input, self._rank), last_first, self.padding_mode), 0
        return _FORWARD[self._rank - 1](input, weight, bias, steps, padding, gaps, self.groups)


class _ConvTranspose(_Filters):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        settings = kernel_size, stride, padding, dilation, groups, bias, padding_mode
        super().__init__(in_channels, out_channels, *settings, device, dtype)
        op = type(self).__name__
        self.output_padding = per_axis(op, "output_padding", output_padding, self._rank, 0)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """`output_size` chooses among the sizes that `output_padding` could give."""
        extras = self.output_padding if output_size is None else self._extras(input, output_size)
        settings = self.stride, self.padding, extras, self.groups, self.dilation
        return _TRANSPOSED[self._rank - 1](input, self.weight, self.bias, *settings)

    def _extras(self, input: Tensor, output_size: Sequence[int]) -> Ints:
        op, rank = type(self).__name__, self._rank
        x, wanted = spatial(op, input, rank), as_shape(op, output_size)
        least = _least_lengths(x, self.kernel_size, self.stride, self.padding, self.dilation)
        extras = tuple([n - low for n, low in zip(wanted[-rank:], least)])
        fits = all(0 <= extra < step for extra, step in zip(extras, self.stride))
        if len(wanted) not in (rank, x.ndim) or not fits:
            most = [low + step - 1 for low, step in zip(least, self.stride)]
            raise error(ValueError, op, f"output_size must be from {least} to {most}, got {wanted}")
        return extras


class Conv1d(_Conv, rank=1):
    """`conv1d` with a learned weight and bias."""


class Conv2d(_Conv, rank=2):
    """`conv2d` with a learned weight and bias."""


class Conv3d(_Conv, rank=3):
    """`conv3d` with a learned weight and bias."""


class ConvTranspose1d(_ConvTranspose, rank=1):
    """`conv_transpose1d` with a learned weight and bias."""


class ConvTranspose2d(_ConvTranspose, rank=2):
    """`conv_transpose2d` with a learned weight and bias."""


class ConvTranspose3d(_ConvTranspose, rank=3):
    """`conv_transpose3d` with a learned weight and bias."""

"""Layers that take their number of inputs from the first call, and then become ordinary ones."""

from __future__ import annotations

import inspect
from typing import Any, ClassVar

from fusile import Tensor
from fusile._base.errors import TraceError, error
from fusile._graph.node import mode
from fusile._tensor.operands import as_tensor
from fusile._tensor.tracing import decline
from fusile.nn import _batch_norm, _convolution
from fusile.nn._checks import Sizes, spatial
from fusile.nn._linear import Linear
from fusile.nn._module import Module
from fusile.nn._parameter import Uninitialized, UninitializedBuffer, UninitializedParameter


class _Lazy(Module):
    """`class LazyA(_Lazy, A)` takes the arguments of `A` after the first, which is the size."""

    _ordinary: ClassVar[Any]
    _size_name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__ == __name__ and len(cls.__bases__) == 2:
            cls._ordinary = cls.__bases__[1]
            cls._size_name = next(iter(inspect.signature(cls._ordinary).parameters))

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._ordinary.__init__(self, 0, *args, **kwargs)
        self._arguments = args, kwargs
        for name, x in self._own_tensors().items():
            if x.ndim:
                kind = UninitializedParameter if name in self._parameters else UninitializedBuffer
                setattr(self, name, kind(device=x.device, dtype=x.dtype))

    def _own_tensors(self) -> dict[str, Tensor]:
        return dict([*self.named_parameters(recurse=False), *self.named_buffers(recurse=False)])

    def _size_of(self, x: Tensor) -> int:
        rank = self._ordinary._rank
        return spatial(type(self).__name__, x, rank).shape[-rank - 1]

    def forward(self, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        size = self._size_of(as_tensor(type(self).__name__, input))
        lacking = {k: x for k, x in self._own_tensors().items() if isinstance(x, Uninitialized)}
        if lacking:
            self._initialise(lacking, size)
        output = super().forward(input, *args, **kwargs)  # it checks any tensors that were loaded
        vars(self)[self._size_name] = size
        if self._ordinary in type(self).__bases__:  # a user's subclass keeps its own methods
            del vars(self)["_arguments"]
            object.__setattr__(self, "__class__", self._ordinary)
        return output

    def _initialise(self, lacking: dict[str, Uninitialized], size: int) -> None:
        """They get the values that they would have had, had the size been given."""
        decline("it initialises a lazy layer")
        if mode.trace is not None:
            message = (
                "it cannot be initialised under vmap, scan or explain; call the model once first"
            )
            raise error(TraceError, type(self).__name__, message)
        twin, (args, kwargs) = object.__new__(type(self)), self._arguments
        self._ordinary.__init__(twin, size, *args, **kwargs)
        for name, x in lacking.items():
            x._become(getattr(twin, name).to(x))


class LazyLinear(_Lazy, Linear):
    """`Linear`, with `in_features` from its first input."""

    def __init__(
        self, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(out_features, bias, device, dtype)

    def _size_of(self, x: Tensor) -> int:
        if not x.ndim:
            raise error(ValueError, "LazyLinear", "expected an input with an axis of features")
        return x.shape[-1]


class _LazyBatchNorm(_Lazy):
    def __init__(
        self,
        eps: float = 1e-05,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def _size_of(self, x: Tensor) -> int:
        return self._ordinary._checked(self, x).shape[1]


class _LazyConv(_Lazy):
    def __init__(
        self,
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
        super().__init__(
            out_channels,
            kernel_size,
            stride,
            padding,
            dilation,
            groups,
            bias,
            padding_mode,
            device,
            dtype,
        )


class LazyConv1d(_LazyConv, _convolution.Conv1d):
    """`Conv1d`, with `in_channels` from its first input."""


class LazyConv2d(_LazyConv, _convolution.Conv2d):
    """`Conv2d`, with `in_channels` from its first input."""


class LazyConv3d(_LazyConv, _convolution.Conv3d):
    """`Conv3d`, with `in_channels` from its first input."""


class _LazyConvTranspose(_Lazy):
    def __init__(
        self,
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
        super().__init__(
            out_channels,
            kernel_size,
            stride,
            padding,
            output_padding,
            groups,
            bias,
            dilation,
            padding_mode,
            device,
            dtype,
        )


class LazyConvTranspose1d(_LazyConvTranspose, _convolution.ConvTranspose1d):
    """`ConvTranspose1d`, with `in_channels` from its first input."""


class LazyConvTranspose2d(_LazyConvTranspose, _convolution.ConvTranspose2d):
    """`ConvTranspose2d`, with `in_channels` from its first input."""


class LazyConvTranspose3d(_LazyConvTranspose, _convolution.ConvTranspose3d):
    """`ConvTranspose3d`, with `in_channels` from its first input."""


class LazyBatchNorm1d(_LazyBatchNorm, _batch_norm.BatchNorm1d):
    """`BatchNorm1d`, with `num_features` from its first input."""


class LazyBatchNorm2d(_LazyBatchNorm, _batch_norm.BatchNorm2d):
    """`BatchNorm2d`, with `num_features` from its first input."""


class LazyBatchNorm3d(_LazyBatchNorm, _batch_norm.BatchNorm3d):
    """`BatchNorm3d`, with `num_features` from its first input."""

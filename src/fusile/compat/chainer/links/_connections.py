"""Links that multiply by weights."""

import math
from typing import Any

from fusile.compat.chainer import functions as F
from fusile.compat.chainer import initializers
from fusile.compat.chainer.functions._connections import per_axis
from fusile.compat.chainer.link import Link
from fusile.compat.chainer.variable import Parameter


def weight(initializer: Any, shape: Any = None, default: Any = None) -> Any:
    chosen = default if initializer is None else initializer
    return Parameter(initializers._get_initializer(chosen), shape)


class _Affine(Link):
    """`W` gets its shape from the first input, unless the size of that is known."""

    def _add_weights(self, inputs: Any, outputs: Any, nobias: bool, W: Any, b: Any) -> None:
        with self.init_scope():
            self.W = weight(W)
            if inputs is not None:
                self._initialize_params(inputs)
            self.b = None if nobias else weight(b, outputs, 0)

    def _initialize_params(self, inputs: int) -> None:
        raise NotImplementedError


class Linear(_Affine):
    in_size: Any
    out_size: Any

    def __init__(
        self,
        in_size: int | None,
        out_size: int | None = None,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
    ) -> None:
        super().__init__()
        self.in_size, self.out_size = (None, in_size) if out_size is None else (in_size, out_size)
        self._add_weights(self.in_size, self.out_size, nobias, initialW, initial_bias)

    @property
    def printable_specs(self) -> Any:
        return [("in_size", self.in_size), ("out_size", self.out_size), ("nobias", self.b is None)]

    def _initialize_params(self, inputs: int) -> None:
        self.W.initialize((self.out_size, inputs))

    def forward(self, x: Any, n_batch_axes: int = 1) -> Any:
        if self.W._data is None:
            self._initialize_params(math.prod(x.shape[n_batch_axes:]))
        return F.linear(x, self.W, self.b, n_batch_axes)


class _Windowed(_Affine):
    _rank = 2
    _is_transposed = False
    in_channels: Any

    def _set_up(self, sizes: tuple[Any, Any, Any], window: Any, groups: int, *weights: Any) -> None:
        """`sizes` lacks the input's channels if its last is None."""
        super().__init__()
        self.in_channels, self.out_channels, self.ksize = (
            (None, *sizes[:2]) if sizes[2] is None else sizes
        )
        self.stride, self.pad, self.dilate = (per_axis(n, self._rank) for n in window)
        self.groups = int(groups)
        self._add_weights(self.in_channels, self.out_channels, *weights)

    def _initialize_params(self, inputs: int) -> None:
        if inputs % self.groups or self.out_channels % self.groups:
            channels = f"{inputs} and {self.out_channels} channels"
            raise ValueError(f"{channels} do not both divide into {self.groups} groups")
        whole, grouped = (inputs, self.out_channels)[:: 1 if self._is_transposed else -1]
        self.W.initialize((whole, grouped // self.groups, *per_axis(self.ksize, self._rank)))

    def _apply(self, function: Any, x: Any, option: Any) -> Any:
        if self.W._data is None:
            self._initialize_params(x.shape[1])
        return function(x, self.W, self.b, self.stride, self.pad, option, self.dilate, self.groups)


class _Convolution(_Windowed):
    def __init__(
        self,
        in_channels: int | None,
        out_channels: Any,
        ksize: Any = None,
        stride: Any = 1,
        pad: Any = 0,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
        cover_all: bool = False,
        dilate: Any = 1,
        groups: int = 1,
        use_cudnn: Any = None,
    ) -> None:
        sizes, window = (in_channels, out_channels, ksize), (stride, pad, dilate)
        self._set_up(sizes, window, groups, nobias, initialW, initial_bias)
        self.cover_all = cover_all

    def forward(self, x: Any) -> Any:
        return self._apply(F.convolution_nd, x, self.cover_all)


class _Deconvolution(_Windowed):
    _is_transposed = True

    def __init__(
        self,
        in_channels: int | None,
        out_channels: Any,
        ksize: Any = None,
        stride: Any = 1,
        pad: Any = 0,
        nobias: bool = False,
        outsize: Any = None,
        initialW: Any = None,
        initial_bias: Any = None,
        dilate: Any = 1,
        groups: int = 1,
        use_cudnn: Any = None,
    ) -> None:
        sizes, window = (in_channels, out_channels, ksize), (stride, pad, dilate)
        self._set_up(sizes, window, groups, nobias, initialW, initial_bias)
        self.outsize = outsize

    def forward(self, x: Any) -> Any:
        return self._apply(F.deconvolution_nd, x, self.outsize)


class Convolution1D(_Convolution):
    _rank = 1


class Convolution2D(_Convolution):
    _rank = 2


class Convolution3D(_Convolution):
    _rank = 3


class ConvolutionND(_Convolution):
    def __init__(self, ndim: int, *args: Any, **options: Any) -> None:
        self._rank = ndim
        super().__init__(*args, **options)


class Deconvolution1D(_Deconvolution):
    _rank = 1


class Deconvolution2D(_Deconvolution):
    _rank = 2


class Deconvolution3D(_Deconvolution):
    _rank = 3


class DeconvolutionND(_Deconvolution):
    def __init__(self, ndim: int, *args: Any, **options: Any) -> None:
        self._rank = ndim
        super().__init__(*args, **options)


class DilatedConvolution2D(_Convolution):
    def __init__(
        self,
        in_channels: int | None,
        out_channels: Any,
        ksize: Any = None,
        stride: Any = 1,
        pad: Any = 0,
        dilate: Any = 1,
        *weights: Any,
        **options: Any,
    ) -> None:
        options["dilate"] = dilate
        super().__init__(in_channels, out_channels, ksize, stride, pad, *weights, **options)


class DepthwiseConvolution2D(_Affine):
    def __init__(
        self,
        in_channels: int | None,
        channel_multiplier: int,
        ksize: Any,
        stride: Any = 1,
        pad: Any = 0,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
    ) -> None:
        super().__init__()
        self.channel_multiplier, self.ksize = channel_multiplier, ksize
        self.stride, self.pad = per_axis(stride, 2), per_axis(pad, 2)
        self._add_weights(None, None, nobias, initialW, initial_bias)
        if in_channels is not None:
            self._initialize_params(in_channels)

    def _initialize_params(self, inputs: int) -> None:
        self.W.initialize((self.channel_multiplier, inputs, *per_axis(self.ksize, 2)))
        if self.b is not None:
            self.b.initialize(self.channel_multiplier * inputs)

    def forward(self, x: Any) -> Any:
        if self.W._data is None:
            self._initialize_params(x.shape[1])
        return F.depthwise_convolution_2d(x, self.W, self.b, self.stride, self.pad)


class EmbedID(Link):
    def __init__(
        self, in_size: int, out_size: int, initialW: Any = None, ignore_label: int | None = None
    ) -> None:
        super().__init__()
        self.ignore_label = ignore_label
        with self.init_scope():
            self.W = weight(initialW, (in_size, out_size), initializers.Normal(1.0))

    def forward(self, x: Any) -> Any:
        return F.embed_id(x, self.W, self.ignore_label)


class Bilinear(Link):
    def __init__(
        self,
        left_size: int,
        right_size: int,
        out_size: int,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
    ) -> None:
        super().__init__()
        self.in_sizes, self.nobias = (left_size, right_size), nobias
        with self.init_scope():
            self.W = weight(initialW, (left_size, right_size, out_size))
            if not nobias:
                left, right, bias = initial_bias or (None, None, 0)
                self.V1 = weight(left, (left_size, out_size))
                self.V2 = weight(right, (right_size, out_size))
                self.b = weight(bias, out_size)

    def forward(self, e1: Any, e2: Any) -> Any:
        return F.bilinear(e1, e2, self.W, *([] if self.nobias else [self.V1, self.V2, self.b]))

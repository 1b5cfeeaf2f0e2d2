"""Convolution, pooling and padding. A class's `_rank` is its number of spatial axes."""

from typing import Any

import numpy as np

from fusile.compat.mxnet.gluon.nn._layer import Layer
from fusile.compat.mxnet.gluon.nn.activations import Activated

__all__ = [
    "AvgPool1D",
    "AvgPool2D",
    "AvgPool3D",
    "Conv1D",
    "Conv1DTranspose",
    "Conv2D",
    "Conv2DTranspose",
    "Conv3D",
    "Conv3DTranspose",
    "GlobalAvgPool1D",
    "GlobalAvgPool2D",
    "GlobalAvgPool3D",
    "GlobalMaxPool1D",
    "GlobalMaxPool2D",
    "GlobalMaxPool3D",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPool3D",
    "ReflectionPad2D",
]

LAYOUTS = {1: ("NCW", "NWC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


def per_axis(rank: int, **options: Any) -> dict[str, Any]:
    """Each option as a tuple with an integer for each axis."""
    for name, value in options.items():
        options[name] = tuple(map(int, value if np.ndim(value) else [value] * rank))
        if len(options[name]) != rank:
            raise AssertionError(f"{name} must be one number or {rank}, got {value}")
    return options


def _layout(rank: int, layout: str | None) -> str:
    if layout not in (None, *LAYOUTS[rank]):
        raise AssertionError(f"the layouts are {LAYOUTS[rank]}, got {layout!r}")
    return layout or LAYOUTS[rank][0]


class _Conv(Activated):
    _op_name = "Convolution"
    _rank: int

    def __init__(
        self,
        channels: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        layout: str | None = None,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._channels, self._in_channels = channels, in_channels
        layout = _layout(self._rank, layout)
        self._kwargs = per_axis(
            self._rank, kernel=kernel_size, stride=strides, dilate=dilation, pad=padding
        )
        self._kwargs.update(
            num_filter=channels, num_group=groups, no_bias=not use_bias, layout=layout
        )
        is_transposed = self._op_name == "Deconvolution"
        whole, split = (in_channels, channels) if is_transposed else (channels, in_channels)
        shape = [whole, *self._kwargs["kernel"]]
        shape.insert(layout.index("C"), split // groups)
        self._build(shape, channels, (weight_initializer, bias_initializer), activation)

    def _alias(self) -> str:
        return "conv"

    def _described(self) -> str:
        given, shape = self._kwargs, self.weight.shape
        inputs = shape[0 if "adj" in given else given["layout"].index("C")]
        parts = [f"{inputs or None} -> {self._channels}"]
        parts += [f"kernel_size={given['kernel']}", f"stride={given['stride']}"]
        parts += [f"padding={given['pad']}"] * any(given["pad"])
        parts += [f"dilation={given['dilate']}"] * (max(given["dilate"]) > 1)
        parts += [f"groups={given['num_group']}"] * (given["num_group"] > 1)
        return ", ".join(
            parts + ["bias=False"] * given["no_bias"] + [str(self.act)] * bool(self.act)
        )


class _ConvTranspose(_Conv):
    _op_name = "Deconvolution"

    def __init__(
        self,
        channels: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(channels, kernel_size, strides, padding, *args, **kwargs)
        self._kwargs |= per_axis(self._rank, adj=output_padding)
        self.outpad = self._kwargs["adj"]


class _Pool(Layer):
    _op_name = "Pooling"
    _rank: int
    _kind: str

    def __init__(
        self, pool_size: Any = 2, strides: Any = None, padding: Any = 0, *args: Any, **kwargs: Any
    ) -> None:
        # The original's classes disagree on whether `layout` or `ceil_mode` comes first.
        flags = [x for x in args if not isinstance(x, str)]
        kwargs.update(zip(["ceil_mode", "count_include_pad"], flags))
        layout = next((x for x in args if isinstance(x, str)), kwargs.pop("layout", None))
        strides = pool_size if strides is None else strides
        self._kwargs = per_axis(self._rank, kernel=pool_size, stride=strides, pad=padding)
        self._kwargs.update(
            global_pool=False,
            pool_type=self._kind,
            layout=_layout(self._rank, layout),
            pooling_convention="full" if kwargs.pop("ceil_mode", False) else "valid",
        )
        if self._kind == "avg":
            self._kwargs["count_include_pad"] = kwargs.pop("count_include_pad", True)
        super().__init__(**kwargs)

    def _alias(self) -> str:
        return "pool"


class _GlobalPool(_Pool):
    def __init__(self, layout: str | None = None, **kwargs: Any) -> None:
        super().__init__(1, layout=layout, ceil_mode=True, **kwargs)
        self._kwargs["global_pool"] = True


def ranks(module: str, name: str, base: type, **attributes: Any) -> list[Any]:
    """A class for each of one, two and three axes. `name` has a place for the number."""
    return [
        type(name.format(rank), (base,), {"__module__": module, "_rank": rank, **attributes})
        for rank in LAYOUTS
    ]


class ReflectionPad2D(Layer):
    _op_name = "pad"

    def __init__(self, padding: Any = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        widths = (0,) * 4 + (padding,) * 4 if np.isscalar(padding) else tuple(padding)
        self._kwargs = {"mode": "reflect", "pad_width": widths}


Conv1D, Conv2D, Conv3D = ranks(__name__, "Conv{}D", _Conv)
Conv1DTranspose, Conv2DTranspose, Conv3DTranspose = ranks(
    __name__, "Conv{}DTranspose", _ConvTranspose
)
MaxPool1D, MaxPool2D, MaxPool3D = ranks(__name__, "MaxPool{}D", _Pool, _kind="max")
AvgPool1D, AvgPool2D, AvgPool3D = ranks(__name__, "AvgPool{}D", _Pool, _kind="avg")
GlobalMaxPool1D, GlobalMaxPool2D, GlobalMaxPool3D = ranks(
    __name__, "GlobalMaxPool{}D", _GlobalPool, _kind="max"
)
GlobalAvgPool1D, GlobalAvgPool2D, GlobalAvgPool3D = ranks(
    __name__, "GlobalAvgPool{}D", _GlobalPool, _kind="avg"
)

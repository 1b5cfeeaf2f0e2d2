"""Small links that scale, shift or gate their input, and fixed groups of convolutions."""

from typing import Any

import numpy as np

from fusile.compat.chainer import functions as F
from fusile.compat.chainer import variable
from fusile.compat.chainer.link import Chain, ChainList, Link
from fusile.compat.chainer.links._connections import Convolution2D, Linear, weight
from fusile.compat.chainer.links._normalising import BatchNormalization


class Parameter(Link):
    def __init__(self, array: Any) -> None:
        super().__init__()
        with self.init_scope():
            self.W = variable.Parameter(array)

    def forward(self) -> Any:
        return F.identity(self.W)


class Bias(Link):
    """Without a shape, the bias is a second input."""

    def __init__(self, axis: int = 1, shape: Any = None) -> None:
        super().__init__()
        self.axis = axis
        if shape is not None:
            with self.init_scope():
                self.b = weight(0, shape)

    def forward(self, x: Any, b: Any = None) -> Any:
        return F.bias(x, getattr(self, "b", b), self.axis)


class Scale(Chain):
    """Without a shape, the factor is a second input."""

    def __init__(
        self, axis: int = 1, W_shape: Any = None, bias_term: bool = False, bias_shape: Any = None
    ) -> None:
        super().__init__()
        self.axis = axis
        if bias_term and W_shape is None and bias_shape is None:
            raise ValueError("a bias needs W_shape or bias_shape")
        with self.init_scope():
            if W_shape is not None:
                self.W = weight(1, W_shape)
            if bias_term:
                self.bias = Bias(axis, bias_shape if W_shape is None else W_shape)

    def forward(self, x: Any, W: Any = None) -> Any:
        y = F.scale(x, getattr(self, "W", W), self.axis)
        return self.bias(y) if "bias" in self._children else y


class PReLU(Link):
    def __init__(self, shape: Any = (), init: Any = 0.25) -> None:
        super().__init__()
        with self.init_scope():
            self.W = weight(init, shape)

    def forward(self, x: Any) -> Any:
        return F.prelu(x, self.W)


class Swish(Link):
    def __init__(self, beta_shape: Any, beta_init: Any = 1.0) -> None:
        super().__init__()
        with self.init_scope():
            self.beta = weight(beta_init, beta_shape)

    def forward(self, x: Any) -> Any:
        if self.beta._data is None:
            self.beta.initialize(x.shape[1:])
        return F.swish(x, self.beta)


class Maxout(Chain):
    def __init__(
        self,
        in_size: int,
        out_size: int,
        pool_size: int,
        initialW: Any = None,
        initial_bias: Any = 0,
    ) -> None:
        count = out_size * pool_size
        W = initialW.reshape(count, -1) if isinstance(initialW, np.ndarray) else initialW
        b = initial_bias.ravel() if isinstance(initial_bias, np.ndarray) else initial_bias
        super().__init__(linear=Linear(in_size, count, b is None, W, b))
        self.out_size, self.pool_size = out_size, pool_size

    def forward(self, x: Any) -> Any:
        return F.maxout(self["linear"](x), self.pool_size)


class Highway(Chain):
    def __init__(
        self,
        in_out_size: int,
        nobias: bool = False,
        activate: Any = F.relu,
        init_Wh: Any = None,
        init_Wt: Any = None,
        init_bh: Any = None,
        init_bt: Any = -1,
    ) -> None:
        super().__init__(
            plain=Linear(in_out_size, in_out_size, nobias, init_Wh, init_bh),
            transform=Linear(in_out_size, in_out_size, nobias, init_Wt, init_bt),
        )
        self.activate = activate

    def forward(self, x: Any) -> Any:
        gate = F.sigmoid(self["transform"](x))
        return F.linear_interpolate(gate, self.activate(self["plain"](x)), x)


class MLPConvolution2D(ChainList):
    def __init__(
        self,
        in_channels: Any,
        out_channels: Any,
        ksize: Any = None,
        stride: Any = 1,
        pad: Any = 0,
        activation: Any = F.relu,
        *,
        conv_init: Any = None,
        bias_init: Any = None,
    ) -> None:
        if ksize is None:
            in_channels, out_channels, ksize = None, in_channels, out_channels
        super().__init__()
        self.activation, window = activation, (ksize, stride, pad)
        for sizes in zip([in_channels, *out_channels], out_channels):
            self.append(Convolution2D(*sizes, *window, False, conv_init, bias_init))
            window = 1, 1, 0

    def forward(self, x: Any) -> Any:
        for layer in self[:-1]:
            x = self.activation(layer(x))
        return self[-1](x)


class Inception(Chain):
    def __init__(
        self,
        in_channels: int | None,
        out1: int,
        proj3: int,
        out3: int,
        proj5: int,
        out5: int,
        proj_pool: int,
        conv_init: Any = None,
        bias_init: Any = None,
    ) -> None:
        super().__init__()
        for name, inputs, outputs, size in [
            ("conv1", in_channels, out1, 1),
            ("proj3", in_channels, proj3, 1),
            ("conv3", proj3, out3, 3),
            ("proj5", in_channels, proj5, 1),
            ("conv5", proj5, out5, 5),
            ("projp", in_channels, proj_pool, 1),
        ]:
            layer = Convolution2D(inputs, outputs, size, 1, size // 2, False, conv_init, bias_init)
            self.add_link(name, layer)

    def forward(self, x: Any) -> Any:
        wide = [self[f"conv{size}"](F.relu(self[f"proj{size}"](x))) for size in (3, 5)]
        pooled = self["projp"](F.max_pooling_2d(x, 3, 1, 1))
        return F.relu(F.concat([self["conv1"](x), *wide, pooled]))


class InceptionBN(Chain):
    def __init__(
        self,
        in_channels: int | None,
        out1: int,
        proj3: int,
        out3: int,
        proj33: int,
        out33: int,
        pooltype: str,
        proj_pool: int | None = None,
        stride: int = 1,
        conv_init: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if pooltype not in ("max", "avg"):
            raise ValueError(f"pooltype is 'max' or 'avg', got {pooltype!r}")
        self.pooltype, self.stride, self.out1 = pooltype, stride, out1
        for name, inputs, outputs, size, step in [
            ("proj3", in_channels, proj3, 1, 1),
            ("conv3", proj3, out3, 3, stride),
            ("proj33", in_channels, proj33, 1, 1),
            ("conv33a", proj33, out33, 3, 1),
            ("conv33b", out33, out33, 3, stride),
            ("conv1", in_channels, out1, 1, stride),
            ("poolp", in_channels, proj_pool, 1, 1),
        ]:
            if outputs:
                layer = Convolution2D(inputs, outputs, size, step, size // 2, True, conv_init)
                self.add_link(name, layer)
                self.add_link(f"{name}n", BatchNormalization(outputs, dtype=dtype))

    def _branch(self, x: Any, *names: str) -> Any:
        for name in filter(self._children.__contains__, names):
            x = F.relu(self[f"{name}n"](self[name](x)))
        return x

    def forward(self, x: Any) -> Any:
        if self.pooltype == "max":
            pooled = F.max_pooling_2d(x, 3, self.stride, 1, cover_all=False)
        else:
            pooled = F.average_pooling_2d(x, 3, self.stride, 1)
        paths = [["conv1"], ["proj3", "conv3"], ["proj33", "conv33a", "conv33b"]]
        outputs = [self._branch(x, *names) for names in paths[not self.out1 :]]
        return F.concat([*outputs, self._branch(pooled, "poolp")])

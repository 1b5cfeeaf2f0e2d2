"""Further layers."""

from typing import Any

from fusile.compat._common import missing
from fusile.compat.mxnet import ndarray as nd
from fusile.compat.mxnet.gluon.block import HybridBlock
from fusile.compat.mxnet.gluon.nn.basic_layers import BatchNorm, HybridSequential, Sequential
from fusile.compat.mxnet.gluon.nn.conv_layers import per_axis, ranks


class Concurrent(Sequential):
    """Each child gets the input, and their outputs are joined along an axis."""

    def __init__(self, axis: int = -1, prefix: str | None = None, params: Any = None) -> None:
        super().__init__(prefix, params)
        self.axis = axis

    def forward(self, x: Any) -> Any:
        return nd.concat(*[block(x) for block in self], dim=self.axis)


class HybridConcurrent(HybridSequential):
    def __init__(self, axis: int = -1, prefix: str | None = None, params: Any = None) -> None:
        super().__init__(prefix, params)
        self.axis = axis

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.concat(*[block(x) for block in self], dim=self.axis)


class Identity(HybridBlock):
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x


class SyncBatchNorm(BatchNorm):
    """On one context it is `BatchNorm`. Statistics over several are not provided."""

    def __init__(
        self, in_channels: int = 0, num_devices: int | None = None, *args: Any, **kwargs: Any
    ) -> None:
        missing.options("mxnet.gluon.contrib.nn.SyncBatchNorm", num_devices=(num_devices or 1, 1))
        super().__init__(1, *args, in_channels=in_channels, **kwargs)  # type: ignore[misc]
        self._num_devices = num_devices

    def forward(self, *args: Any) -> Any:
        if self._num_devices is None:  # which stands for all the GPUs
            count = sum(ctx.device_type == "gpu" for ctx in self.gamma._ctx_list)
            missing.options("mxnet.gluon.contrib.nn.SyncBatchNorm", num_devices=(count or 1, 1))
        return super().forward(*args)


class _PixelShuffle(HybridBlock):
    """Moves groups of channels into space."""

    _rank: int

    def __init__(self, factor: Any) -> None:
        super().__init__()
        self._factors = per_axis(self._rank, factor=factor)["factor"]

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        # The fastest factor of the channels belongs to the last axis, so that one goes first.
        for axis, factor in reversed(list(enumerate(self._factors, 2))):
            order = [0, 1, *range(3, self._rank + 3)]
            order.insert(axis + 1, 2)
            x = x.reshape((0, -4, -1, factor, -2)).transpose(axes=tuple(order))
            x = x.reshape((0,) * axis + (-3,) + (0,) * (self._rank + 1 - axis))
        return x


PixelShuffle1D, PixelShuffle2D, PixelShuffle3D = ranks(__name__, "PixelShuffle{}D", _PixelShuffle)

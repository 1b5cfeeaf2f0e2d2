"""The ResNets. The second version normalises before each convolution, and the first after."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from fusile.compat.mxnet.gluon import nn
from fusile.compat.mxnet.gluon.block import HybridBlock
from fusile.compat.mxnet.gluon.model_zoo.vision._parts import (
    Classifier,
    chain,
    conv,
    normed,
    relu,
)

__all__ = ["BasicBlockV1", "BasicBlockV2", "BottleneckV1", "BottleneckV2", "ResNetV1", "ResNetV2"]


class BasicBlockV1(HybridBlock):
    def __init__(
        self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0, **kw: Any
    ) -> None:
        super().__init__(**kw)
        self._build(channels, stride, in_channels)
        self.downsample = (
            self._shortcut(channels, 1, stride, in_channels=in_channels) if downsample else None
        )

    def _build(self, width: int, stride: int, inputs: int) -> None:
        first = normed(width, 3, stride, in_channels=inputs)
        self.body = chain([*first, relu(), *normed(width, 3, in_channels=width)])

    def _shortcut(self, *args: Any, **options: Any) -> Any:
        return chain(normed(*args, **options))

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        y = self.body(x) + (x if self.downsample is None else self.downsample(x))
        return F.Activation(y, act_type="relu")


class BottleneckV1(BasicBlockV1):
    def _build(self, width: int, stride: int, inputs: int) -> None:
        narrow = width // 4
        layers = [*normed(narrow, 1, stride, use_bias=True), relu()]
        layers += [*normed(narrow, 3, in_channels=narrow), relu()]
        self.body = chain(layers + normed(width, 1, use_bias=True))


class BasicBlockV2(BasicBlockV1):
    def _rows(self, width: int, stride: int) -> list[tuple[int, int, int]]:
        return [(width, 3, stride), (width, 3, 1)]

    def _build(self, width: int, stride: int, inputs: int) -> None:
        for k, row in enumerate(self._rows(width, stride), 1):
            setattr(self, f"bn{k}", nn.BatchNorm())
            setattr(self, f"conv{k}", conv(*row))

    def _shortcut(self, *args: Any, **options: Any) -> Any:
        return conv(*args, **options)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        y, layers = x, list(self._children.values())
        for norm, convolve in zip(layers[::2], layers[1::2]):
            y = F.Activation(norm(y), act_type="relu")
            if norm is layers[0] and self.downsample is not None:
                x = self.downsample(y)
            y = convolve(y)
        return y + x


class BottleneckV2(BasicBlockV2):
    def _rows(self, width: int, stride: int) -> list[tuple[int, int, int]]:
        return [(width // 4, 1, 1), (width // 4, 3, stride), (width, 1, 1)]


class ResNetV1(Classifier):
    def __init__(
        self,
        block: Any,
        layers: Any,
        channels: Any,
        classes: int = 1000,
        thumbnail: bool = False,
        **kw: Any,
    ) -> None:
        self._unit, self._depths, self._widths, self._is_small = block, layers, channels, thumbnail
        super().__init__(classes, **kw)

    def _stage(self, number: int, depth: int, inputs: int, width: int) -> Iterator[Any]:
        yield self._unit(width, min(number, 2), width != inputs, in_channels=inputs, prefix="")
        yield from (self._unit(width, 1, in_channels=width, prefix="") for _ in range(depth - 1))

    def _trunk(self) -> Iterator[Any]:
        if self._is_small:
            yield conv(self._widths[0], 3)
        else:
            yield from (*normed(self._widths[0], 7, 2), relu(), nn.MaxPool2D(3, 2, 1))
        for k, row in enumerate(zip(self._depths, self._widths, self._widths[1:]), 1):
            yield chain(self._stage(k, *row), f"stage{k}_")

    def _features(self) -> Iterator[Any]:
        yield from self._trunk()
        yield nn.GlobalAvgPool2D()

    def _output(self, classes: int) -> Any:
        return nn.Dense(classes, in_units=self._widths[-1])


class ResNetV2(ResNetV1):
    def _features(self) -> Iterator[Any]:
        yield nn.BatchNorm(scale=False, center=False)
        yield from self._trunk()
        yield from (nn.BatchNorm(), relu(), nn.GlobalAvgPool2D(), nn.Flatten())


_DEPTHS = {
    18: [2, 2, 2, 2],
    34: [3, 4, 6, 3],
    50: [3, 4, 6, 3],
    101: [3, 4, 23, 3],
    152: [3, 8, 36, 3],
}
_VERSIONS = {1: (ResNetV1, BasicBlockV1, BottleneckV1), 2: (ResNetV2, BasicBlockV2, BottleneckV2)}

MODELS: dict[str, Any] = {
    f"resnet{total}_v{version}": (
        partial(net, basic, depths, [64, 64, 128, 256, 512])
        if total < 50
        else partial(net, bottleneck, depths, [64, 256, 512, 1024, 2048])
    )
    for version, (net, basic, bottleneck) in _VERSIONS.items()
    for total, depths in _DEPTHS.items()
}

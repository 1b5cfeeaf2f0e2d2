"""AlexNet, VGG and the MobileNets."""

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
from fusile.compat.mxnet.initializer import Xavier

__all__ = ["VGG", "AlexNet", "MobileNet", "MobileNetV2"]


def _two_wide_layers(**options: Any) -> Iterator[Any]:
    for _ in range(2):
        yield from (nn.Dense(4096, "relu", **options), nn.Dropout(0.5))


class AlexNet(Classifier):
    def _features(self) -> Iterator[Any]:
        for group in [(64, 11, 4, 2)], [(192, 5)], [(384, 3), (256, 3), (256, 3)]:
            yield from (conv(*row, use_bias=True, activation="relu") for row in group)
            yield nn.MaxPool2D(3, 2)
        yield nn.Flatten()
        yield from _two_wide_layers()


class VGG(Classifier):
    def __init__(
        self,
        layers: Any,
        filters: Any,
        classes: int = 1000,
        batch_norm: bool = False,
        **kwargs: Any,
    ) -> None:
        self._stages, self._is_normed = list(zip(layers, filters, strict=True)), batch_norm
        super().__init__(classes, **kwargs)

    def _features(self) -> Iterator[Any]:
        start = Xavier("gaussian", "out", 2)
        for depth, width in self._stages:
            for _ in range(depth):
                yield conv(width, 3, use_bias=True, weight_initializer=start)
                yield from [nn.BatchNorm(), relu()] if self._is_normed else [relu()]
            yield nn.MaxPool2D()
        yield from _two_wide_layers(weight_initializer="normal")

    def _output(self, classes: int) -> Any:
        return nn.Dense(classes, weight_initializer="normal")


class MobileNet(Classifier):
    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **kwargs: Any) -> None:
        self._multiplier = multiplier
        super().__init__(classes, **kwargs)

    def _features(self) -> Iterator[Any]:
        yield from (*normed(width := int(32 * self._multiplier), 3, 2), relu())
        for full, repeats in (64, 1), (128, 2), (256, 2), (512, 6), (1024, 2):
            for k in range(repeats):
                yield from (*normed(width, 3, 1 if k or full == 64 else 2, groups=width), relu())
                yield from (*normed(width := int(full * self._multiplier), 1), relu())
        yield from (nn.GlobalAvgPool2D(), nn.Flatten())


class RELU6(HybridBlock):
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.clip(x, 0, 6, name="relu6")


class LinearBottleneck(HybridBlock):
    def __init__(self, in_channels: int, channels: int, t: int, stride: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._is_residual, wide = (stride, channels) == (1, in_channels), in_channels * t
        with self.name_scope():
            spread = [*normed(wide, 1), RELU6(), *normed(wide, 3, stride, groups=wide), RELU6()]
            self.out = chain(spread + normed(channels, 1))

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.elemwise_add(self.out(x), x) if self._is_residual else self.out(x)


class MobileNetV2(MobileNet):
    _features_prefix = "features_"

    def _features(self) -> Iterator[Any]:
        yield from (*normed(width := int(32 * self._multiplier), 3, 2), RELU6())
        widths = [16, 24, 32, 64, 96, 160, 320]
        for full, repeats, stride in zip(widths, [1, 2, 3, 4, 3, 3, 1], [1, 2, 2, 2, 1, 2, 1]):
            for k in range(repeats):
                before, width = width, int(full * self._multiplier)
                yield LinearBottleneck(before, width, 1 if full == 16 else 6, 1 if k else stride)
        yield from (*normed(int(1280 * max(self._multiplier, 1)), 1), RELU6(), nn.GlobalAvgPool2D())

    def _output(self, classes: int) -> Any:
        makers = partial(conv, classes, 1, prefix="pred_"), nn.Flatten
        return chain((make() for make in makers), "output_")


MODELS: dict[str, Any] = {"alexnet": AlexNet}
for _depth, _early, _late in (11, 1, 2), (13, 2, 2), (16, 2, 3), (19, 2, 4):
    _vgg = partial(VGG, [_early] * 2 + [_late] * 3, [64, 128, 256, 512, 512])
    MODELS |= {f"vgg{_depth}": _vgg, f"vgg{_depth}_bn": partial(_vgg, batch_norm=True)}
for _width in 0.25, 0.5, 0.75, 1.0:
    MODELS[f"mobilenet{_width}"] = partial(MobileNet, _width)
    MODELS[f"mobilenetv2_{_width}"] = partial(MobileNetV2, _width)

"""What the classifiers share. Layers are named in the order in which they are made."""

from collections.abc import Iterable
from typing import Any

from fusile.compat.mxnet.gluon.block import HybridBlock
from fusile.compat.mxnet.gluon.contrib.nn import HybridConcurrent
from fusile.compat.mxnet.gluon.nn.activations import Activation
from fusile.compat.mxnet.gluon.nn.basic_layers import BatchNorm, Dense, HybridSequential
from fusile.compat.mxnet.gluon.nn.conv_layers import Conv2D


class Classifier(HybridBlock):
    """`_features` and `_output` give layers."""

    _features: Any
    _features_prefix = ""

    def __init__(self, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = chain(self._features(), self._features_prefix)
            self.output = self._output(classes)

    def _output(self, classes: int) -> Any:
        return Dense(classes)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self.output(self.features(x))


def _filled(block: Any, layers: Iterable[Any]) -> Any:
    """Layers that a generator makes are within the block's scope."""
    with block.name_scope():
        block.add(*layers)
    return block


def chain(layers: Iterable[Any], prefix: str = "") -> Any:
    return _filled(HybridSequential(prefix), layers)


def fork(branches: Iterable[Any], prefix: str = "") -> Any:
    return _filled(HybridConcurrent(1, prefix), branches)


def relu() -> Any:
    return Activation("relu")


def conv(channels: int, size: Any, stride: int = 1, pad: Any = None, **options: Any) -> Any:
    """Without a bias, and padded to keep the picture's size, unless it is told otherwise."""
    if pad is None:
        pad = size // 2 if isinstance(size, int) else [n // 2 for n in size]
    return Conv2D(channels, size, stride, pad, **{"use_bias": False, **options})


def normed(*args: Any, epsilon: float = 1e-5, **options: Any) -> list[Any]:
    return [conv(*args, **options), BatchNorm(epsilon=epsilon)]

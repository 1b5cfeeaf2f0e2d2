"""SqueezeNet, DenseNet and Inception, whose branches are joined along the channels."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from fusile.compat.mxnet.gluon import nn
from fusile.compat.mxnet.gluon.contrib.nn import Identity
from fusile.compat.mxnet.gluon.model_zoo.vision._parts import (
    Classifier,
    chain,
    conv,
    fork,
    normed,
    relu,
)

__all__ = ["DenseNet", "Inception3", "SqueezeNet"]


class SqueezeNet(Classifier):
    def __init__(self, version: str, classes: int = 1000, **kwargs: Any) -> None:
        self._stem = {"1.0": (96, 7), "1.1": (64, 3)}[version]
        self._pooled = (0, 3, 7) if version == "1.0" else (0, 2, 4)
        super().__init__(classes, **kwargs)

    def _features(self) -> Iterator[Any]:
        def unit(*row: Any) -> list[Any]:
            return [conv(*row, use_bias=True), relu()]

        yield from unit(*self._stem, 2, 0)
        for k in range(8):
            if k in self._pooled:
                yield nn.MaxPool2D(3, 2, ceil_mode=True)
            narrow = 16 * (k // 2 + 1)
            yield chain([chain(unit(narrow, 1)), fork(chain(unit(4 * narrow, n)) for n in (1, 3))])
        yield nn.Dropout(0.5)

    def _output(self, classes: int) -> Any:
        return chain([conv(classes, 1, use_bias=True), relu(), nn.AvgPool2D(13), nn.Flatten()])


class DenseNet(Classifier):
    def __init__(
        self,
        num_init_features: int,
        growth_rate: int,
        block_config: Any,
        bn_size: int = 4,
        dropout: float = 0,
        classes: int = 1000,
        **kwargs: Any,
    ) -> None:
        self._start, self._growth, self._depths = num_init_features, growth_rate, block_config
        self._narrow, self._dropout = bn_size * growth_rate, dropout
        super().__init__(classes, **kwargs)

    def _unit(self) -> Any:
        layers = [nn.BatchNorm(), relu(), conv(self._narrow, 1)]
        layers += [nn.BatchNorm(), relu(), conv(self._growth, 3)]
        return fork(
            [Identity(), chain(layers + ([nn.Dropout(self._dropout)] if self._dropout else []))]
        )

    def _features(self) -> Iterator[Any]:
        yield from (*normed(width := self._start, 7, 2), relu(), nn.MaxPool2D(3, 2, 1))
        for k, depth in enumerate(self._depths):
            if k:
                yield chain([nn.BatchNorm(), relu(), conv(width := width // 2, 1), nn.AvgPool2D()])
            yield chain((self._unit() for _ in range(depth)), f"stage{k + 1}_")
            width += depth * self._growth
        yield from (nn.BatchNorm(), relu(), nn.AvgPool2D(7), nn.Flatten())


def _unit(*row: Any) -> list[Any]:
    return [*normed(*row, epsilon=1e-3), relu()]


def _path(rows: list[Any]) -> Any:
    """A row is a convolution's arguments, or the name of a pooling."""
    pools = {"avg": partial(nn.AvgPool2D, 3, 1, 1), "max": partial(nn.MaxPool2D, 3, 2)}
    return chain(pools[row]() if row in pools else chain(_unit(*row)) for row in rows)


def _widened(rows: list[Any]) -> Any:
    return chain([_path(rows), fork(_path([(384, size)]) for size in ((1, 3), (3, 1)))])


def _mixed() -> Iterator[tuple[str, list[Any]]]:
    """Inception's blocks before the last two, each with its paths."""
    across, down = (1, 7), (7, 1)
    long: list[Any]
    for k, n in enumerate([32, 64, 64], 1):
        yield f"A{k}", [[(64, 1)], [(48, 1), (64, 5)], [(64, 1), (96, 3), (96, 3)], ["avg", (n, 1)]]
    yield "B", [[(384, 3, 2, 0)], [(64, 1), (96, 3), (96, 3, 2, 0)], ["max"]]
    for k, n in enumerate([128, 160, 160, 192], 1):
        long = [(n, 1), (n, down), (n, across), (n, down), (192, across)]
        yield f"C{k}", [[(192, 1)], [(n, 1), (n, across), (192, down)], long, ["avg", (192, 1)]]
    long = [(192, 1), (192, across), (192, down), (192, 3, 2, 0)]
    yield "D", [[(192, 1), (320, 3, 2, 0)], long, ["max"]]


class Inception3(Classifier):
    def _features(self) -> Iterator[Any]:
        yield from _path(
            [(32, 3, 2, 0), (32, 3, 1, 0), (64, 3), "max", (80, 1), (192, 3, 1, 0), "max"]
        )
        for name, paths in _mixed():
            yield fork(map(_path, paths), f"{name}_")
        last: list[Any] = [
            (_path, [(320, 1)]),
            (_widened, [(384, 1)]),
            (_widened, [(448, 1), (384, 3)]),
        ]
        for name in "E1_", "E2_":
            yield fork((make(rows) for make, rows in [*last, (_path, ["avg", (192, 1)])]), name)
        yield from (nn.AvgPool2D(8), nn.Dropout(0.5))


MODELS: dict[str, Any] = {
    "squeezenet1.0": partial(SqueezeNet, "1.0"),
    "squeezenet1.1": partial(SqueezeNet, "1.1"),
    "densenet121": partial(DenseNet, 64, 32, [6, 12, 24, 16]),
    "densenet161": partial(DenseNet, 96, 48, [6, 12, 36, 24]),
    "densenet169": partial(DenseNet, 64, 32, [6, 12, 32, 32]),
    "densenet201": partial(DenseNet, 64, 32, [6, 12, 48, 32]),
    "inceptionv3": Inception3,
}

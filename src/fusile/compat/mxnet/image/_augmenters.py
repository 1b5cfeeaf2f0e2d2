"""Random changes for training."""

import inspect
import json
import math
import random
from typing import Any

import numpy as np

from fusile.compat.mxnet.image import _pixels
from fusile.compat.mxnet.image._pixels import like

__all__ = [
    "Augmenter",
    "BrightnessJitterAug",
    "CastAug",
    "CenterCropAug",
    "ColorJitterAug",
    "ColorNormalizeAug",
    "ContrastJitterAug",
    "CreateAugmenter",
    "ForceResizeAug",
    "HorizontalFlipAug",
    "HueJitterAug",
    "LightingAug",
    "RandomCropAug",
    "RandomGrayAug",
    "RandomOrderAug",
    "RandomSizedCropAug",
    "ResizeAug",
    "SaturationJitterAug",
    "SequentialAug",
]

_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])
# ImageNet's colours: their mean and spread, and their principal axes.
_MEAN, _STD = [123.68, 116.28, 103.53], [58.395, 57.12, 57.375]
_EIGENVALUES = [55.46, 4.794, 1.148]
_EIGENVECTORS = [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.814], [-0.5836, -0.6948, 0.4203]]


class Augmenter:
    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def dumps(self) -> str:
        return json.dumps([type(self).__name__.lower(), self._kwargs], default=_plain)

    def __call__(self, src: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


def _plain(x: Any) -> Any:
    return x.dumps() if isinstance(x, Augmenter) else _floats(x).tolist()


def _floats(x: Any) -> Any:
    return np.asarray(x, np.float32)


def _augmenter(function: Any) -> Any:
    """A class whose arguments are the function's after the first, and become attributes."""
    signature = inspect.signature(function)

    def make(self: Any, *args: Any, **kwargs: Any) -> None:
        bound = signature.bind(None, *args, **kwargs)
        bound.apply_defaults()
        Augmenter.__init__(self, **dict(list(bound.arguments.items())[1:]))
        vars(self).update(self._kwargs)

    def call(self: Any, src: Any) -> Any:
        return function(src, *[getattr(self, name) for name in self._kwargs])

    members = {"__init__": make, "__call__": call, "__module__": __name__}
    return type(function.__name__, (Augmenter,), members)


@_augmenter
def SequentialAug(src: Any, ts: Any) -> Any:
    for change in ts:
        src = change(src)
    return src


@_augmenter
def RandomOrderAug(src: Any, ts: Any) -> Any:
    return SequentialAug(random.sample(ts, len(ts)))(src)


@_augmenter
def ResizeAug(src: Any, size: int, interp: int = 2) -> Any:
    return _pixels.resize_short(src, size, interp)


@_augmenter
def ForceResizeAug(src: Any, size: Any, interp: int = 2) -> Any:
    return _pixels.imresize(src, size[0], size[1], interp)


@_augmenter
def RandomCropAug(src: Any, size: Any, interp: int = 2) -> Any:
    return _pixels.random_crop(src, size, interp)[0]


@_augmenter
def RandomSizedCropAug(src: Any, size: Any, area: Any, ratio: Any, interp: int = 2) -> Any:
    return _pixels.random_size_crop(src, size, area, ratio, interp)[0]


@_augmenter
def CenterCropAug(src: Any, size: Any, interp: int = 2) -> Any:
    return _pixels.center_crop(src, size, interp)[0]


@_augmenter
def HorizontalFlipAug(src: Any, p: float) -> Any:
    return like(src, src.asnumpy()[:, ::-1]) if random.random() < p else src


@_augmenter
def CastAug(src: Any, typ: Any = "float32") -> Any:
    return like(src, src.asnumpy().astype(typ))


@_augmenter
def ColorNormalizeAug(src: Any, mean: Any, std: Any) -> Any:
    centred = _floats(src) - _floats(0 if mean is None else mean)
    return like(src, centred / _floats(1 if std is None else std))


def _away_from(src: Any, base: Any, spread: float) -> Any:
    """Scale each pixel's distance from `base` by a random factor near 1."""
    factor = 1 + random.uniform(-spread, spread)
    return like(src, _floats(base + factor * (_floats(src) - base)))


@_augmenter
def BrightnessJitterAug(src: Any, brightness: float) -> Any:
    return _away_from(src, 0, brightness)


@_augmenter
def ContrastJitterAug(src: Any, contrast: float) -> Any:
    return _away_from(src, (src.asnumpy() * _YIQ[0]).sum(-1).mean(), contrast)


@_augmenter
def SaturationJitterAug(src: Any, saturation: float) -> Any:
    return _away_from(src, (src.asnumpy() * _YIQ[0]).sum(-1, keepdims=True), saturation)


@_augmenter
def HueJitterAug(src: Any, hue: float) -> Any:
    angle = math.pi * random.uniform(-hue, hue)
    turn = [
        [1, 0, 0],
        [0, math.cos(angle), -math.sin(angle)],
        [0, math.sin(angle), math.cos(angle)],
    ]
    return like(src, _floats(src.asnumpy() @ np.linalg.solve(_YIQ, turn @ _YIQ).T))


@_augmenter
def LightingAug(
    src: Any, alphastd: float, eigval: Any = _EIGENVALUES, eigvec: Any = _EIGENVECTORS
) -> Any:
    tint = np.dot(eigvec, np.random.normal(0, alphastd, 3) * eigval)
    return like(src, _floats(src) + _floats(tint))


@_augmenter
def RandomGrayAug(src: Any, p: float) -> Any:
    grey = np.outer([0.21, 0.72, 0.07], np.ones(3))
    return like(src, _floats(src.asnumpy() @ grey)) if random.random() < p else src


class ColorJitterAug(RandomOrderAug):  # type: ignore[misc, valid-type]
    def __init__(self, brightness: float, contrast: float, saturation: float) -> None:
        kinds = BrightnessJitterAug, ContrastJitterAug, SaturationJitterAug
        super().__init__(
            [kind(x) for kind, x in zip(kinds, (brightness, contrast, saturation)) if x]
        )


def CreateAugmenter(
    data_shape: Any,
    resize: int = 0,
    rand_crop: bool = False,
    rand_resize: bool = False,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    hue: float = 0,
    pca_noise: float = 0,
    rand_gray: float = 0,
    inter_method: int = 2,
) -> list[Any]:
    size = data_shape[2], data_shape[1]
    mean, std = _MEAN if mean is True else mean, _STD if std is True else std
    crop = (RandomCropAug if rand_crop else CenterCropAug)(size, inter_method)
    wanted = [
        (resize > 0, ResizeAug(resize, inter_method)),
        (rand_resize, RandomSizedCropAug(size, 0.08, (3 / 4, 4 / 3), inter_method)),
        (not rand_resize, crop),
        (rand_mirror, HorizontalFlipAug(0.5)),
        (True, CastAug()),
        (brightness or contrast or saturation, ColorJitterAug(brightness, contrast, saturation)),
        (hue, HueJitterAug(hue)),
        (pca_noise, LightingAug(pca_noise)),
        (rand_gray, RandomGrayAug(rand_gray)),
        (mean is not None or std is not None, ColorNormalizeAug(mean, std)),
    ]
    return [augmenter for is_wanted, augmenter in wanted if is_wanted]

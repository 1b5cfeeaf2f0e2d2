"""Activations, losses, convolution and pooling. A name that ends in `_d` is a derivative."""

import math
from typing import Any

import numpy as np

import fusile as fs
from fusile import Tensor
from fusile.compat._common import windows
from fusile.compat._common.numpy_like.operands import Function
from fusile.compat.cudarray._array import float_, given, plain
from fusile.nn import functional


def _activation(formula: Function) -> Function:
    return lambda x, out=None: given(formula(plain(x)), out)


relu = _activation(fs.relu)
relu_d = _activation(lambda x: fs.astype(x >= 0, np.dtype(float_)))
sigmoid = softplus_d = _activation(fs.sigmoid)
sigmoid_d = _activation(lambda x: fs.sigmoid(x) * fs.sigmoid(-x))
softplus = _activation(fs.softplus)
tanh_d = _activation(lambda x: 1 - fs.square(fs.tanh(x)))
softmax = _activation(lambda x: fs.softmax(x, 1))
one_hot_decode = _activation(lambda x: fs.argmax(x, 1))


def one_hot_encode(labels: Any, n_classes: int, out: Any = None) -> Any:
    """A label that is no class gives a row of zeros."""
    if labels.dtype.kind not in "iu":
        raise ValueError(f"labels must be integers, got {labels.dtype}")
    is_label = fs.reshape(plain(labels), (-1, 1)) == fs.arange(n_classes)
    return given(fs.astype(is_label, np.dtype(float_)), out)


def categorical_cross_entropy(y_pred: Any, y_true: Any, eps: float = 1e-15) -> Any:
    p = fs.clip(y_pred, eps, 1 - eps)
    return given(-fs.sum(plain(y_true) * fs.log(p / fs.sum(p, 1, keepdims=True)), 1), None)


def _window_counts(sizes: Any, window: Any, padding: Any, strides: Any) -> tuple[int, ...]:
    return tuple((n + 2 * p - k) // s + 1 for n, k, p, s in zip(sizes, window, padding, strides))


class ConvBC01:
    def __init__(self, padding: Any, strides: Any, impl: Any = None) -> None:
        self.padding, self.strides = padding, strides
        self.last_imgs: Any = None

    def output_shape(self, imgs_shape: Any, n_filters: int, filter_shape: Any) -> tuple[int, ...]:
        counts = _window_counts(imgs_shape[2:], filter_shape, self.padding, self.strides)
        return imgs_shape[0], n_filters, *counts

    def _convolved(self, imgs: Tensor, filters: Tensor) -> Tensor:
        return functional.conv2d(imgs, filters, None, tuple(self.strides), tuple(self.padding))

    def fprop(self, imgs: Any, filters: Any, convout: Any = None) -> Any:
        self.last_imgs = imgs
        return given(self._convolved(plain(imgs), plain(filters)), convout)

    def bprop(
        self,
        imgs: Any,
        filters: Any,
        convout_d: Any,
        to_filters: bool = True,
        to_imgs: bool = True,
        filters_d: Any = None,
        imgs_d: Any = None,
    ) -> tuple[Any, Any]:
        if imgs is None and (imgs := self.last_imgs) is None:
            raise ValueError("bprop needs the images, or an earlier fprop")
        _, pullback = fs.vjp(self._convolved, plain(imgs), plain(filters))
        of_imgs, of_filters = pullback(plain(convout_d))
        return (
            given(of_filters, filters_d) if to_filters else filters_d,
            given(of_imgs, imgs_d) if to_imgs else imgs_d,
        )


class PoolB01:
    def __init__(
        self, win_shape: Any, padding: Any, strides: Any, method: str = "max", impl: Any = None
    ) -> None:
        if method not in ("max", "avg"):
            raise ValueError(f"the method is 'max' or 'avg', got {method!r}")
        self.win_shape, self.padding, self.strides = win_shape, padding, strides
        self.method = method
        self._seen: Tensor | None = None

    def output_shape(self, imgs_shape: Any) -> tuple[int, ...]:
        counts = _window_counts(imgs_shape[-2:], self.win_shape, self.padding, self.strides)
        return *imgs_shape[:-2], *counts

    def _pooled(self, imgs: Tensor) -> Tensor:
        planes = imgs if imgs.ndim == 4 else fs.reshape(imgs, (1, -1, *imgs.shape[-2:]))
        window = [tuple(x) for x in (self.win_shape, self.strides, self.padding)]
        pooled = windows.pooled(planes, "max" if self.method == "max" else "mean", window, (0, 0))
        return fs.reshape(pooled, self.output_shape(imgs.shape))

    def fprop(self, imgs: Any, poolout: Any = None) -> Any:
        self._seen = plain(imgs)
        return given(self._pooled(self._seen), poolout)

    def bprop(self, img_shape: Any, poolout_d: Any, imgs_d: Any = None) -> Any:
        shape = (*poolout_d.shape[:-2], *img_shape)
        seen = self._seen if self.method == "max" else fs.zeros(shape, dtype=poolout_d.dtype)
        if seen is None or seen.shape != shape:
            raise ValueError(f"bprop needs the winners of an fprop of images of shape {shape}")
        (of_imgs,) = fs.vjp(self._pooled, seen)[1](plain(poolout_d))
        return given(of_imgs, imgs_d)


def lrnorm_bc01(imgs: Any, N: int, alpha: float, beta: float, k: float) -> Any:
    """Local response normalisation over `N` channels, in place."""
    return given(functional.local_response_norm(plain(imgs), N, alpha * N, beta, k), imgs)


def rescale(imgs: Any, factor: float, method: str, out: Any = None) -> Any:
    """`method` is "nearest", "bilinear" or "perforated", which puts zeros between the pixels."""
    if method not in ("nearest", "bilinear", "perforated"):
        raise ValueError(f"the method is 'nearest', 'bilinear' or 'perforated', got {method!r}")
    if factor <= 0 or (method == "perforated" and factor > 1 and factor % 1):
        raise ValueError(f"{factor} is not a possible factor for the method {method!r}")
    x = plain(imgs)
    for axis in -2, -1:
        x = _rescaled(x, axis, factor, method)
    return given(x, out)


def _rescaled(x: Tensor, axis: int, factor: float, method: str) -> Tensor:
    def picked(places: Any) -> Tensor:
        return fs.take(x, np.minimum(places, length - 1).astype(int), axis)

    def along(weights: Any) -> Any:
        return weights.astype(x.dtype).reshape(-1, *[1] * (-1 - axis))

    length = x.shape[axis]
    steps = np.arange((math.floor if factor > 1 else math.ceil)(length * factor))
    if method == "bilinear":
        share, before = np.modf((steps + 0.5) * (length - 1) / (length * factor))
        return picked(before) * along(1 - share) + picked(before + 1) * along(share)
    nearest = picked(steps / factor + 1e-9)
    return (
        nearest * along(steps % factor == 0) if method == "perforated" and factor > 1 else nearest
    )

"""Losses and error rates. None takes a mean."""

from typing import Any

import numpy as np

import fusile as fs
from fusile import Tensor
from fusile.compat.nnabla._graph.building import function
from fusile.compat.nnabla._graph.calls import Raw
from fusile.compat.nnabla.functions._settings import as_indices, as_numbers, last_axis, same_rank
from fusile.nn import functional as N

_TINY = float(np.finfo(np.float32).tiny)


def _labels(x: Tensor, target: Tensor, axis: int) -> Tensor:
    shape = list(x.shape)
    shape[axis] = 1
    if list(target.shape) != shape:
        raise ValueError(f"the labels must have the shape {tuple(shape)}")
    return as_indices(target)


def _picked(x: Tensor, labels: Tensor, axis: int) -> Tensor:
    return fs.take_along_axis(x, fs.maximum(labels, 0), axis)


def _log(p: Tensor) -> Tensor:
    """Finite at 0. Elsewhere it stays the plain formula, which can be stabilised."""
    return fs.maximum(fs.log(p), float(np.log(_TINY)))


@function("SoftmaxCrossEntropy", last_axis)
def softmax_cross_entropy(x: Tensor, target: Raw, axis: Any = None) -> Tensor:
    """A negative label costs nothing."""
    labels = fs.maximum(_labels(x, target, axis), -1).squeeze(axis)
    logits = fs.moveaxis(x, axis, -1).reshape(-1, x.shape[axis])
    losses = N.cross_entropy(logits, labels.reshape(-1), ignore_index=-1, reduction="none")
    return losses.reshape(target.shape)


@function("CategoricalCrossEntropy", last_axis)
def categorical_cross_entropy(x: Tensor, target: Raw, axis: Any = None) -> Tensor:
    labels = _labels(x, target, axis)
    return fs.where(labels < 0, 0, -_log(_picked(x, labels, axis)))


@function("SigmoidCrossEntropy")
def sigmoid_cross_entropy(x: Tensor, target: Tensor) -> Tensor:
    same_rank(x, target)
    return N.binary_cross_entropy_with_logits(*fs.broadcast_arrays(x, target), reduction="none")


@function("BinaryCrossEntropy")
def binary_cross_entropy(x: Tensor, target: Tensor) -> Tensor:
    same_rank(x, target)
    return -(target * _log(x) + (1 - target) * _log(1 - x))


@function("HuberLoss")
def huber_loss(x0: Tensor, x1: Tensor, delta: float = 1.0) -> Tensor:
    same_rank(x0, x1)
    gap = fs.abs(x0 - x1)
    return fs.where(gap < delta, gap * gap, delta * (2 * gap - delta))


@function("EpsilonInsensitiveLoss")
def epsilon_insensitive_loss(x0: Tensor, x1: Tensor, epsilon: float) -> Tensor:
    same_rank(x0, x1)
    return fs.relu(fs.abs(x0 - x1) - epsilon)


@function("KLMultinomial")
def kl_multinomial(p: Tensor, q: Tensor, base_axis: int = 1) -> Tensor:
    terms = p * (fs.log(p + 1e-8) - fs.log(q + 1e-8))
    return fs.sum(terms.reshape(*p.shape[:base_axis], -1), axis=-1, keepdims=True)


@function("TopNError", last_axis)
def top_n_error(x: Tensor, target: Raw, axis: Any = None, n: int = 1) -> Tensor:
    """A tie counts against the label."""
    labels = _labels(x, target, axis)
    rivals = fs.sum(x >= _picked(x, labels, axis), axis=axis, keepdims=True)
    return as_numbers((rivals > n) & (labels >= 0))


@function("BinaryError")
def binary_error(x: Tensor, target: Tensor) -> Tensor:
    same_rank(x, target)
    return as_numbers((x >= 0.5) != (target >= 0.5))


@function("ConfusionMatrix", last_axis)
def confusion_matrix(x: Tensor, target: Raw, axis: Any = None) -> Tensor:
    """A row for each label, and a column for each prediction."""
    both = _labels(x, target, axis), fs.argmax(x, axis=axis)
    rows, columns = (as_numbers(k.reshape(-1, 1) == fs.arange(x.shape[axis])) for k in both)
    return rows.T @ columns

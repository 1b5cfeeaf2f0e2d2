"""The metrics that are a total over a count. They read outputs that a step has computed."""

import math
from typing import Any

import numpy as np

from fusile.compat._common.arguments import listed
from fusile.compat.mxnet.metric._base import (
    EvalMetric,
    alias,
    check_label_shapes,
    pairs,
    register,
)


class Average(EvalMetric):
    """A subclass says what one batch adds to the total and to the count."""

    _name: str

    def __init__(self, name: str | None = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(name or self._name, *args, has_global_stats=True, **kwargs)
        vars(self).update(self._kwargs)

    def _measure(self, label: Any, pred: Any) -> tuple[Any, int]:
        raise NotImplementedError

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in pairs(labels, preds):
            total, count = self._measure(label, pred)
            self._add(float(total), count)


def _classes(label: Any, pred: Any) -> Any:
    """One integer for each row of `pred`."""
    return check_label_shapes(label.astype(np.int64).ravel(), pred)[0]


@alias("acc")
class Accuracy(Average):
    _name = "accuracy"
    axis: int

    def __init__(self, axis: int = 1, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, axis=axis, **kwargs)

    def _measure(self, label: Any, pred: Any) -> tuple[Any, int]:
        guesses = (pred if pred.shape == label.shape else pred.argmax(self.axis)).ravel()
        return np.sum(guesses.astype(np.int64) == _classes(label, guesses)), guesses.size


@alias("top_k_accuracy", "top_k_acc")
class TopKAccuracy(Average):
    _name = "top_k_accuracy"
    top_k: int

    def __init__(self, top_k: int = 1, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, top_k=top_k, **kwargs)
        self.name += f"_{top_k}"

    def _measure(self, label: Any, pred: Any) -> tuple[Any, int]:
        if pred.ndim != 2:
            raise ValueError(f"TopKAccuracy expects (samples, classes), got shape {pred.shape}")
        k = min(self.top_k, pred.shape[1])
        best = np.argpartition(pred, -k)[:, -k:]
        return np.sum(best == _classes(label, pred)[:, None]), len(pred)


@alias("ce")
class CrossEntropy(Average):
    _name = "cross-entropy"
    eps: float

    def __init__(self, eps: float = 1e-12, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, eps=eps, **kwargs)

    def _measure(self, label: Any, pred: Any) -> tuple[Any, int]:
        chances = pred[np.arange(len(pred)), _classes(label, pred)]
        return -np.log(chances + self.eps).sum(), len(pred)


@alias("nll_loss")
class NegativeLogLikelihood(CrossEntropy):
    _name = "nll-loss"


@register
class Perplexity(Average):
    _name = "perplexity"
    ignore_label: int | None

    def __init__(self, ignore_label: int | None, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, ignore_label=ignore_label, **kwargs)
        self.axis = axis

    def _measure(self, label: Any, pred: Any) -> tuple[Any, int]:
        rows = np.moveaxis(pred, self.axis, -1).reshape(-1, pred.shape[self.axis])
        classes = _classes(label, rows)
        (kept,) = np.nonzero(classes != self.ignore_label)
        chances = rows[kept, classes[kept].clip(0, rows.shape[1] - 1)]
        return -np.log(np.maximum(chances, 1e-10)).sum(), len(kept)

    def _score(self, total: Any, count: int) -> Any:
        return math.exp(super()._score(total, count))


def _errors(label: Any, pred: Any) -> Any:
    label, pred = (x[:, None] if x.ndim == 1 else x for x in (label, pred))
    return label - pred


@register
class MAE(Average):
    _name = "mae"

    def _measure(self, label: Any, pred: Any) -> tuple[Any, int]:
        return np.abs(_errors(label, pred)).mean(), 1


@register
class MSE(Average):
    _name = "mse"

    def _measure(self, label: Any, pred: Any) -> tuple[Any, int]:
        return np.square(_errors(label, pred)).mean(), 1


@register
class RMSE(Average):
    _name = "rmse"

    def _measure(self, label: Any, pred: Any) -> tuple[Any, int]:
        return np.sqrt(np.square(_errors(label, pred)).mean()), 1


@register
class Loss(Average):
    """The mean of the outputs themselves."""

    _name = "loss"

    def update(self, _: Any, preds: Any) -> None:
        for values in map(np.asarray, listed(preds)):
            self._add(float(values.sum()), values.size)


@register
class Torch(Loss):
    _name = "torch"


@register
class Caffe(Loss):
    _name = "caffe"

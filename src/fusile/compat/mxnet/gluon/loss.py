"""Losses. Each gives one value for each sample."""

import math
from typing import Any

from fusile.compat.mxnet.gluon.block import HybridBlock


def _apply_weighting(
    F: Any, loss: Any, weight: float | None = None, sample_weight: Any = None
) -> Any:
    loss = loss if sample_weight is None else F.broadcast_mul(loss, sample_weight)
    return loss if weight is None else loss * weight


def _reshape_like(F: Any, x: Any, y: Any) -> Any:
    return F.reshape_like(x, y)


def _softplus(F: Any, x: Any) -> Any:
    """In two parts, which like the original's give no slope at exactly 0."""
    return F.relu(x) + F.Activation(-F.abs(x), act_type="softrelu")


class Loss(HybridBlock):
    def __init__(self, weight: float | None, batch_axis: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._weight, self._batch_axis = weight, batch_axis

    def _described(self) -> str:
        return f"batch_axis={self._batch_axis}, w={self._weight}"

    def _per_sample(self, F: Any, loss: Any, sample_weight: Any) -> Any:
        loss = _apply_weighting(F, loss, self._weight, sample_weight)
        return F.mean(loss, axis=self._batch_axis, exclude=True)


class _Pointwise(Loss):
    """The mean of a function of each prediction and its label."""

    def __init__(self, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    def _terms(self, F: Any, pred: Any, label: Any) -> Any:
        raise NotImplementedError

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        return self._per_sample(F, self._terms(F, pred, F.reshape_like(label, pred)), sample_weight)


class L2Loss(_Pointwise):
    def __init__(self, weight: float = 1.0, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    def _terms(self, F: Any, pred: Any, label: Any) -> Any:
        return 0.5 * F.square(pred - label)


class L1Loss(_Pointwise):
    def _terms(self, F: Any, pred: Any, label: Any) -> Any:
        return F.abs(pred - label)


class HuberLoss(_Pointwise):
    def __init__(self, rho: float = 1, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._rho = rho

    def _terms(self, F: Any, pred: Any, label: Any) -> Any:
        return F.smooth_l1(pred - label, scalar=self._rho**-0.5)


class HingeLoss(_Pointwise):
    def __init__(self, margin: float = 1, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._margin = margin

    def _terms(self, F: Any, pred: Any, label: Any) -> Any:
        return F.relu(self._margin - pred * label)


class SquaredHingeLoss(HingeLoss):
    def _terms(self, F: Any, pred: Any, label: Any) -> Any:
        return F.square(super()._terms(F, pred, label))


class LogisticLoss(_Pointwise):
    def __init__(
        self, weight: Any = None, batch_axis: int = 0, label_format: str = "signed", **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        if label_format not in ("signed", "binary"):
            raise ValueError(f"label_format must be 'signed' or 'binary', got {label_format!r}")
        self._label_format = label_format

    def _terms(self, F: Any, pred: Any, label: Any) -> Any:
        chance = (label + 1) / 2 if self._label_format == "signed" else label
        return _softplus(F, pred) - chance * pred


class SigmoidBinaryCrossEntropyLoss(_Pointwise):
    def __init__(self, from_sigmoid: bool = False, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._from_sigmoid = from_sigmoid

    def hybrid_forward(
        self, F: Any, pred: Any, label: Any, sample_weight: Any = None, pos_weight: Any = None
    ) -> Any:
        label = F.reshape_like(label, pred)
        if self._from_sigmoid:
            if_true, if_false = -F.log(pred + 1e-12), -F.log(1 - pred + 1e-12)
        elif pos_weight is None:
            return self._per_sample(F, _softplus(F, pred) - label * pred, sample_weight)
        else:
            if_true = _softplus(F, -pred)
            if_false = if_true + pred
        if_true = _apply_weighting(F, if_true, None, pos_weight)
        return self._per_sample(F, label * if_true + (1 - label) * if_false, sample_weight)


class SoftmaxCrossEntropyLoss(_Pointwise):
    def __init__(
        self,
        axis: int = -1,
        sparse_label: bool = True,
        from_logits: bool = False,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self._axis, self._sparse_label, self._from_logits = axis, sparse_label, from_logits

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        logs = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        if self._sparse_label:
            fit = F.pick(logs, label, axis=self._axis, keepdims=True)
        else:
            fit = F.sum(logs * F.reshape_like(label, logs), axis=self._axis, keepdims=True)
        return self._per_sample(F, F.negative(fit), sample_weight)


class KLDivLoss(_Pointwise):
    def __init__(self, from_logits: bool = True, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._from_logits, self._axis = from_logits, axis

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        logs = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        terms = label * (F.log(label + 1e-12) - logs)
        terms = _apply_weighting(F, terms, self._weight, sample_weight)
        return F.sum(terms, axis=self._batch_axis, exclude=True)


class TripletLoss(HingeLoss):
    def hybrid_forward(self, F: Any, pred: Any, positive: Any, negative: Any = None) -> Any:
        near, far = (F.square(F.reshape_like(x, pred) - pred) for x in (positive, negative))
        excess = F.sum(near - far, axis=self._batch_axis, exclude=True) + self._margin
        return _apply_weighting(F, F.relu(excess), self._weight)


class PoissonNLLLoss(Loss):
    """Unlike the others, it gives the mean of the whole batch."""

    def __init__(
        self,
        weight: float | None = None,
        from_logits: bool = True,
        batch_axis: int = 0,
        compute_full: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits, self._compute_full = from_logits, compute_full

    def hybrid_forward(
        self, F: Any, pred: Any, target: Any, sample_weight: Any = None, epsilon: float = 1e-8
    ) -> Any:
        count = F.reshape_like(target, pred)
        rate, log_rate = (F.exp(pred), pred) if self._from_logits else (pred, F.log(pred + epsilon))
        loss = rate - count * log_rate
        if self._compute_full:  # Stirling's log of the factorial
            n = F.maximum(count, 1)
            loss = loss + (count > 1) * ((n + 0.5) * F.log(n) - n + math.log(math.tau) / 2)
        return F.mean(_apply_weighting(F, loss, self._weight, sample_weight))


class CosineEmbeddingLoss(Loss):
    def __init__(
        self, weight: float | None = None, batch_axis: int = 0, margin: float = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def hybrid_forward(
        self, F: Any, input1: Any, input2: Any, label: Any, sample_weight: Any = None
    ) -> Any:
        a, b, label = F.reshape_like(input1, input2), input2, label.reshape((-1, 1))
        lengths = F.maximum(F.norm(a, axis=-1) * F.norm(b, axis=-1), 1e-12)
        cosine = (F.sum(a * b, axis=-1) / lengths).reshape((-1, 1))
        loss = (label == 1) * (1 - cosine) + (label == -1) * F.relu(cosine - self._margin)
        return _apply_weighting(F, loss, self._weight, sample_weight)


class SDMLLoss(Loss):
    """Each row of `x1` should be nearer to its own row of `x2` than to the others."""

    def __init__(
        self, smoothing_parameter: float = 0.3, weight: float = 1.0, batch_axis: int = 0, **kw: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kw)
        self.kl_loss, self.smoothing_parameter = KLDivLoss(), smoothing_parameter

    def hybrid_forward(self, F: Any, x1: Any, x2: Any) -> Any:
        count, spread = len(x1), self.smoothing_parameter
        rows = F.arange(count, ctx=x1.context)
        wanted = F.one_hot(rows, count, 1 - spread, spread / (count - 1))
        return self.kl_loss(F.log_softmax(-F.square(x1[:, None] - x2).sum(2)), wanted)


class CTCLoss(Loss):
    """The last class is the blank, and -1 pads the labels."""

    def __init__(
        self, layout: str = "NTC", label_layout: str = "NT", weight: Any = None, **kwargs: Any
    ) -> None:
        if layout not in ("NTC", "TNC") or label_layout not in ("NT", "TN"):
            raise ValueError(f"expected NTC or TNC, and NT or TN; got {layout} and {label_layout}")
        super().__init__(weight, label_layout.index("N"), **kwargs)
        self._layout = layout

    def hybrid_forward(
        self,
        F: Any,
        pred: Any,
        label: Any,
        pred_lengths: Any = None,
        label_lengths: Any = None,
        sample_weight: Any = None,
    ) -> Any:
        pred = pred if self._layout == "TNC" else F.swapaxes(pred, 0, 1)
        label = F.swapaxes(label, 0, 1) if self._batch_axis else label
        lengths = {"data_lengths": pred_lengths, "label_lengths": label_lengths}
        given = {name: x for name, x in lengths.items() if x is not None}
        given |= {f"use_{name}": name in given for name in lengths}
        loss = F.CTCLoss(data=pred, label=label, blank_label="last", **given)
        return _apply_weighting(F, loss, self._weight, sample_weight)


SigmoidBCELoss, SoftmaxCELoss = SigmoidBinaryCrossEntropyLoss, SoftmaxCrossEntropyLoss

"""Losses for classification."""

from __future__ import annotations

import numpy as np

import fusile as fs
from fusile import Tensor
from fusile._base.dtypes import FLOATS, INTEGERS
from fusile._base.errors import error
from fusile._graph.failures import Refusal
from fusile._graph.growth import streamed_among
from fusile._graph.heuristics import heuristic
from fusile._tensor.checks import refused_if
from fusile._tensor.functions.picking import as_positions
from fusile._tensor.operands import as_tensor
from fusile._tensor.storage import read, wrap
from fusile.nn._checks import is_readable
from fusile.nn._reduction import Reduction

_LEAST_LOG = -100  # keeps the loss of a probability of 0 finite


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The negative log-probability of `target` under the logits `input`.

    `input` has shape `(C,)`, `(N, C)` or `(N, C, ...)`. `target` holds either integer labels, in
    that shape without `C`, or probabilities, in the same shape. `weight` scales each class, and
    the mean over labels divides by the total weight of those that are not `ignore_index`.
    """
    op = "cross_entropy"
    input, target = as_tensor(op, input), as_tensor(op, target)
    axis = _class_axis(op, input, target)
    reduce = Reduction(op, reduction, input)
    if not 0 <= label_smoothing <= 1:
        raise error(ValueError, op, f"label_smoothing must be from 0 to 1, got {label_smoothing}")
    (logits,), classes = reduce.operands, input.shape[axis]
    weight = class_weights(reduce, weight, classes)

    top = fs.stop_gradient(fs.max(logits, axis, keepdims=True))
    shifted = logits - top
    log_total = fs.log(fs.sum(fs.exp(shifted), axis, keepdims=True))

    def surprises() -> Tensor:
        """The weighted loss that each class would have as the label."""
        each = log_total - shifted
        return each if weight is None else each * weight.reshape(-1, *[1] * (each.ndim - axis - 1))

    if target.dtype in FLOATS:
        if ignore_index >= 0:
            raise error(ValueError, op, "ignore_index needs integer labels, got probabilities")
        chances = fs.asarray(target, logits.dtype)
        if label_smoothing:
            chances = (1 - label_smoothing) * chances + label_smoothing / classes
        losses = fs.sum(chances * surprises(), axis, keepdims=True)
        counted = None
    else:
        labels, kept = _labels(op, fs.expand_dims(target, axis), classes, ignore_index)
        losses = log_total - (_picked(logits, labels, axis) - top)
        counted = kept
        if weight is not None:
            counted = fs.where(kept, fs.take(weight, labels), 0)
            losses = counted * losses
        if label_smoothing:
            uniform = fs.mean(surprises(), axis, keepdims=True)
            losses = (1 - label_smoothing) * losses + label_smoothing * uniform
        losses = fs.where(kept, losses, 0)
    return reduce(fs.squeeze(losses, axis), counted)


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """`cross_entropy` for integer labels and an input that is already log-probabilities."""
    op = "nll_loss"
    input, target = as_tensor(op, input), as_tensor(op, target)
    if target.dtype not in INTEGERS:
        raise error(TypeError, op, f"expected integer labels, got {target.dtype}")
    axis, reduce = _class_axis(op, input, target), Reduction(op, reduction, input)
    weight = class_weights(reduce, weight, input.shape[axis])
    labels, kept = _labels(op, fs.expand_dims(target, axis), input.shape[axis], ignore_index)
    losses, counted = -fs.take_along_axis(reduce.operands[0], labels, axis), kept
    if weight is not None:
        counted = fs.where(kept, fs.take(weight, labels), 0)
        losses = counted * losses
    return reduce(fs.squeeze(fs.where(kept, losses, 0), axis), counted)


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """`-target * log(input) - (1 - target) * log(1 - input)`, with no logarithm below -100."""
    reduce = Reduction("binary_cross_entropy", reduction, input, target)
    chance, target = _alike(reduce)
    is_bad = read(~((target >= 0) & (target <= 1)))
    reason = Refusal("binary_cross_entropy", "the target must be from 0 to 1")
    target = wrap(refused_if(is_bad, reason, read(target)))
    yes, no = (
        fs.where(x < _LEAST_LOG, _LEAST_LOG, x) for x in (fs.log(chance), fs.log(1 - chance))
    )
    validity = fs.where((chance < 0) | (chance > 1), fs.nan, 1.0)  # so the gradient is NaN too
    return reduce(_weighted(reduce, ((target - 1) * no - target * yes) * validity, weight))


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`. `pos_weight` scales the term of the positives."""
    reduce = Reduction("binary_cross_entropy_with_logits", reduction, input, target)
    return reduce(_weighted(reduce, _binary_terms(reduce, pos_weight), weight))


def multilabel_soft_margin_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """`binary_cross_entropy_with_logits`, averaged over the classes on the last axis."""
    reduce = Reduction("multilabel_soft_margin_loss", reduction, input, target)
    return reduce(fs.mean(_weighted(reduce, _binary_terms(reduce, None), weight), -1))


def kl_div(
    input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """`target * (log(target) - input)`, where `input` holds log-probabilities.

    The divergence for each example, averaged over the batch, is `reduction="batchmean"`.
    """
    by_batch = reduction == "batchmean"
    reduce = Reduction("kl_div", "sum" if by_batch else reduction, input, target)
    shape, (input, target) = reduce.common_shape(), reduce.operands
    chance, log_chance = (fs.exp(target), target) if log_target else (target, fs.log(target))
    terms = fs.where(log_chance == -fs.inf, 0, chance * (log_chance - input))
    if by_batch and shape:
        terms = fs.sum(terms) / shape[0]
    return reduce(terms)


def _alike(reduce: Reduction) -> list[Tensor]:
    input, target = reduce.operands
    if input.shape != target.shape:
        raise reduce.error(f"the input has shape {input.shape}, but the target {target.shape}")
    return reduce.operands


def _binary_terms(reduce: Reduction, pos_weight: Tensor | None) -> Tensor:
    logits, target = _alike(reduce)
    yes = target
    if pos_weight is not None:
        yes = yes * reduce.factor("pos_weight", pos_weight, logits.shape)
    return yes * fs.softplus(-logits) + (1 - target) * fs.softplus(logits)


def _weighted(reduce: Reduction, terms: Tensor, weight: Tensor | None) -> Tensor:
    return terms if weight is None else terms * reduce.factor("weight", weight, terms.shape)


def class_weights(reduce: Reduction, weight: Tensor | None, classes: int) -> Tensor | None:
    if weight is not None and (weight := reduce.widened(weight)).shape != (classes,):
        raise reduce.error(f"got weights of shape {weight.shape}, {classes} classes")
    return weight


def _class_axis(op: str, input: Tensor, target: Tensor) -> int:
    """The axis of `input` that runs over classes, once the shapes and dtypes are seen to fit."""
    if input.dtype not in FLOATS or not (target.dtype in INTEGERS or target.dtype in FLOATS):
        message = f"expected float logits and a numeric target, got {input.dtype}, {target.dtype}"
        raise error(TypeError, op, message)
    shape, axis = input.shape, int(input.ndim > 1)
    if not shape or not shape[axis]:
        raise error(ValueError, op, f"logits of shape {shape} have no classes")
    without_classes = shape[:axis] + shape[axis + 1 :]
    if target.shape != (shape if target.dtype in FLOATS else without_classes):
        message = (
            f"logits of shape {shape} need integer labels of shape {without_classes} or "
            f"probabilities of shape {shape}, got {target.dtype}{list(target.shape)}"
        )
        raise error(ValueError, op, message)
    return axis


@heuristic
def _picked(logits: Tensor, labels: Tensor, axis: int) -> Tensor:
    """Each label's logit. If the logits are streamed, neither this nor its gradient stores them."""
    if (node := read(logits)) not in streamed_among([node]):
        return fs.take_along_axis(logits, labels, axis)
    classes = logits.shape[axis]
    chosen = wrap(as_positions("cross_entropy", labels, classes))
    each = fs.arange(classes, dtype=fs.int32).reshape(-1, *[1] * (logits.ndim - axis - 1))
    return fs.sum(fs.where(each == chosen.astype(fs.int32), logits, 0), axis, keepdims=True)


def _labels(op: str, target: Tensor, classes: int, ignore_index: int) -> tuple[Tensor, Tensor]:
    """The labels with 0 for each ignored one, and a mask of those that are not ignored."""
    labels = fs.asarray(target, fs.int64)
    kept = labels != ignore_index
    if not is_readable(labels):
        # Indexing checks the range later. It counts from the end, so negatives are pushed past it.
        labels = fs.where(labels < 0, labels - classes, labels)
    else:
        values = np.asarray(target)
        wrong = values[((values < 0) | (values >= classes)) & (values != ignore_index)]
        if wrong.size:
            message = f"label {wrong[0]} is out of range for {classes} classes"
            raise error(IndexError, op, f"{message}, and ignore_index is {ignore_index}")
    return fs.where(kept, labels, 0), kept

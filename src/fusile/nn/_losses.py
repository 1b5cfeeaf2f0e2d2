"""Loss functions."""

from __future__ import annotations

import numpy as np

import fusile as fs
from fusile import Tensor
from fusile._base.dtypes import FLOATS, INTEGERS, computed_in
from fusile._base.errors import error
from fusile._graph.node import SYMBOLIC, mode
from fusile._tensor.operands import as_tensor
from fusile._tensor.storage import read

__all__ = ["cross_entropy"]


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
    if reduction not in ("mean", "sum", "none"):
        raise error(ValueError, op, f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    if not 0 <= label_smoothing <= 1:
        raise error(ValueError, op, f"label_smoothing must be from 0 to 1, got {label_smoothing}")
    logits, classes = fs.asarray(input, computed_in(input.dtype)), input.shape[axis]
    if weight is not None:
        weight = fs.asarray(as_tensor(op, weight), logits.dtype)
        if weight.shape != (classes,):
            raise error(ValueError, op, f"got weights of shape {weight.shape}, {classes} classes")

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
        losses = log_total - (fs.take_along_axis(logits, labels, axis) - top)
        counted = kept
        if weight is not None:
            counted = fs.where(kept, fs.take(weight, labels), 0)
            losses = counted * losses
        if label_smoothing:
            uniform = fs.mean(surprises(), axis, keepdims=True)
            losses = (1 - label_smoothing) * losses + label_smoothing * uniform
        losses = fs.where(kept, losses, 0)

    if reduction == "none":
        result = fs.squeeze(losses, axis)
    elif reduction == "sum":
        result = fs.sum(losses)
    else:
        result = fs.mean(losses) if counted is None else fs.sum(losses) / fs.sum(counted)
    return fs.asarray(result, input.dtype)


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


def _labels(op: str, target: Tensor, classes: int, ignore_index: int) -> tuple[Tensor, Tensor]:
    """The labels with 0 for each ignored one, and a mask of those that are not ignored."""
    labels = fs.asarray(target, fs.int64)
    kept = labels != ignore_index
    if mode.trace is not None or read(labels).flags & SYMBOLIC:
        # Indexing checks the range later. It counts from the end, so negatives are pushed past it.
        labels = fs.where(labels < 0, labels - classes, labels)
    else:
        values = np.asarray(labels)
        wrong = values[((values < 0) | (values >= classes)) & (values != ignore_index)]
        if wrong.size:
            message = (
                f"label {wrong[0]} is out of range for {classes} classes, "
                f"and ignore_index is {ignore_index}"
            )
            raise error(IndexError, op, message)
    return fs.where(kept, labels, 0), kept

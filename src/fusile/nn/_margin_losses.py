"""Losses that ask for a margin between scores or between distances."""

from __future__ import annotations

from collections.abc import Callable

import fusile as fs
from fusile import Tensor
from fusile._base.dtypes import INTEGERS
from fusile._tensor.operands import as_tensor
from fusile.nn._checks import positions
from fusile.nn._distances import lengths, pairwise_distance
from fusile.nn._losses import class_weights
from fusile.nn._reduction import Reduction


def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """Asks `input1` to lead `input2` by `margin` where `target` is 1, and to trail where -1."""
    reduce = Reduction("margin_ranking_loss", reduction, input1, input2, target)
    first, second, sign = _of_one_rank(reduce)
    return reduce(_hinge(margin - sign * (first - second)))


def hinge_embedding_loss(
    input: Tensor, target: Tensor, margin: float = 1.0, *, reduction: str = "mean"
) -> Tensor:
    """A distance where `target` is 1, and what it lacks of `margin` where `target` is -1."""
    reduce = Reduction("hinge_embedding_loss", reduction, input, target)
    reduce.common_shape()
    distance, sign = reduce.operands
    apart = _hinge(margin - distance)
    return reduce(fs.where(sign != -1, distance, 0) + fs.where(sign != 1, apart, 0))


def soft_margin_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """`log(1 + exp(-target * input))`, for targets of 1 and -1."""
    reduce = Reduction("soft_margin_loss", reduction, input, target)
    score, sign = reduce.operands
    return reduce(fs.softplus(-reduce.factor("a target", sign, score.shape) * score))


def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """`1 - cosine` of two rows where `target` is 1, and its excess over `margin` where it is -1."""
    reduce = Reduction("cosine_embedding_loss", reduction, input1, input2)
    a, b = _of_one_rank(reduce)
    sign = reduce.factor("a target", target, reduce.common_shape()[:-1])
    a, b = (x / fs.hypot(lengths(x, 2, -1), 1e-6) for x in (a, b))
    cosine = fs.sum(a * b, -1)
    apart = _hinge(cosine - margin)
    return reduce(fs.where(sign == 1, 1 - cosine, 0) + fs.where(sign == -1, apart, 0))


def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
) -> Tensor:
    """Asks the score of the label to lead every other by `margin`. `p` is a power of the lack."""
    reduce = Reduction("multi_margin_loss", reduction, input)
    (scores,), target = reduce.operands, as_tensor(reduce.op, target)
    if (
        scores.ndim not in (1, 2)
        or target.shape != scores.shape[:-1]
        or target.dtype not in INTEGERS
    ):
        got = f"{scores.shape} and {target.dtype}{list(target.shape)}"
        raise reduce.error(f"expected rows of scores and an integer label for each, got {got}")
    if p not in (1, 2):
        raise reduce.error(f"p must be 1 or 2, got {p}")
    classes = scores.shape[-1]
    labels = positions(reduce.op, target[..., None], classes)
    lacks = fs.relu(margin - fs.take_along_axis(scores, labels, -1) + scores) ** p
    if (weight := class_weights(reduce, weight, classes)) is not None:
        lacks = lacks * fs.take(weight, labels)
    return reduce(fs.mean(fs.where(fs.arange(classes) == labels, 0, lacks), -1))


def multilabel_margin_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """Asks the score of each label to lead that of every class that is not a label by 1.

    `target` has the shape of `input`. Each row lists its labels, up to the first -1.
    """
    reduce = Reduction("multilabel_margin_loss", reduction, input)
    (scores,), target = reduce.operands, as_tensor(reduce.op, target)
    if scores.ndim not in (1, 2) or target.shape != scores.shape or target.dtype not in INTEGERS:
        got = f"{scores.shape} and {target.dtype}{list(target.shape)}"
        raise reduce.error(f"expected rows of scores and as many integer labels, got {got}")
    classes, target = scores.shape[-1], target.long()
    is_listed = (fs.cumsum(target == -1, -1) == 0)[..., None]
    labels = positions(reduce.op, fs.where(target == -1, 0, target), classes)
    is_label = fs.any(is_listed & (labels[..., None] == fs.arange(classes)), -2, keepdims=True)
    lacks = fs.relu(1 - fs.take_along_axis(scores, labels, -1)[..., None] + scores[..., None, :])
    return reduce(fs.sum(fs.where(is_listed & ~is_label, lacks, 0), (-2, -1)) / classes)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    """Asks `anchor` to be nearer to `positive` than to `negative` by `margin`, in the `p`-norm.

    With `swap`, the distance to `negative` is from the nearer of the other two.
    """
    reduce = Reduction("triplet_margin_loss", reduction, anchor, positive, negative)
    return _triplet(reduce, lambda a, b: pairwise_distance(a, b, p, eps), margin, swap)


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_loss` with a distance of your own."""
    reduce = Reduction("triplet_margin_with_distance_loss", reduction, anchor, positive, negative)
    distance = pairwise_distance if distance_function is None else distance_function
    return _triplet(reduce, distance, margin, swap)


def _triplet(
    reduce: Reduction, distance: Callable[[Tensor, Tensor], Tensor], margin: float, swap: bool
) -> Tensor:
    if not margin > 0:
        raise reduce.error(f"margin must be more than 0, got {margin}")
    anchor, positive, negative = _of_one_rank(reduce)
    far = distance(anchor, negative)
    if swap:
        far = fs.minimum(far, distance(positive, negative))
    return reduce(_hinge(margin + distance(anchor, positive) - far))


def _hinge(x: Tensor) -> Tensor:
    """Unlike `relu` it has a slope at 0, so scores that start out equal are drawn apart."""
    return fs.clip(x, 0)


def _of_one_rank(reduce: Reduction) -> list[Tensor]:
    if any(x.ndim != len(reduce.common_shape()) for x in reduce.operands):
        shapes = " and ".join(str(x.shape) for x in reduce.operands)
        raise reduce.error(f"expected the same number of axes, got shapes {shapes}")
    return reduce.operands

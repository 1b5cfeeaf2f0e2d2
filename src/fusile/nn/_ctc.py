"""Connectionist temporal classification."""

from __future__ import annotations

import math
from collections.abc import Sequence

import fusile as fs
from fusile import Tensor
from fusile._base.dtypes import INTEGERS
from fusile._base.errors import error
from fusile._tensor.operands import as_tensor
from fusile.nn._checks import is_readable, positions
from fusile.nn._reduction import Reduction


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """The negative log-probability of `targets`, summed over their alignments with the frames.

    `log_probs` is `(frames, batch, classes)`, or has no batch axis. `targets` has a padded row for
    each example, or all of them end to end. The mean first divides each loss by its target's
    length. A target with no alignment has no gradient, and a loss of inf unless `zero_infinity`.
    """
    reduce = Reduction("ctc_loss", reduction, log_probs)
    (scores,), targets = reduce.operands, _integers("targets", targets)
    if scores.ndim not in (2, 3) or not 0 <= blank < scores.shape[-1]:
        wanted = f"(frames, batch, classes) with a class {blank} for the blank"
        raise reduce.error(f"expected log_probs of shape {wanted}, got {scores.shape}")
    shape = scores.shape[1:-1]
    if not shape:
        scores = scores[:, None]
        targets = targets[None] if targets.ndim == 1 else targets
    frames, batch, classes = scores.shape
    if targets.shape[:-1] not in ((), (batch,)) or not targets.ndim:
        raise reduce.error(f"targets of shape {targets.shape} do not fit a batch of {batch}")
    durations = _lengths("input_lengths", input_lengths, batch, frames)
    lengths = _lengths("target_lengths", target_lengths, batch, targets.shape[-1])

    rows = targets if targets.ndim == 2 else _as_rows(targets, lengths, frames)
    rows = fs.where(fs.arange(rows.shape[1]) < lengths[:, None], rows, blank)
    labels = positions(reduce.op, rows, classes)
    losses = -_log_likelihoods(scores, labels, durations, lengths, blank)
    losses = fs.where(losses == math.inf, 0 if zero_infinity else math.inf, losses)
    if reduction == "mean":
        losses = losses / fs.maximum(lengths, 1)
    return reduce(losses.reshape(shape))


def _log_likelihoods(
    scores: Tensor, labels: Tensor, durations: Tensor, lengths: Tensor, blank: int
) -> Tensor:
    """The forward algorithm, whose states are the labels with a blank around each."""
    frames, (batch, width) = scores.shape[0], labels.shape
    states = fs.full((batch, 2 * width + 1), blank, dtype=fs.int64)
    states[:, 1::2] = labels
    may_skip = states != _shifted(states, 2, blank)  # the blank between two different labels
    emissions = fs.take_along_axis(scores, states[None], 2)
    emissions = fs.where(fs.arange(frames)[:, None, None] < durations[:, None], emissions, 0)

    def step(alpha: Tensor, emission: Tensor) -> tuple[Tensor, Tensor]:
        skipped = fs.where(may_skip, _shifted(alpha, 2, -math.inf), -math.inf)
        alpha = fs.logaddexp(fs.logaddexp(alpha, _shifted(alpha, 1, -math.inf)), skipped) + emission
        return alpha, alpha

    start = fs.full(states.shape, -math.inf, dtype=scores.dtype)
    start[:, 0] = 0
    history = fs.concat([start[None], fs.scan(step, start, emissions)[1]])
    ends = 2 * lengths[:, None] - fs.arange(2)  # in the last blank, or in the last label
    is_state = (ends >= 0) & (lengths[:, None] <= width)
    last = history[durations[:, None], fs.arange(batch)[:, None], fs.where(is_state, ends, 0)]
    return fs.logsumexp(fs.where(is_state, last, -math.inf), 1)


def _shifted(x: Tensor, by: int, fill: float) -> Tensor:
    return fs.pad(x, [(0, 0), (by, 0)], constant_values=fill)[:, :-by]


def _integers(name: str, x: Tensor | Sequence[int]) -> Tensor:
    x = as_tensor("ctc_loss", x)
    if x.size and x.dtype not in INTEGERS:
        raise error(TypeError, "ctc_loss", f"{name} must be integers, got {x.dtype}")
    return fs.asarray(x, fs.int64)


def _lengths(name: str, given: Tensor | Sequence[int], batch: int, most: int) -> Tensor:
    lengths = fs.ravel(_integers(name, given))
    if len(lengths) != batch:
        raise error(ValueError, "ctc_loss", f"got {len(lengths)} {name} for a batch of {batch}")
    if not is_readable(lengths):  # indexing checks the range when the values exist
        return fs.arange(most + 1)[positions("ctc_loss", lengths, most + 1)]
    if wrong := [n for n in lengths.tolist() if not 0 <= n <= most]:
        raise error(ValueError, "ctc_loss", f"{name} must be from 0 to {most}, got {wrong[0]}")
    return lengths


def _as_rows(targets: Tensor, lengths: Tensor, frames: int) -> Tensor:
    """Targets that lie end to end, as padded rows. One longer than `frames` may be cut short."""
    width = min(len(targets), frames)
    if is_readable(lengths):
        counts = lengths.tolist()
        if sum(counts) != len(targets):
            message = (
                f"target_lengths add up to {sum(counts)}, but there are {len(targets)} targets"
            )
            raise error(ValueError, "ctc_loss", message)
        width = max(counts, default=0)
    columns, starts = fs.arange(width), fs.cumsum(lengths) - lengths
    return targets[fs.where(columns < lengths[:, None], starts[:, None] + columns, 0)]

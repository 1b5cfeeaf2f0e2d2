"""Moves between padded sequences and packed ones, for `utils.rnn` and the recurrent layers.

Packed data lists the first step of every sequence, then the second step of those that have one,
and so on. The sequences are in order of falling length.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import fusile as fs
from fusile import Tensor


class PackedSequence(NamedTuple):
    """A batch of sequences without padding. `batch_sizes` counts the sequences at each step.

    `sorted_indices` lists the batch by falling length, and `unsorted_indices` undoes that.
    """

    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        """The same sequences, converted as by `Tensor.to`."""
        return self._replace(data=self.data.to(*args, **kwargs))


def padded(sequence: PackedSequence, fill: float = 0) -> tuple[Tensor, Tensor]:
    """The data as `(steps, batch, ...)`, longest first, and a mask of the entries that exist."""
    data, sizes, order, _ = sequence
    # A shape needs no read, so with an order this works on an argument of `jit`.
    columns = fs.arange(int(sizes[0]) if order is None else len(order))
    exists = columns < sizes[:, None]
    rows = fs.where(exists, (fs.cumsum(sizes) - sizes)[:, None] + columns, 0)
    spread = exists.reshape(*exists.shape, *[1] * (data.ndim - 1))
    return fs.where(spread, data[rows], fs.asarray(fill, data.dtype)), exists


def packed(steps: Tensor, sizes: Tensor, total: int, order: Tensor | None = None) -> Tensor:
    """The `total` entries of `(steps, batch, ...)` that exist, with the batch taken in `order`."""
    ends, rows = fs.cumsum(sizes), fs.arange(total)
    times = fs.searchsorted(ends, rows, side="right")
    columns = rows - (ends - sizes)[times]
    return steps[times, columns if order is None else order[columns]]


def unsorting(sequence: PackedSequence) -> Tensor | None:
    """The indices that restore the batch's own order, if it had another."""
    _, _, order, inverse = sequence
    return fs.argsort(order) if inverse is None and order is not None else inverse

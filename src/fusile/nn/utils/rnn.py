"""Batches of sequences that differ in length."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import fusile as fs
from fusile import Tensor
from fusile._base.errors import error
from fusile._base.pickling import publish as _publish
from fusile._tensor.functions.joining import padded_stack
from fusile._tensor.live import distinct
from fusile._tensor.operands import as_int, as_tensor
from fusile.nn._packing import PackedSequence, packed, padded, unsorting

__all__ = [
    "PackedSequence",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]
_publish(__name__)


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Drop the padding of `(steps, batch, ...)`. Unless `enforce_sorted`, any order will do.

    The lengths decide a shape, so `jit` replays it only if they are Python numbers.
    """
    op = "pack_padded_sequence"
    input, counts = _checked(op, input, lengths, batch_first, least=1)
    order = sorted(range(len(counts)), key=lambda k: -counts[k])
    if enforce_sorted and order != sorted(order):
        message = f"lengths must not rise unless enforce_sorted=False, got {counts}"
        raise error(ValueError, op, message)
    sizes = fs.asarray([sum(count > t for count in counts) for t in range(max(counts))])
    if enforce_sorted:
        return PackedSequence(packed(input, sizes, sum(counts)), sizes)
    indices = fs.asarray(order)
    inverse = fs.asarray(sorted(range(len(order)), key=order.__getitem__))
    return PackedSequence(packed(input, sizes, sum(counts), indices), sizes, indices, inverse)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The sequences as `(steps, batch, ...)` in their first order, and their lengths."""
    op = "pad_packed_sequence"
    if not isinstance(sequence, PackedSequence):
        raise error(TypeError, op, f"expected a PackedSequence, got {type(sequence).__name__}")
    steps, exists = padded(sequence, padding_value)
    lengths = fs.sum(exists, 0)
    if total_length is not None:
        if total_length < len(steps):
            message = f"total_length is {total_length}, but a sequence has {len(steps)} steps"
            raise error(ValueError, op, message)
        steps = _extended(steps, (0, total_length - len(steps)), padding_value)
    if (inverse := unsorting(sequence)) is not None:
        steps, lengths = steps[:, inverse], lengths[inverse]
    return (fs.swapaxes(steps, 0, 1) if batch_first else steps), lengths


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack tensors of shape `(length, ...)` as `(steps, batch, ...)`, padded to the longest."""
    op = "pad_sequence"
    items = [as_tensor(op, x) for x in sequences]
    if padding_side not in ("left", "right"):
        raise error(ValueError, op, f"padding_side must be 'left' or 'right', got {padding_side!r}")
    shapes = [x.shape for x in items]
    if not all(shapes) or len(distinct([shape[1:] for shape in shapes])) != 1:
        message = f"expected shapes that differ only in length, got {shapes}"
        raise error(ValueError, op, message)
    return padded_stack(op, items, 0 if batch_first else 1, padding_value, padding_side == "left")


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False
) -> list[Tensor]:
    """Each sequence of `(steps, batch, ...)`, cut to its length."""
    steps, counts = _checked("unpad_sequence", padded_sequences, lengths, batch_first, least=0)
    return [steps[:count, k] for k, count in enumerate(counts)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack tensors of shape `(length, ...)`."""
    steps = pad_sequence(sequences)
    return pack_padded_sequence(steps, [len(x) for x in sequences], False, enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The tensors that were packed."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))


def _extended(x: Tensor, widths: tuple[int, ...], fill: float) -> Tensor:
    widths_by_axis = [widths, *[(0, 0)] * (x.ndim - 1)]
    return fs.pad(x, widths_by_axis, constant_values=fill)


def _checked(
    op: str, input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool, least: int
) -> tuple[Tensor, list[int]]:
    """The input with its steps first, and the lengths as a list."""
    input = as_tensor(op, input)
    listed = lengths.tolist() if isinstance(lengths, Tensor) else lengths
    if input.ndim < 2 or not isinstance(listed, Iterable):
        message = f"expected a batch of sequences and its lengths, got {input.shape} and {listed}"
        raise error(ValueError, op, message)
    steps = fs.swapaxes(input, 0, 1) if batch_first else input
    counts = [as_int(op, count, "a length") for count in listed]
    most, batch = steps.shape[:2]
    if not counts or len(counts) != batch or not all(least <= n <= most for n in counts):
        raise error(
            ValueError, op, f"expected {batch} lengths from {least} to {most}, got {counts}"
        )
    return steps, counts

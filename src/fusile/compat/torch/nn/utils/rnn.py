"""Batches of sequences that differ in length. Their sizes and lengths are lists."""

from typing import Any, NamedTuple

import fusile as fs
from fusile.compat.torch._calling import lifted, run


class PackedSequence(NamedTuple):
    data: Any
    batch_sizes: list[int]


def _other_way(counts: list[int]) -> list[int]:
    """The number of sequences at each step from their lengths, or the reverse."""
    return [sum(n > k for n in counts) for k in range(max(counts))]


def pack_padded_sequence(input: Any, lengths: Any, batch_first: bool = False) -> PackedSequence:
    counts = list(map(int, lengths))
    packed, _, volatile = run(
        fs.nn.utils.rnn.pack_padded_sequence, [input, counts, batch_first], {}
    )
    return PackedSequence(lifted(packed.data, input._is_variable, volatile), _other_way(counts))


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0
) -> tuple[Any, list[int]]:
    data, sizes = sequence[0], list(map(int, sequence[1]))

    def padded(rows: fs.Tensor) -> fs.Tensor:
        packed = fs.nn.utils.rnn.PackedSequence(rows, fs.asarray(sizes))
        return fs.nn.utils.rnn.pad_packed_sequence(packed, batch_first, padding_value)[0]

    steps, _, volatile = run(padded, [data], {})
    return lifted(steps, data._is_variable, volatile), _other_way(sizes)

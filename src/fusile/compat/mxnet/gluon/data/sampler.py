"""Orders of indices. Shuffles draw from NumPy's global stream, as the original's do."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np


class Sampler:
    _indices: Sequence[int]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)


class SequentialSampler(Sampler):
    def __init__(self, length: int, start: int = 0) -> None:
        self._indices = range(start, start + length)


class RandomSampler(SequentialSampler):
    def __iter__(self) -> Iterator[int]:
        return iter(np.random.permutation(len(self)).tolist())


class FilterSampler(Sampler):
    def __init__(self, fn: Callable[[Any], Any], dataset: Any) -> None:
        self._indices = [k for k in range(len(dataset)) if fn(dataset[k])]


class BatchSampler(Sampler):
    """A short last batch is kept, discarded, or rolled over to start the next pass."""

    def __init__(self, sampler: Any, batch_size: int, last_batch: str = "keep") -> None:
        if last_batch not in ("keep", "discard", "rollover"):
            raise ValueError(f"last_batch must be keep, discard or rollover, got {last_batch!r}")
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, got {batch_size}")
        self._sampler, self._batch_size, self._last_batch = sampler, batch_size, last_batch
        self._spare: list[Any] = []

    def __iter__(self) -> Iterator[list[Any]]:
        order = itertools.chain(self._spare, self._sampler)  # which may have no end
        self._spare = []
        while len(batch := list(itertools.islice(order, self._batch_size))) == self._batch_size:
            yield batch
        if self._last_batch == "rollover":
            self._spare = batch
        elif self._last_batch == "keep" and batch:
            yield batch

    def __len__(self) -> int:
        count = (len(self._spare) + len(self._sampler)) / self._batch_size
        return math.ceil(count) if self._last_batch == "keep" else math.floor(count)

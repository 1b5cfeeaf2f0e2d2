"""Collections of samples."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

import fusile as fs
from fusile._base.errors import error
from fusile._tensor.operands import as_int
from fusile.data._streams import generator_or_default
from fusile.random import Generator

_T = TypeVar("_T", covariant=True)


class Dataset(Generic[_T]):
    """Samples by index. A subclass defines `__getitem__` and `__len__`.

    It may also define `__getitems__(indices)`, which gives a list of samples at once.
    """

    def __getitem__(self, index: Any) -> _T:
        raise error(NotImplementedError, type(self).__name__, "the dataset has no __getitem__")

    def __add__(self, other: Dataset[_T]) -> ConcatDataset[_T]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[_T]):
    """A stream of samples. A subclass defines `__iter__`."""

    def __iter__(self) -> Iterator[_T]:
        raise error(NotImplementedError, type(self).__name__, "the dataset has no __iter__")


class TensorDataset(Dataset[tuple[fs.Tensor, ...]]):
    """Sample k is row k of each tensor. NumPy arrays become tensors."""

    def __init__(self, *tensors: Any) -> None:
        self.tensors = tuple(map(fs.asarray, tensors))
        shapes = [x.shape for x in self.tensors]
        if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
            message = f"expected tensors whose first axes have one length, got shapes {shapes}"
            raise error(ValueError, "TensorDataset", message)
        fs.eval(self.tensors)  # once, and not for each batch

    def __getitem__(self, index: Any) -> tuple[fs.Tensor, ...]:
        return tuple([x[index] for x in self.tensors])

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[_T]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[_T], indices: Any) -> None:
        self.dataset, self.indices = dataset, as_list(indices)

    def __getitem__(self, index: Any) -> _T:
        if isinstance(index, list):
            return self.dataset[[self.indices[k] for k in index]]
        return self.dataset[self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[_T]):
    """The samples of several datasets, one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets:
            raise error(ValueError, "ConcatDataset", "needs at least one dataset")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, index: int) -> _T:
        if not -len(self) <= index < len(self):
            message = f"index {index} is out of range for {len(self)} samples"
            raise error(IndexError, "ConcatDataset", message)
        index %= len(self)
        part = bisect.bisect_right(self.cumulative_sizes, index)
        return self.datasets[part][index - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


def as_list(indices: Any) -> Any:
    """Python's integers, if they are in a tensor or an array."""
    return indices.tolist() if isinstance(indices, fs.Tensor | np.ndarray) else indices


def random_split(
    dataset: Any, lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset[Any]]:
    """Disjoint random subsets, whose `lengths` are counts or else fractions that add up to 1."""
    op, total, lengths = "random_split", len(dataset), list(as_list(lengths))
    if math.isclose(sum(lengths), 1, rel_tol=1e-6) and min(lengths) >= 0:
        counts = [math.floor(total * share) for share in lengths]
        for k in range(total - sum(counts)):  # what rounding left over is dealt out in turn
            counts[k % len(counts)] += 1
    else:
        counts = [as_int(op, n, "a length") for n in lengths]
    if sum(counts) != total or min(counts, default=0) < 0:
        message = f"lengths must add up to 1 or to the {total} samples, and none be negative"
        raise error(ValueError, op, f"{message}, got {lengths}")
    ends = [0, *itertools.accumulate(counts)]
    order = generator_or_default(op, generator).permutation(total).tolist()
    return [Subset(dataset, order[start:stop]) for start, stop in itertools.pairwise(ends)]

"""Parts of a dataset."""

import itertools
from typing import Any

import numpy as np

from fusile.compat.chainer.dataset import DatasetMixin


class SubDataset(DatasetMixin):
    def __init__(self, dataset: Any, start: int, finish: int, order: Any = None) -> None:
        if not 0 <= start <= finish <= len(dataset):
            raise ValueError(f"{start}:{finish} is not a part of {len(dataset)} examples")
        if order is not None and len(order) != len(dataset):
            raise ValueError(f"the order has {len(order)} entries, for {len(dataset)} examples")
        self._dataset, self._order, self._places = dataset, order, range(start, finish)
        self._start, self._finish, self._size = start, finish, finish - start

    def __len__(self) -> int:
        return self._size

    def get_example(self, i: int) -> Any:
        place = self._places[i]
        return self._dataset[place if self._order is None else self._order[place]]


def _shuffled(dataset: Any, seed: Any) -> Any:
    return np.random.RandomState(seed).permutation(len(dataset))


def split_dataset(dataset: Any, split_at: int, order: Any = None) -> tuple[SubDataset, SubDataset]:
    first = SubDataset(dataset, 0, split_at, order)
    return first, SubDataset(dataset, split_at, len(dataset), order)


def split_dataset_random(dataset: Any, first_size: int, seed: Any = None) -> Any:
    return split_dataset(dataset, first_size, _shuffled(dataset, seed))


def split_dataset_n(dataset: Any, n: int, order: Any = None) -> list[SubDataset]:
    borders = [k * (len(dataset) // n) for k in range(n + 1)]
    return [SubDataset(dataset, *ends, order) for ends in itertools.pairwise(borders)]


def split_dataset_n_random(dataset: Any, n: int, seed: Any = None) -> list[SubDataset]:
    return split_dataset_n(dataset, n, _shuffled(dataset, seed))


def get_cross_validation_datasets(
    dataset: Any, n_folds: Any = None, order: Any = None, *, n_fold: Any = None
) -> list[Any]:
    """The last part is the first to be held out."""
    size, count = len(dataset), n_fold or n_folds
    order = np.arange(size) if order is None else order
    borders = [size * k // count for k in range(count, -1, -1)]
    return [
        split_dataset(dataset, size - (end - start), np.roll(order, -end))
        for end, start in itertools.pairwise(borders)
    ]


def get_cross_validation_datasets_random(
    dataset: Any, n_folds: Any = None, seed: Any = None, *, n_fold: Any = None
) -> list[Any]:
    return get_cross_validation_datasets(dataset, n_fold or n_folds, _shuffled(dataset, seed))

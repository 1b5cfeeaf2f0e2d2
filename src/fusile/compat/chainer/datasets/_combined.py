"""Datasets that are made of others."""

from collections.abc import Callable, Iterable
from typing import Any

from fusile.compat.chainer.dataset import DatasetMixin


def _common_length(datasets: Iterable[Any]) -> int:
    lengths = [len(x) for x in datasets]
    if len(set(lengths)) != 1:
        raise ValueError(f"expected one or more datasets of one length, got the lengths {lengths}")
    return lengths[0]


class TupleDataset:
    def __init__(self, *datasets: Any) -> None:
        self._datasets, self._length = datasets, _common_length(datasets)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        fields = tuple([dataset[index] for dataset in self._datasets])
        return list(zip(*fields)) if isinstance(index, slice) else fields


class DictDataset:
    def __init__(self, **datasets: Any) -> None:
        self._datasets, self._length = datasets, _common_length(datasets.values())

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        fields = {name: dataset[index] for name, dataset in self._datasets.items()}
        if isinstance(index, slice):
            return [dict(zip(fields, example)) for example in zip(*fields.values())]
        return fields


class TransformDataset(DatasetMixin):
    def __init__(self, dataset: Any, transform: Callable[[Any], Any]) -> None:
        self._dataset, self._transform = dataset, transform

    def __len__(self) -> int:
        return len(self._dataset)

    def get_example(self, i: int) -> Any:
        return self._transform(self._dataset[i])


class ConcatenatedDataset(DatasetMixin):
    def __init__(self, *datasets: Any) -> None:
        self._datasets = datasets

    def __len__(self) -> int:
        return sum(map(len, self._datasets))

    def get_example(self, i: int) -> Any:
        start = 0
        for dataset in self._datasets:
            if 0 <= i - start < len(dataset):
                return dataset[i - start]
            start += len(dataset)
        raise IndexError(f"index {i} is out of range for {start} examples")

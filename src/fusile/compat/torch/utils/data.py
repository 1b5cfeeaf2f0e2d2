"""Datasets and the loader. They are the engine's, with batches of Tensors."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import fusile as fs
from fusile.compat._common import paths
from fusile.compat.torch._calling import lifted
from fusile.compat.torch._values import Value, tensor_of

Dataset = fs.data.Dataset
ConcatDataset, BatchSampler = fs.data.ConcatDataset, fs.data.BatchSampler
SequentialSampler, RandomSampler = fs.data.SequentialSampler, fs.data.RandomSampler
SubsetRandomSampler = fs.data.SubsetRandomSampler
WeightedRandomSampler = fs.data.WeightedRandomSampler


class Sampler(fs.data.Sampler):
    def __init__(self, data_source: Any = None) -> None:
        """Subclasses pass their dataset on."""


class TensorDataset(Dataset):
    def __init__(self, data_tensor: Any, target_tensor: Any) -> None:
        if len(data_tensor) != len(target_tensor):
            raise ValueError(f"got {len(data_tensor)} samples and {len(target_tensor)} targets")
        self.data_tensor, self.target_tensor = data_tensor, target_tensor

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        return self.data_tensor[index], self.target_tensor[index]

    def __len__(self) -> int:
        return len(self.data_tensor)


def default_collate(batch: Sequence[Any]) -> Any:
    """Integers become a LongTensor and floats a DoubleTensor, and arrays are stacked."""
    match first := batch[0]:
        case Value():
            return lifted(fs.stack([x._t for x in batch]).copy(), first._is_variable)
        case str() | bytes():
            return batch
        case int() | float() if not isinstance(first, np.generic):
            return tensor_of(
                fs.asarray(np.array(batch, np.int64 if isinstance(first, int) else float))
            )
        case np.ndarray() | np.generic():
            return lifted(fs.data.default_collate(batch), False)
        case Mapping():
            return {key: default_collate([x[key] for x in batch]) for key in first}
        case Sequence():
            return list(map(default_collate, zip(*batch)))
    raise TypeError(f"a batch cannot hold a {type(first).__name__}; give a collate_fn")


class _Rows:
    """Takes a whole batch from a TensorDataset at once."""

    def __init__(self, dataset: TensorDataset) -> None:
        self._tensors = dataset.data_tensor, dataset.target_tensor

    def __getitem__(self, indices: Any) -> list[Any]:
        rows = fs.asarray(np.asarray(indices, np.int64))
        return [_widened(x[rows]) for x in self._tensors]


def _widened(x: Any) -> Any:
    """The entries of a vector are numbers, and collate as numbers do."""
    if x.dim() > 1 or x._is_variable:
        return x
    return x.double() if x._t.dtype.kind == "f" else x.long()


class DataLoaderIter:
    def __init__(self, loader: "DataLoader") -> None:
        dataset, batches = loader.dataset, loader.batch_sampler
        options: Any = {"batch_sampler": batches, "collate_fn": loader.collate_fn}
        is_plain = getattr(type(dataset), "__getitem__", None) is TensorDataset.__getitem__
        if is_plain and loader.collate_fn is default_collate:
            dataset, options = _Rows(dataset), {"batch_size": None, "sampler": batches}
        options.update(num_workers=loader.num_workers, worker_init_fn=loader.worker_init_fn)
        options["timeout"] = loader.timeout
        self._batches: Iterator[Any] = iter(fs.data.DataLoader(dataset, **options))
        self._sampler = batches

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._batches)

    next = __next__

    def __len__(self) -> int:
        return len(self._sampler)


class DataLoader:
    """Its workers are processes, each with its own copy of the dataset."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        sampler: Any = None,
        batch_sampler: Any = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] = default_collate,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], Any] | None = None,
    ) -> None:
        if batch_sampler is not None and (
            batch_size != 1 or shuffle or sampler is not None or drop_last
        ):
            raise ValueError(
                "batch_sampler goes with none of batch_size, shuffle, sampler and drop_last"
            )
        if batch_sampler is None:
            if sampler is None:
                sampler = (RandomSampler if shuffle else SequentialSampler)(dataset)
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.dataset, self.sampler, self.batch_sampler = dataset, sampler, batch_sampler
        self.batch_size, self.num_workers, self.collate_fn = batch_size, num_workers, collate_fn
        self.pin_memory, self.drop_last = pin_memory, drop_last
        self.timeout, self.worker_init_fn = timeout, worker_init_fn

    def __iter__(self) -> DataLoaderIter:
        return DataLoaderIter(self)

    def __len__(self) -> int:
        return len(self.batch_sampler)


paths.provide(sys.modules[__name__], sys.modules[__name__], "dataset", "dataloader", "sampler")

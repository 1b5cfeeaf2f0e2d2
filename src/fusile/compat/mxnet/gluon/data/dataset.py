"""Samples by index."""

import functools
import os
import threading
from collections.abc import Callable, Iterable
from typing import Any

from fusile.compat.mxnet import ndarray as nd
from fusile.compat.mxnet import recordio
from fusile.compat.mxnet.gluon.data.sampler import FilterSampler


class Dataset:
    def __getitem__(self, idx: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")

    def sample(self, sampler: Iterable[int]) -> "Dataset":
        return _Derived(list(sampler), self.__getitem__)

    def filter(self, fn: Callable[[Any], Any]) -> "Dataset":
        return self.sample(FilterSampler(fn, self))

    def take(self, count: int | None) -> "Dataset":
        return self.sample(range(len(self))[:count])

    def shard(self, num_shards: int, index: int) -> "Dataset":
        """The first shards take what is left over."""
        if not 0 <= index < num_shards:
            raise AssertionError(f"there is no shard {index} among {num_shards}")
        size, spare = divmod(len(self), num_shards)
        return self.sample(range(*(k * size + min(k, spare) for k in (index, index + 1))))

    def transform(self, fn: Callable[..., Any], lazy: bool = True) -> "Dataset":
        """`fn` gets the fields of a sample as its arguments."""
        derived = _Derived(self, functools.partial(_spread, fn))
        return derived if lazy else SimpleDataset([derived[k] for k in range(len(self))])

    def transform_first(self, fn: Callable[[Any], Any], lazy: bool = True) -> "Dataset":
        return self.transform(functools.partial(_on_first, fn), lazy)


def _spread(fn: Callable[..., Any], sample: Any) -> Any:
    return fn(*sample) if isinstance(sample, tuple) else fn(sample)


def _on_first(fn: Callable[[Any], Any], first: Any, *others: Any) -> Any:
    return (fn(first), *others) if others else fn(first)


class SimpleDataset(Dataset):
    def __init__(self, data: Any) -> None:
        self._data = data

    def __getitem__(self, idx: Any) -> Any:
        return self._data[idx]

    def __len__(self) -> int:
        return len(self._data)


class _Derived(SimpleDataset):
    def __init__(self, data: Any, fn: Callable[[Any], Any]) -> None:
        self._data, self._fn = data, fn

    def __getitem__(self, idx: Any) -> Any:
        return self._fn(self._data[idx])


class ArrayDataset(Dataset):
    """A sample has a field from each argument."""

    def __init__(self, *args: Any) -> None:
        if len({len(x) for x in args}) != 1:
            raise AssertionError(f"expected arrays of one length, got {[len(x) for x in args]}")
        self._data = [x.asnumpy() if isinstance(x, nd.NDArray) and x.ndim == 1 else x for x in args]
        self._length = len(args[0])

    def __getitem__(self, idx: Any) -> Any:
        return tuple(x[idx] for x in self._data) if self._data[1:] else self._data[0][idx]

    def __len__(self) -> int:
        return self._length


class RecordFileDataset(Dataset):
    """The bytes of each record in a `.rec` file that has its `.idx` beside it."""

    def __init__(self, filename: str) -> None:
        self.filename, self.idx_file = filename, os.path.splitext(filename)[0] + ".idx"
        self._record = recordio.MXIndexedRecordIO(self.idx_file, filename, "r")
        self._lock = threading.Lock()  # a loader's threads share the file's position

    def __getitem__(self, idx: int) -> Any:
        with self._lock:
            return self._record.read_idx(self._record.keys[idx])

    def __len__(self) -> int:
        return len(self._record.keys)

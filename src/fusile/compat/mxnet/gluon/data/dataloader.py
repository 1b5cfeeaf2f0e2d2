"""Batches. They are put together on the host, so that each enters a graph as one array."""

import itertools
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import fusile as fs
from fusile.compat.mxnet import ndarray as nd
from fusile.compat.mxnet._interfaces import classic
from fusile.compat.mxnet.gluon.data import sampler as samplers
from fusile.compat.mxnet.gluon.data.dataset import ArrayDataset


@classic
def default_batchify_fn(data: Sequence[Any]) -> Any:
    if isinstance(data[0], tuple):
        return [default_batchify_fn(field) for field in zip(*data)]
    if isinstance(data[0], nd.NDArray):
        stacked = np.stack([x.asnumpy() for x in data])
        return nd.array(stacked, data[0].context, stacked.dtype)
    stacked = np.asarray(data)
    return nd.array(stacked, dtype=stacked.dtype)


default_mp_batchify_fn = default_batchify_fn


@classic
def _rows(column: Any, indices: Sequence[int]) -> Any:
    if isinstance(column, nd.NDArray):
        return nd.array(np.asarray(column._tensor)[indices], column.context, column.dtype)
    if isinstance(column, np.ndarray) and column.dtype != object:
        return nd.array(column[indices], dtype=column.dtype)
    return default_batchify_fn([column[k] for k in indices])


class _MultiWorkerIter:
    """Batches in order, from a pool that works ahead. GluonCV extends it, through these names."""

    def __init__(
        self,
        worker_pool: Any,
        batchify_fn: Any,
        batch_sampler: Any,
        pin_memory: bool = False,
        worker_fn: Any = None,
        prefetch: int = 0,
    ) -> None:
        self._worker_pool, self._worker_fn, self._batchify_fn = worker_pool, worker_fn, batchify_fn
        self._iter, self._sent_idx = iter(batch_sampler), 0
        self._data_buffer: dict[int, Any] = {}
        for _ in range(prefetch):
            self._push_next()

    def _push_next(self) -> None:
        for indices in itertools.islice(self._iter, 1):
            self._data_buffer[self._sent_idx] = self._worker_pool.apply_async(
                self._worker_fn, [indices]
            )
            self._sent_idx += 1

    def __iter__(self) -> "_MultiWorkerIter":
        return self

    def __next__(self) -> Any:
        self._push_next()
        if not self._data_buffer:
            raise StopIteration
        batch = self._data_buffer.pop(min(self._data_buffer)).get()
        is_from_a_process = self._batchify_fn is not None
        return pickle.loads(batch) if is_from_a_process else batch


class DataLoader:
    """Workers are processes with their own copies of the dataset, unless `thread_pool` is set."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Any = None,
        last_batch: str | None = None,
        batch_sampler: Any = None,
        batchify_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        prefetch: int | None = None,
        thread_pool: bool = False,
        timeout: float = 120,
        auto_reload: bool = False,
    ) -> None:
        if batch_sampler is not None:
            if shuffle or any(x is not None for x in (batch_size, sampler, last_batch)):
                raise ValueError(
                    "batch_sampler replaces batch_size, shuffle, sampler and last_batch"
                )
        elif batch_size is None:
            raise ValueError("a DataLoader needs a batch_size or a batch_sampler")
        elif sampler is not None and shuffle:
            raise ValueError("a sampler sets the order, so it does not go with shuffle=True")
        else:
            kind = samplers.RandomSampler if shuffle else samplers.SequentialSampler
            order = kind(len(dataset)) if sampler is None else sampler
            batch_sampler = samplers.BatchSampler(order, batch_size, last_batch or "keep")
        self._dataset, self._batch_sampler, self._pin_memory = dataset, batch_sampler, pin_memory
        self._batchify_fn = batchify_fn or default_batchify_fn
        self._num_workers, self._thread_pool = max(num_workers, 0), thread_pool

    def _takes_rows(self) -> bool:
        return type(self._dataset) is ArrayDataset and self._batchify_fn is default_batchify_fn

    def _batch(self, indices: Sequence[Any]) -> Any:
        if self._takes_rows():
            fields = [_rows(column, list(indices)) for column in self._dataset._data]
            return fields if fields[1:] else fields[0]
        return self._batchify_fn([self._dataset[k] for k in indices])

    def __iter__(self) -> Iterator[Any]:
        if not self._num_workers or self._takes_rows():  # which is less work than receiving them
            return map(self._batch, self._batch_sampler)
        if self._thread_pool:
            return self._on_threads()
        options: Any = {"batch_sampler": self._batch_sampler, "collate_fn": self._batchify_fn}
        return iter(fs.data.DataLoader(self._dataset, num_workers=self._num_workers, **options))

    def _on_threads(self) -> Iterator[Any]:
        from multiprocessing.pool import ThreadPool

        with ThreadPool(self._num_workers) as pool:
            options: Any = {"worker_fn": self._batch, "prefetch": 2 * self._num_workers}
            yield from _MultiWorkerIter(pool, None, self._batch_sampler, **options)

    def __len__(self) -> int:
        return len(self._batch_sampler)

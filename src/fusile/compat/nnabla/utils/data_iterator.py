"""Batches of examples. They are loaded when they are asked for, with no thread or file cache."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from fusile.compat.nnabla.utils.data_source import (
    ConcatDataSource,
    DataSource,
    DataSourceWithMemoryCache,
    SimpleDataSource,
    SlicedDataSource,
)

Callbacks = Sequence[Callable[[int], Any]]


class DataIterator:
    """It wraps round within a batch and never stops, unless `stop_exhausted`."""

    def __init__(
        self,
        data_source: DataSource,
        batch_size: int,
        rng: Any = None,
        use_thread: bool = True,
        epoch_begin_callbacks: Callbacks = (),
        epoch_end_callbacks: Callbacks = (),
        stop_exhausted: bool = False,
    ) -> None:
        self._data_source, self._batch_size, self._stops = data_source, batch_size, stop_exhausted
        self._size, self._variables, self._epoch = data_source.size, data_source.variables, 0
        self._at_begin, self._at_end = list(epoch_begin_callbacks), list(epoch_end_callbacks)
        self._reset()

    size = property(lambda self: self._size)
    batch_size = property(lambda self: self._batch_size)
    variables = property(lambda self: self._variables)
    epoch = property(lambda self: self._epoch)
    position = property(lambda self: self._data_source.position)

    def register_epoch_begin_callback(self, callback: Callable[[int], Any]) -> None:
        self._at_begin.append(callback)

    def register_epoch_end_callback(self, callback: Callable[[int], Any]) -> None:
        self._at_end.append(callback)

    def _reset(self) -> None:
        self._data_source.reset()

    def next(self) -> tuple[Any, ...]:
        source, examples, wraps = self._data_source, [], 0
        if self._stops and source.position + self._batch_size > self._size:
            raise StopIteration
        for _ in range(self._batch_size):
            examples.append(source.next())
            if source.position >= self._size and not self._stops:
                self._reset()
                wraps += 1
        if wraps:
            source.apply_order()
        for _ in range(wraps):
            for callback in self._at_end:
                callback(self._epoch)
            self._epoch += 1
            for callback in self._at_begin:
                callback(self._epoch)
        return tuple(np.array([x[k] for x in examples]) for k in range(len(self._variables)))

    def __next__(self) -> tuple[Any, ...]:
        return self.next()

    def __iter__(self) -> Self:
        return self

    def close(self) -> None:
        self._data_source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def slice(
        self,
        rng: Any,
        num_of_slices: int | None = None,
        slice_pos: int | None = None,
        slice_start: int | None = None,
        slice_end: int | None = None,
        cache_dir: Any = None,
        use_cache: bool = False,
        drop_last: bool = False,
    ) -> "DataIterator":
        """A range, or one of some equal parts. The last part overlaps, unless `drop_last`."""
        if num_of_slices is not None and slice_pos is not None:
            length = self._size // num_of_slices if drop_last else -(-self._size // num_of_slices)
            slice_start = min(slice_pos * length % self._size, self._size - length)
            slice_end = slice_start + length
        if slice_start is None or slice_end is None:
            raise ValueError("give num_of_slices and slice_pos, or slice_start and slice_end")
        whole = self._data_source
        part = SlicedDataSource(whole, whole.shuffle, None, slice_start, slice_end)
        return data_iterator(part, self._batch_size, rng, with_memory_cache=use_cache)


def data_iterator(
    data_source: DataSource,
    batch_size: int,
    rng: Any = None,
    use_thread: bool = True,
    with_memory_cache: bool = True,
    with_file_cache: bool = False,
    cache_dir: Any = None,
    epoch_begin_callbacks: Callbacks = (),
    epoch_end_callbacks: Callbacks = (),
    stop_exhausted: bool = False,
) -> DataIterator:
    if with_memory_cache or with_file_cache:
        data_source = DataSourceWithMemoryCache(data_source, data_source.shuffle, rng)
    callbacks = epoch_begin_callbacks, epoch_end_callbacks
    return DataIterator(data_source, batch_size, rng, use_thread, *callbacks, stop_exhausted)


def data_iterator_simple(
    load_func: Callable[..., Any],
    num_examples: int,
    batch_size: int,
    shuffle: bool = False,
    rng: Any = None,
    use_thread: bool = True,
    with_memory_cache: bool = False,
    *args: Any,
    **kwargs: Any,
) -> DataIterator:
    """Example k is `load_func(k)`. The other arguments are `data_iterator`'s."""
    source = SimpleDataSource(load_func, num_examples, shuffle, rng)
    return data_iterator(source, batch_size, None, use_thread, with_memory_cache, *args, **kwargs)


def data_iterator_concat_datasets(
    data_source_list: Sequence[DataSource],
    batch_size: int,
    shuffle: bool = False,
    rng: Any = None,
    *args: Any,
    **kwargs: Any,
) -> DataIterator:
    source = ConcatDataSource(data_source_list, shuffle, rng)
    return data_iterator(source, batch_size, None, *args, **kwargs)

"""Iterators over batches of a dataset."""

import collections
import contextlib
import math
import os
import signal
import sys
from typing import Any, NamedTuple

import numpy as np

from fusile.compat.chainer.dataset import Iterator


class OrderSampler:
    def __call__(self, current_order: Any, current_position: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no __call__")


class ShuffleOrderSampler(OrderSampler):
    def __init__(self, random_state: Any = None) -> None:
        self._random = random_state

    def __call__(self, current_order: Any, current_position: int) -> Any:
        return (self._random or np.random).permutation(len(current_order))


class _Place(NamedTuple):
    current_position: int
    epoch: int
    is_new_epoch: bool
    order: Any  # None for the dataset's own


class SerialIterator(Iterator):
    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        repeat: bool = True,
        shuffle: bool | None = None,
        order_sampler: Any = None,
    ) -> None:
        if shuffle is not None and order_sampler is not None:
            raise ValueError("give either shuffle or an order_sampler, not both")
        if batch_size < 1:
            raise ValueError(f"batch_size must be positive, got {batch_size}")
        if order_sampler is None and (shuffle is None or shuffle):
            order_sampler = ShuffleOrderSampler()
        self.dataset, self.batch_size, self.order_sampler = dataset, batch_size, order_sampler
        self._repeat, self._shuffle = repeat, shuffle
        self.shuffle = order_sampler is not None
        self.reset()

    repeat = property(lambda self: self._repeat)
    current_position = property(lambda self: self._state.current_position)
    epoch = property(lambda self: self._state.epoch)
    is_new_epoch = property(lambda self: self._state.is_new_epoch)
    _order = property(lambda self: self._state.order)

    @property
    def _epoch_size(self) -> int:
        return len(self.dataset if self._order is None else self._order)

    @property
    def epoch_detail(self) -> float:
        return self.epoch + self.current_position / max(self._epoch_size, 1)

    @property
    def previous_epoch_detail(self) -> float | None:
        return None if self._previous_epoch_detail < 0 else self._previous_epoch_detail

    def reset(self) -> None:
        order = self.order_sampler and self.order_sampler(np.arange(len(self.dataset)), 0)
        self._state, self._previous_epoch_detail = _Place(0, 0, False, order), -1.0

    def __next__(self) -> list[Any]:
        self._previous_epoch_detail = self.epoch_detail
        if self._is_over(self._state):
            raise StopIteration
        self._state, examples = self._next_batch()
        return list(examples)

    def _is_over(self, place: _Place) -> bool:
        return place.epoch > 0 and not self._repeat

    def _next_batch(self) -> tuple[_Place, Any]:
        place, indices = self._after(self._state)
        return place, [self.dataset[k] for k in indices]

    def _after(self, place: _Place) -> tuple[_Place, list[int]]:
        """The place after one more batch, and that batch's indices."""
        position, epoch, _, order = place
        size, indices = self._epoch_size, list[int]()
        if self._repeat and not size:
            raise ValueError("an empty dataset cannot be repeated")
        while (wanted := self.batch_size - len(indices)) and (self._repeat or not epoch):
            part = slice(position, position + wanted)
            indices += range(size)[part] if order is None else np.asarray(order[part]).tolist()
            if part.stop < size:
                position = part.stop
                break
            if order is not None and len(order := self.order_sampler(order, position)) != size:
                raise ValueError(f"each epoch's order must have {size} entries, got {len(order)}")
            position, epoch = 0, epoch + 1
        return _Place(position, epoch, epoch > place.epoch, order), indices

    def serialize(self, serializer: Any) -> None:
        fields = self._state._asdict().items()
        self._state = _Place._make(x if x is None else serializer(name, x) for name, x in fields)
        with contextlib.suppress(KeyError):  # older snapshots lack it
            detail = serializer("previous_epoch_detail", self._previous_epoch_detail)
            self._previous_epoch_detail = detail


class _Prefetching(SerialIterator):
    """Workers make the next batches while this one is in use."""

    n_prefetch = 1
    _pool: Any = None
    _ahead: Any = ()  # each batch's place, and its examples as they come

    def _start(self) -> Any:
        raise NotImplementedError

    def _fetched(self, indices: list[int]) -> Any:
        raise NotImplementedError

    def _next_batch(self) -> tuple[_Place, Any]:
        self._pool = self._pool or self._start()
        self._ahead = ahead = collections.deque(self._ahead)
        while len(ahead) <= self.n_prefetch:
            place = ahead[-1][0] if ahead else self._state
            if self._is_over(place):
                break
            place, indices = self._after(place)
            ahead.append((place, self._fetched(indices)))
        return ahead.popleft()

    def reset(self) -> None:
        self._ahead = ()
        super().reset()

    def serialize(self, serializer: Any) -> None:
        super().serialize(serializer)
        if hasattr(serializer, "load"):
            self._ahead = ()

    def finalize(self) -> None:
        pool, self._pool, self._ahead = self._pool, None, ()
        if pool is not None:
            pool.shutdown(wait=False, cancel_futures=True)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pool": None, "_ahead": ()}


class MultithreadIterator(_Prefetching):
    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        repeat: bool = True,
        shuffle: bool | None = None,
        n_threads: int = 1,
        order_sampler: Any = None,
    ) -> None:
        super().__init__(dataset, batch_size, repeat, shuffle, order_sampler)
        self.n_threads = n_threads

    def _start(self) -> Any:
        from concurrent.futures import ThreadPoolExecutor  # which is slow to import

        return ThreadPoolExecutor(self.n_threads)

    def _fetched(self, indices: list[int]) -> Any:
        return self._pool.map(self.dataset.__getitem__, indices)


class MultiprocessIterator(_Prefetching):
    class TimeoutWarning(RuntimeWarning):
        """It is never given: a worker that dies is an error, and a slow one is waited for."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        repeat: bool = True,
        shuffle: bool | None = None,
        n_processes: int | None = None,
        n_prefetch: int = 1,
        shared_mem: int | None = None,
        order_sampler: Any = None,
        dataset_timeout: float | None = 30.0,
        maxtasksperchild: int | None = None,
    ) -> None:
        super().__init__(dataset, batch_size, repeat, shuffle, order_sampler)
        self.n_processes = n_processes or min(os.cpu_count() or 1, batch_size)
        self.n_prefetch, self.shared_mem = max(n_prefetch, 1), shared_mem

    def _start(self) -> Any:
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        # Programs count on forking: their datasets hold lambdas, which cannot be pickled.
        context = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
        return ProcessPoolExecutor(self.n_processes, context, _begin_work, (self.dataset,))

    def _fetched(self, indices: list[int]) -> Any:
        share = math.ceil(self.batch_size / self.n_processes)
        return self._pool.map(_example, indices, chunksize=share)


_worker: dict[str, Any] = {}


def _begin_work(dataset: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    _worker["dataset"] = dataset


def _example(index: int) -> Any:
    return _worker["dataset"][index]

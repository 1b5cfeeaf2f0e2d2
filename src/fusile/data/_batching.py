"""Makes the batch of a task, in the main process or in a worker."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import fusile as fs
from fusile._graph.node import changed_mode
from fusile._tensor.functions.sampling import default_generator
from fusile._transforms import trees
from fusile.data import _generators
from fusile.data._collation import fetch
from fusile.data._datasets import as_list
from fusile.data._streams import Stream
from fusile.data._tasks import Position, Task, checked


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


_worker_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker its `id`, `num_workers`, `seed` and `dataset`, and elsewhere None."""
    return _worker_info


@dataclass
class Batcher:
    """The part of a loader that each worker has a copy of."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    is_batched: bool
    stream: Any  # the dataset's samples or lists of them, unless it has indices
    source: fs.random.Generator
    worker_init_fn: Callable[[int], Any] | None
    rank: int = 0  # among processes that have one seed, and must not draw the same numbers

    def make(self, task: Task) -> tuple[Position, Any]:
        seed, number = task.position[:2]
        with Stream((seed or 0) + number, self.source).in_use():
            batch = self.collate(task.items)
        fs.eval([x for x in trees.flatten(batch)[0] if isinstance(x, fs.Tensor)])
        return task.position, batch

    def collate(self, items: Any) -> Any:
        if self.stream is not None:
            return self.collate_fn(items)
        if not self.is_batched:
            return self.collate_fn(self.dataset[items])
        return fetch(self.dataset, as_list(items), self.collate_fn)


class Request(NamedTuple):
    """What a worker is sent for each batch."""

    modes: dict[str, Any]  # as under `no_grad`
    task: Task | Position | None  # for a stream, where to start, and then None for "go on"


class Worker:
    """Sets up a worker process, and then answers its requests."""

    def __init__(
        self, batcher: Batcher, count: int, epoch_seed: int, modes: dict[str, Any], number: int
    ) -> None:
        global _worker_info
        # Every rank must read a stream alike. The batches have the seeds above the epoch's.
        place = number + count * (batcher.rank if batcher.stream is None else 0)
        seed = (epoch_seed - 1 - place) % 2**63
        _worker_info = WorkerInfo(number, count, seed, batcher.dataset)
        self._batcher, self._tasks = batcher, iter(list[Task]())
        # A copy of a generator would give the same numbers in every worker and every epoch.
        for generator in {default_generator(), *_generators.everywhere()}:
            _generators.reseed(generator, seed, _generators.get_state(generator))
        gc.freeze()  # a collection would copy every page that it visits
        self._shared = _generators.shared()
        self._reseed(seed)
        if batcher.worker_init_fn is not None:
            before = {name: _generators.get_state(x) for name, x in self._shared.items()}
            with changed_mode(**modes), Stream(seed, batcher.source).in_use():
                batcher.worker_init_fn(number)
            self._shared = {  # those that it seeded are left to it
                k: x for k, x in self._shared.items() if _generators.get_state(x) == before[k]
            }

    def __call__(self, request: Request) -> tuple[Position, Any] | None:
        """None at the end of a stream."""
        with changed_mode(**request.modes):
            task = request.task
            if isinstance(task, Position):
                self._tasks = checked(self._read(task), task, self._batcher.dataset, True)
            if not isinstance(task, Task) and (task := next(self._tasks, None)) is None:
                return None
            self._reseed(*task.position[:2], self._batcher.rank)
            return self._batcher.make(task)

    def _read(self, start: Position) -> Iterator[Any]:
        self._reseed(start.seed)
        order = Stream(start.seed or 0, self._batcher.source).iterate(self._batcher.stream)
        for number, items in enumerate(order):
            yield items
            self._reseed(start.seed, number)

    def _reseed(self, *key: Any) -> None:
        for name, generator in self._shared.items():
            _generators.reseed(generator, name, *key)

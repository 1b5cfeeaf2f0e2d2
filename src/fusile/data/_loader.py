"""The loader. An epoch is a function of one seed, so a position is that seed and a count."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import fusile as fs
from fusile._base.errors import error
from fusile._graph.node import changed_mode, mode
from fusile._transforms import trees
from fusile.data._collation import convert, default_collate, fetch
from fusile.data._datasets import IterableDataset, as_list
from fusile.data._prefetching import WorkerInfo, get_worker_info, prefetched, worker
from fusile.data._samplers import BatchSampler, RandomSampler, SequentialSampler, at_least
from fusile.data._streams import Stream, generator_or_default

_T = TypeVar("_T", covariant=True)
_OP = "DataLoader"
_END = object()


@dataclass
class _Position:
    seed: int | None = None  # None between epochs
    batches: int = 0  # that were handed out, however many were made


class DataLoader(Generic[_T]):
    """Batches from a dataset. With `num_workers`, that many threads prepare them ahead.

    The batches do not depend on `num_workers`, even if the dataset draws from `fs.random`.
    Each thread starts with `worker_init_fn(id)`.
    `pin_memory` and `persistent_workers` are accepted and change nothing.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        *,
        worker_init_fn: Callable[[int], Any] | None = None,
        generator: fs.random.Generator | None = None,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
    ) -> None:
        has_indices = hasattr(dataset, "__getitem__")
        self._is_stream = isinstance(dataset, IterableDataset) or not has_indices
        if self._is_stream and not isinstance(dataset, Iterable):
            raise error(TypeError, _OP, f"expected a dataset, got {type(dataset).__name__}")
        _check_conflicts(
            {
                "an iterable dataset": self._is_stream,
                "batch_size": batch_size != 1,
                "batch_size=None": batch_size is None,
                "shuffle": shuffle,
                "sampler": sampler is not None,
                "batch_sampler": batch_sampler is not None,
                "drop_last": drop_last,
            }
        )
        generator_or_default(_OP, generator)
        if batch_size is not None:
            batch_size = at_least(_OP, "batch_size", batch_size, 1)
        if sampler is None and not self._is_stream:
            sampler = (
                RandomSampler(dataset, generator=generator)
                if shuffle
                else SequentialSampler(dataset)
            )
        self.batch_size = batch_size if batch_sampler is None else None
        if self.batch_size is not None:
            items = dataset if sampler is None else sampler
            batch_sampler = BatchSampler(items, self.batch_size, drop_last)
        self.dataset, self.sampler, self.batch_sampler = dataset, sampler, batch_sampler
        self.collate_fn = collate_fn or (convert if batch_sampler is None else default_collate)
        self.drop_last, self.generator, self.worker_init_fn = drop_last, generator, worker_init_fn
        self.num_workers = at_least(_OP, "num_workers", num_workers, 0)
        ahead = 2 if prefetch_factor is None else prefetch_factor
        self.prefetch_factor = at_least(_OP, "prefetch_factor", ahead, 1)
        self._latest_position, self._is_resuming = _Position(), False

    def __len__(self) -> int:
        """The number of batches in a whole epoch."""
        return len(self._batch_tasks())

    def __iter__(self) -> Iterator[_T]:
        """A new epoch, or after `load_state_dict` the rest of the saved one."""
        if not self._is_resuming:
            self._latest_position = _Position(int(self._seed_source().randint(2**63)))
        self._is_resuming = False
        return self._counted_batches(self._latest_position)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that the latest iterator handed out."""
        source = self._seed_source()
        is_shared = source is generator_or_default(_OP, None)  # then it is not ours to restore
        return vars(self._latest_position) | {
            "generator": None if is_shared else source.get_state(),
            "settings": self._position_settings(),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next iterator go on from there. If anything does not fit, nothing changes."""
        op, own = "load_state_dict", self.state_dict()
        match state_dict:
            case {
                "seed": int() | None as seed,
                "batches": int(batches),
                "generator": generator,
                "settings": {**settings},
            } if batches >= 0:
                problems = [
                    f"{name} was {settings.get(name)} and is {value}"
                    for name, value in own["settings"].items()
                    if seed is not None and settings.get(name) != value
                ]
            case _:
                raise error(ValueError, op, "expected what a DataLoader's state_dict() returned")
        if (generator is None) != (own["generator"] is None):
            problems.append("only one of the two loaders has a generator")
        if problems:
            raise error(ValueError, op, f"the loader is unchanged: {'; '.join(problems)}")
        if generator is not None:
            self._seed_source().set_state(generator)
        self._latest_position, self._is_resuming = _Position(seed, batches), seed is not None

    def _batch_tasks(self) -> Any:
        """For each batch its indices, or its samples if the dataset is a stream."""
        found = (self.batch_sampler, self.sampler, self.dataset)
        return next(x for x in found if x is not None)

    def _seed_source(self) -> fs.random.Generator:
        """The generator that seeds each epoch."""
        sampler = getattr(self.batch_sampler, "sampler", self.sampler)
        found = [getattr(x, "generator", None) for x in (sampler, self.batch_sampler, self)]
        usable = (x for x in found if isinstance(x, fs.random.Generator))
        return generator_or_default(_OP, next(usable, None))

    def _position_settings(self) -> dict[str, Any]:
        """What a count of batches means nothing without."""
        return {
            "len(dataset)": len(self.dataset) if hasattr(self.dataset, "__len__") else None,
            "batch_size": getattr(self.batch_sampler, "batch_size", None),
            "shuffle": isinstance(self.sampler, RandomSampler),
        }

    def _counted_batches(self, position: _Position) -> Iterator[_T]:
        with closing(self._seeded_batches(position.seed or 0, position.batches)) as batches:
            for batch in batches:
                position.batches += 1
                yield batch
        position.seed, position.batches = None, 0

    def _seeded_batches(self, seed: int, first: int) -> Generator[Any, None, None]:
        source, recording, strict = self._seed_source(), mode.recording, mode.strict
        everything = Stream(seed, source).iterate(as_list(self._batch_tasks()))
        tasks = itertools.islice(enumerate(everything, 1), first, None)

        def make(task: tuple[int, Any]) -> Any:
            with Stream(seed + task[0], source).in_use():
                batch = self._make_batch(task[1])
            fs.eval([x for x in trees.flatten(batch)[0] if isinstance(x, fs.Tensor)])
            return batch

        def on_worker(task: Any) -> Any:
            with changed_mode(recording=recording, strict=strict):  # as under `no_grad`
                if get_worker_info() is None:
                    self._start_worker(next(numbers), workers, seed)
                if not self._is_stream:
                    return make(task)
                return _END if (task := next(tasks, None)) is None else make(task)

        if not self.num_workers:
            for task in tasks:
                yield make(task)
            return
        # Reading a stream is the slow part of its work, and only one thread can do that.
        jobs, workers = (itertools.count(), 1) if self._is_stream else (tasks, self.num_workers)
        ahead, numbers = self.num_workers * self.prefetch_factor, itertools.count()
        with closing(prefetched(on_worker, jobs, workers, ahead)) as results:
            yield from itertools.takewhile(lambda batch: batch is not _END, results)

    def _start_worker(self, number: int, count: int, epoch_seed: int) -> None:
        seed = (epoch_seed - 1 - number) % 2**63  # the batches have the seeds above the epoch's
        worker.info = WorkerInfo(number, count, seed, self.dataset)
        if self.worker_init_fn is not None:
            with Stream(seed, self._seed_source()).in_use():
                self.worker_init_fn(number)

    def _make_batch(self, task: Any) -> Any:
        if self._is_stream:
            return self.collate_fn(task)
        if self.batch_sampler is None:
            return self.collate_fn(self.dataset[task])
        return fetch(self.dataset, as_list(task), self.collate_fn)


_CONFLICTS = {
    "an iterable dataset": ("shuffle", "sampler", "batch_sampler"),
    "batch_sampler": ("batch_size", "shuffle", "sampler", "drop_last"),
    "sampler": ("shuffle",),
    "batch_size=None": ("drop_last",),
}


def _check_conflicts(given: dict[str, Any]) -> None:
    for name, others in _CONFLICTS.items():
        if given[name] and (found := [x for x in others if given[x]]):
            raise error(ValueError, _OP, f"{name} does not go with {' or '.join(found)}")

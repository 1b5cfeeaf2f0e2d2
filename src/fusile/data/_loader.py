"""The loader. An epoch is a function of one seed, so a position is that seed and a count."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import fusile as fs
from fusile._base.errors import error
from fusile._graph.node import mode
from fusile.data._batching import Batcher, Request, Worker
from fusile.data._collation import convert, default_collate, is_indexed_at_once
from fusile.data._datasets import IterableDataset, as_list
from fusile.data._samplers import (
    BatchSampler,
    RandomSampler,
    SequentialSampler,
    at_least,
    follows_seed,
)
from fusile.data._streams import Stream, generator_or_default
from fusile.data._tasks import Failed, Position, Task, attempt, checked, counted

if TYPE_CHECKING:
    from fusile.data._workers import Workers

_T = TypeVar("_T", covariant=True)
_OP = "DataLoader"


class DataLoader(Generic[_T]):
    """Batches from a dataset. With `num_workers`, that many processes prepare them ahead.

    Each has its own copy of the dataset, and starts with `worker_init_fn(id)`. The batches do not
    depend on `num_workers`, even if the dataset draws from `fs.random`. `pin_memory` is accepted
    and changes nothing.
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
        timeout: float = 0,
        worker_init_fn: Callable[[int], Any] | None = None,
        multiprocessing_context: Any = None,
        generator: fs.random.Generator | None = None,
        *,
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
        if not timeout >= 0:
            raise error(ValueError, _OP, f"timeout must be 0 or more seconds, got {timeout}")
        self.timeout, self.persistent_workers = timeout, persistent_workers
        self.multiprocessing_context = _context(multiprocessing_context)
        self._latest_position, self._is_resuming = [Position()], False  # its iterator updates it
        self._idle_workers: Workers | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle_workers": None}

    def __len__(self) -> int:
        """The number of batches in a whole epoch."""
        return len(self._batch_tasks())

    def __iter__(self) -> Iterator[_T]:
        """A new epoch, or after `load_state_dict` the rest of the saved one."""
        latest = self._latest_position = [self._epoch_start()]
        self._is_resuming = False
        results = self._worker_results if self._needs_workers() else self._own_results
        outcomes = self._handed_out(results(latest[0]), latest)
        next(outcomes)  # the workers start now
        return map(_batch_or_error, outcomes)  # which, unlike a generator, goes on after an error

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that the latest iterator handed out."""
        source = self._seed_source()
        is_shared = source is generator_or_default(_OP, None)  # then it is not ours to restore
        return self._latest_position[0]._asdict() | {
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
        checks = state_dict.get("checksum"), state_dict.get("sampler_states")
        self._latest_position = [Position(seed, batches, *checks)]
        self._is_resuming = seed is not None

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

    def _epoch_start(self) -> Position:
        if self._is_resuming:
            return self._latest_position[0]
        return Position(int(self._seed_source().randint(2**63)))

    def _batch_maker(self) -> Batcher:
        stream = self._batch_tasks() if self._is_stream else None
        is_batched, source = self.batch_sampler is not None, self._seed_source()
        return Batcher(
            self.dataset, self.collate_fn, is_batched, stream, source, self.worker_init_fn
        )

    def _epoch_order(self, start: Position) -> Iterator[Any]:
        return Stream(start.seed or 0, self._seed_source()).iterate(as_list(self._batch_tasks()))

    def _epoch_tasks(self, start: Position) -> Iterator[Task | Failed]:
        order, owner = self._epoch_order(start), self._batch_tasks()
        while type(owner) is BatchSampler:
            owner = owner.sampler
        try:
            if follows_seed(owner):
                yield from counted(order, start)
            else:
                yield from checked(order, start, owner, self._is_stream)
        except Exception as failure:
            yield Failed(failure)

    def _needs_workers(self) -> bool:
        if isinstance(self.dataset, Iterator) and self._is_stream:
            # A worker would use up a copy, and each epoch would give the same samples again.
            return self.num_workers > 0 and isinstance(self.dataset, IterableDataset)
        # Taking rows from an array is less work than receiving them.
        is_trivial = is_indexed_at_once(self.dataset, self.collate_fn) and not self.worker_init_fn
        return self.num_workers > 0 and not is_trivial

    def _own_results(self, start: Position) -> Generator[Any, None, None]:
        """None once it is ready, and then for each task a position and a batch, or `Failed`."""
        yield None
        make = self._batch_maker().make
        for task in self._epoch_tasks(start):
            yield task if isinstance(task, Failed) else attempt(make, task)

    def _worker_results(self, start: Position) -> Generator[Any, None, None]:
        """The same, from workers. A stream has one, so that it gives each sample once."""
        from fusile.data._workers import Workers  # `multiprocessing` is slow to import

        count = 1 if self._is_stream else self.num_workers
        modes = {"recording": mode.recording, "strict": mode.strict}
        workers, self._idle_workers = self._idle_workers, None
        if workers is None or len(workers) != count:
            setup = functools.partial(Worker, self._batch_maker(), count, start.seed or 0, modes)
            context = self.multiprocessing_context
            workers = Workers(setup, count, context and context.get_start_method())
        tasks: Iterator[Any] = itertools.chain([start], itertools.repeat(None))
        if not self._is_stream:
            tasks = self._epoch_tasks(start)
        requests = (x if isinstance(x, Failed) else Request(modes, x) for x in tasks)
        ahead = self.num_workers * self.prefetch_factor
        try:
            with closing(workers.map(requests, ahead, self.timeout)) as results:
                yield next(results)
                yield from itertools.takewhile(lambda result: result is not None, results)
        finally:
            if self.persistent_workers:
                self._idle_workers = workers
            else:
                workers.close()

    def _handed_out(
        self, results: Generator[Any, None, None], latest: list[Position]
    ) -> Iterator[Any]:
        """The results without their positions, of which `latest` holds the last."""
        with closing(results):
            yield next(results)
            for result in results:
                if not isinstance(result, Failed):
                    latest[0], result = result
                yield result
        latest[0] = Position()


def _batch_or_error(outcome: Any) -> Any:
    if not isinstance(outcome, Failed):
        return outcome
    if isinstance(outcome.exception, StopIteration):  # it would end the epoch in silence
        raise error(RuntimeError, _OP, "the dataset raised StopIteration") from outcome.exception
    try:
        raise outcome.exception
    finally:
        del outcome  # or the error and its traceback would keep each other alive


def _context(choice: Any) -> Any:
    if choice is None or hasattr(choice, "get_start_method"):
        return choice
    import multiprocessing

    if choice not in (methods := multiprocessing.get_all_start_methods()):
        message = f"multiprocessing_context must be a context or one of {methods}, got {choice!r}"
        raise error(ValueError, _OP, message)
    return multiprocessing.get_context(choice)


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

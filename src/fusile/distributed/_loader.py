"""A loader that gives each rank its share of each batch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import fusile as fs
from fusile._base.errors import error
from fusile.data import DataLoader, default_collate
from fusile.data._batching import Batcher
from fusile.data._datasets import as_list
from fusile.data._samplers import follows_seed
from fusile.data._streams import Stream
from fusile.data._tasks import Position
from fusile.distributed._collectives import all_gather, broadcast
from fusile.distributed._job import rank, shares
from fusile.distributed._objects import from_first_rank

_T = TypeVar("_T", covariant=True)
_OP = "ShardedLoader"


class ShardedLoader(DataLoader[_T]):
    """A `DataLoader` whose batches are divided among the ranks. `batch_size` counts all of them.

    Every rank takes as many steps, and no sample is repeated or left out. If the last batch has
    fewer samples than there are ranks, some get tensors with no rows, or `collate_fn([])`.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.batch_sampler is None:
            raise error(ValueError, _OP, "it needs a batch_size or a batch_sampler")

    def _epoch_start(self) -> Position:
        """The order is rank 0's, however the others were seeded."""
        start = super()._epoch_start()
        return start._replace(seed=int(broadcast(start.seed)))

    def _epoch_order(self, start: Position) -> Iterator[Any]:
        order = super()._epoch_order(start)
        if self._is_stream or follows_seed(self.batch_sampler):
            return order
        return iter(lambda: from_first_rank(_OP, lambda: _next_indices(order)), None)

    def _batch_maker(self) -> Batcher:
        return replace(_Sharing(**vars(super()._batch_maker())), rank=rank())

    def _handed_out(self, results: Any, latest: list[Position]) -> Iterator[Any]:
        """Each rank reads a whole stream, and takes its share of what must be the same batch."""
        for outcome in super()._handed_out(results, latest):
            if self._is_stream and len(set(all_gather(latest[0].checksum or 0).tolist())) > 1:
                message = (
                    "the stream gives the ranks different samples; have it draw from fs.random, "
                    "or use a DataLoader if each rank has a stream of its own"
                )
                raise error(RuntimeError, _OP, message)
            yield outcome


def _next_indices(order: Iterator[Any]) -> list[Any] | None:
    return next((list(as_list(indices)) for indices in order), None)


class _Sharing(Batcher):
    """Makes this rank's share of each batch."""

    def collate(self, items: Any) -> Any:
        items = list(as_list(items))
        own = [items[k] for k in shares(len(items))[self.rank]]
        # Ranks must not augment their samples with the same random numbers.
        with Stream(int(fs.random.randint(2**62)) + self.rank, self.source).in_use():
            if own or self.collate_fn is not default_collate:
                return super().collate(own)
            return _without_rows(super().collate(items[:1]))


def _without_rows(batch: Any) -> Any:
    """What `default_collate` made of one sample, for none."""
    if isinstance(batch, Mapping):
        return {key: _without_rows(field) for key, field in batch.items()}
    if isinstance(batch, Sequence) and not any(isinstance(x, str | bytes) for x in batch):
        fields = list(map(_without_rows, batch))
        return type(batch)(*fields) if hasattr(batch, "_fields") else fields
    return batch[:0]

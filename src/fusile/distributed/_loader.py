"""A loader that gives each rank its share of each batch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import fusile as fs
from fusile._base.errors import error
from fusile.data import DataLoader, default_collate
from fusile.data._datasets import as_list
from fusile.data._streams import Stream
from fusile.distributed._collectives import broadcast
from fusile.distributed._job import rank, shares

_T = TypeVar("_T", covariant=True)


class ShardedLoader(DataLoader[_T]):
    """A `DataLoader` whose batches are divided among the ranks. `batch_size` counts all of them.

    Every rank takes as many steps, and no sample is repeated or left out. If the last batch has
    fewer samples than there are ranks, some get tensors with no rows, or `collate_fn([])`.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.batch_sampler is None:
            raise error(ValueError, "ShardedLoader", "it needs a batch_size or a batch_sampler")

    def __iter__(self) -> Iterator[_T]:
        """The order is rank 0's, however the others were seeded."""
        batches = super().__iter__()
        self._latest_position.seed = int(broadcast(self._latest_position.seed))
        return batches

    def _make_batch(self, task: Any) -> Any:
        items = list(as_list(task))
        own = [items[k] for k in shares(len(items))[rank()]]
        # Ranks must not augment their samples with the same random numbers.
        with Stream(int(fs.random.randint(2**62)) + rank(), self._seed_source()).in_use():
            if own or self.collate_fn is not default_collate:
                return super()._make_batch(own)
            return _without_rows(super()._make_batch(items[:1]))


def _without_rows(batch: Any) -> Any:
    """What `default_collate` made of one sample, for none."""
    if isinstance(batch, Mapping):
        return {key: _without_rows(field) for key, field in batch.items()}
    if isinstance(batch, Sequence) and not any(isinstance(x, str | bytes) for x in batch):
        fields = list(map(_without_rows, batch))
        return type(batch)(*fields) if hasattr(batch, "_fields") else fields
    return batch[:0]

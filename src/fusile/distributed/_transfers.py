"""MPI's collectives on memory of any size and dtype."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from fusile._base.dtypes import DType
from fusile.distributed._job import Connection

EXTREMES = {"max": np.maximum, "min": np.minimum}  # MPI's own may drop a NaN
MOST_BYTES = 1 << 30  # in one call: before MPI 4, counts and displacements have 32 bits


class Transfer:
    """One collective, from the address `source` to `target`. Counts are of elements."""

    def __init__(
        self, link: Connection, source: int, target: int, dtype: DType, is_added: bool
    ) -> None:
        self._mpi, self._world, self._dtype = link.mpi, link.world, dtype
        self._source, self._target = source, target
        # What is not added travels as plain bits, since MPI lacks some of the types.
        is_typed = is_added or dtype.kind == "c"
        self._kind = link.mpi.Datatype.fromcode(
            dtype.char if is_typed else np.dtype(f"u{dtype.itemsize}").char
        )

    def all_reduce(self, count: int, how: str) -> None:
        op = self._mpi.SUM if how == "sum" else _extreme(self._mpi, how, self._dtype)
        for given, result in self._pieces(count):
            self._world.Allreduce(given, result, op)

    def broadcast(self, count: int, root: int, target_start: int = 0) -> None:
        for given, result in self._pieces(count, 0, target_start):
            if self._world.rank == root:  # MPI can copy in whatever memory it was given
                self._mpi.COMM_SELF.Allgather(given, result)
            self._world.Bcast(result, root)

    def all_gather(self, counts: list[int]) -> None:
        if self._fits(sum(counts)):
            given = self._span(self._source, 0, counts[self._world.rank])
            memory = self._span(self._target, 0, sum(counts))[0]
            self._world.Allgatherv(given, [memory, counts, self._kind])
            return
        for root, start in enumerate(itertools.accumulate(counts[:-1], initial=0)):
            self.broadcast(counts[root], root, start)

    def reduce_scatter(self, counts: list[int]) -> None:
        if self._fits(sum(counts)):
            result = self._span(self._target, 0, counts[self._world.rank])
            self._world.Reduce_scatter(self._span(self._source, 0, sum(counts)), result, counts)
            return
        for root, start in enumerate(itertools.accumulate(counts[:-1], initial=0)):
            for given, result in self._pieces(counts[root], start):
                self._world.Reduce(given, result if self._world.rank == root else None, root=root)

    def _fits(self, count: int) -> bool:
        return count * self._dtype.itemsize <= MOST_BYTES

    def _pieces(self, count: int, source_start: int = 0, target_start: int = 0) -> Iterator[Any]:
        """Matching spans of the source and the target, each small enough for one call."""
        most = MOST_BYTES // self._dtype.itemsize
        for done in range(0, count, most):
            length = min(most, count - done)
            given = self._span(self._source, source_start + done, length)
            yield given, self._span(self._target, target_start + done, length)

    def _span(self, address: int, start: int, count: int) -> list[Any]:
        each = self._dtype.itemsize
        return [
            self._mpi.buffer.fromaddress(address + start * each, count * each),
            count,
            self._kind,
        ]


@functools.cache
def _extreme(mpi: Any, how: str, dtype: DType) -> Any:
    def combine(given: Any, total: Any, kind: Any) -> None:
        out = np.frombuffer(total, dtype)
        EXTREMES[how](np.frombuffer(given, dtype), out, out=out)

    return mpi.Op.Create(combine, commute=True)

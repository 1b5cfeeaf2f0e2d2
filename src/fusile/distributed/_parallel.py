"""Data parallelism: each rank has the whole model, and its own part of each batch."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import fusile as fs
from fusile import Tensor, nn
from fusile._base.dtypes import computed_in
from fusile._base.errors import error
from fusile._graph.elementwise import cast
from fusile._graph.indexing import concat, narrow
from fusile._graph.movement import reshape
from fusile._graph.node import Node, mode
from fusile._graph.sources import redirect
from fusile._lazy.evaluation import evaluate
from fusile._tensor.backward import Sequel
from fusile._tensor.storage import read, wrap, write
from fusile.distributed import _exchanges
from fusile.distributed._collectives import all_gather, all_reduce
from fusile.distributed._job import rank, shares, size
from fusile.nn._parameter import Partial

_OP = "DistributedDataParallel"


class Shard(Partial):
    """This rank's rows of a parameter that is divided among the ranks."""

    def averaged(self) -> Tensor:
        """The same values. Their gradient is that of the mean of the ranks' losses, not the sum."""
        return wrap(redirect(read(self), read(self) / size()))

    def combined(self, value: Tensor, op: str) -> Tensor:
        return all_reduce(value, op)

    def whole(self) -> Tensor:
        return all_gather(self.averaged())

    def own_rows(self, whole: Tensor) -> Tensor:
        rows = shares(len(whole))[rank()]
        return whole[rows.start : rows.stop]


class DistributedDataParallel(nn.Module):
    """Gives `module` rank 0's parameters and buffers, and averages its gradients in `backward()`.

    Gradients travel in buckets of up to `bucket_cap_mb` MiB. Every rank must find them for the
    same parameters, unless `find_unused_parameters`: a missing one then counts as zeros.
    """

    def __init__(
        self, module: nn.Module, *, bucket_cap_mb: float = 4, find_unused_parameters: bool = False
    ) -> None:
        super().__init__()
        if not isinstance(module, nn.Module):
            raise error(TypeError, _OP, f"expected a module, got {type(module).__name__}")
        if not bucket_cap_mb >= 0:
            raise error(ValueError, _OP, f"bucket_cap_mb must be 0 or more, got {bucket_cap_mb}")
        self.module, self.bucket_cap_mb = module, bucket_cap_mb
        self.find_unused_parameters, self._is_syncing = find_unused_parameters, True
        if size() > 1:
            with fs.no_grad():
                state = {**self._replicated(), **dict(module.named_buffers())}
                self._replace(state, functools.partial(_exchanges.broadcast, source=0), "values")
            sequel = Sequel(self._average_gradients)
            for parameter in self._replicated().values():
                sequel.follow(parameter)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Let gradients add up on each rank. The next `backward()` outside averages the totals."""
        before, self._is_syncing = self._is_syncing, False
        try:
            yield
        finally:
            self._is_syncing = before

    def _replicated(self) -> dict[str, Tensor]:
        return {name: x for name, x in self.module.named_parameters() if not isinstance(x, Shard)}

    def _average_gradients(self) -> None:
        if not self._is_syncing:
            return
        parameters = self._replicated()
        for x in parameters.values() if self.find_unused_parameters else ():
            if x.grad is None and x.requires_grad:
                x.grad = fs.zeros_like(x)
        gradients = {name: grad for name, x in parameters.items() if (grad := x.grad) is not None}
        self._replace(gradients, _mean, "gradients (see find_unused_parameters)")

    def _replace(self, tensors: dict[str, Tensor], exchange: Callable[..., Node], of: str) -> None:
        """Write `exchange(x)` into each tensor, a bucket at a time."""
        layout = zlib.crc32(repr([(name, x.shape) for name, x in tensors.items()]).encode())
        purpose = f"a model's {len(tensors)} {of} with the layout {layout:08x}"
        buckets = _buckets(list(tensors.values()), self.bucket_cap_mb * 2**20)
        packed = [concat([reshape(read(x), (x.size,)) for x in bucket], 0) for bucket in buckets]
        if mode.trace is None:  # the whole backward pass as one plan
            evaluate(packed)
        for bucket in buckets:
            flat, start = exchange(packed.pop(0), purpose=purpose), 0
            for x in bucket:
                write(x, cast(reshape(narrow(flat, 0, start, x.size), x.shape), x.dtype))
                start += x.size


def _mean(x: Node, purpose: str) -> Node:
    return _exchanges.all_reduce(cast(x, computed_in(x.dtype)), "sum", purpose) / size()


def _buckets(tensors: Sequence[Tensor], capacity: float) -> list[list[Tensor]]:
    """Each has one dtype and device. A tensor that fills one alone travels without a copy."""
    buckets: list[list[Tensor]] = []
    filling: dict[Any, tuple[list[Tensor], int]] = {}
    for x in tensors:
        kind, nbytes = (x.dtype, x.device), x.size * x.dtype.itemsize
        bucket, used = filling.get(kind, ([], 0))
        if not bucket or used + nbytes > capacity:
            bucket, used = [], 0
            buckets.append(bucket)
        bucket.append(x)
        if nbytes < capacity:
            filling[kind] = bucket, used + nbytes
    return buckets

"""Orders in which to visit a dataset."""

import itertools
from collections.abc import Iterable, Iterator, Sized
from typing import Any, Generic, TypeVar

import fusile as fs
from fusile._base.errors import error
from fusile._tensor.operands import as_int
from fusile.data._datasets import as_list
from fusile.data._streams import generator_or_default
from fusile.random import Generator

_T = TypeVar("_T", covariant=True)


def at_least(op: str, name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or (number := as_int(op, value, name)) < least:
        raise error(ValueError, op, f"{name} must be an integer of {least} or more, got {value}")
    return number


class Sampler(Generic[_T]):
    """A subclass defines `__iter__`, which gives one epoch's indices, and `__len__`."""

    def __iter__(self) -> Iterator[_T]:
        raise error(NotImplementedError, type(self).__name__, "the sampler has no __iter__")


class SequentialSampler(Sampler[int]):
    """Each index in turn."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Indices in a random order. Without `replacement`, none repeats until all have come."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        op = "RandomSampler"
        generator_or_default(op, generator)
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._count = None if num_samples is None else at_least(op, "num_samples", num_samples, 1)

    @property
    def num_samples(self) -> int:
        """The number of indices in an epoch."""
        return len(self.data_source) if self._count is None else self._count

    def __iter__(self) -> Iterator[int]:
        size, left, source = len(self.data_source), len(self), self.generator or fs.random
        if left and not size:
            raise error(ValueError, "RandomSampler", f"cannot draw {left} samples from none")
        while left:  # a dataset's worth at a time, since `num_samples` may be vast
            order = (
                source.randint(size, size=size) if self.replacement else source.permutation(size)
            )
            yield from order.tolist()[:left]
            left = max(left - size, 0)

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, in a random order."""

    def __init__(self, indices: Any, generator: Generator | None = None) -> None:
        generator_or_default("SubsetRandomSampler", generator)
        self.indices, self.generator = as_list(indices), generator

    def __iter__(self) -> Iterator[int]:
        return (self.indices[k] for k in RandomSampler(self.indices, generator=self.generator))

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, each drawn in proportion to its weight."""

    def __init__(
        self,
        weights: Any,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        op = "WeightedRandomSampler"
        generator_or_default(op, generator)
        self.weights = weights = fs.tensor(weights, fs.float64)
        self.num_samples = at_least(op, "num_samples", num_samples, 1)
        self.replacement, self.generator = replacement, generator
        if weights.ndim != 1 or not fs.all((weights >= 0) & fs.isfinite(weights)):
            raise error(ValueError, op, "weights must be a vector of finite numbers, none negative")
        if (found := int(fs.count_nonzero(weights))) < (1 if replacement else num_samples):
            raise error(ValueError, op, f"cannot draw {num_samples} from {found} positive weights")

    def __iter__(self) -> Iterator[int]:
        source = self.generator or fs.random
        if self.replacement:
            ends = fs.cumsum(self.weights)
            points = (1 - source.rand(self.num_samples, dtype=fs.float64)) * ends[-1]
            return iter(fs.searchsorted(ends, points).tolist())
        # A race in which each index arrives after an exponential wait, at its own rate.
        waits = -fs.log(source.rand(len(self.weights), dtype=fs.float64)) / self.weights
        return iter(fs.argsort(waits)[: self.num_samples].tolist())

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[Any]]):
    """What `sampler` gives, in lists of `batch_size`."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        self.sampler, self.drop_last = sampler, drop_last
        self.batch_size = at_least("BatchSampler", "batch_size", batch_size, 1)

    def __iter__(self) -> Iterator[list[Any]]:
        items, least = iter(as_list(self.sampler)), self.batch_size if self.drop_last else 1
        while len(batch := list(itertools.islice(items, self.batch_size))) >= least:
            yield batch

    def __len__(self) -> int:
        whole, rest = divmod(len(self.sampler), self.batch_size)  # type: ignore[arg-type]
        return whole + (rest > 0 and not self.drop_last)


def follows_seed(sampler: Any) -> bool:
    """Whether its order surely depends on nothing but the loader's seed."""
    if type(sampler) is BatchSampler:
        return follows_seed(sampler.sampler)
    ours = SequentialSampler, RandomSampler, SubsetRandomSampler, WeightedRandomSampler
    return type(sampler) in ours

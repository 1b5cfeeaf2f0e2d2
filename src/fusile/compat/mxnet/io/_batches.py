"""Batches, their descriptions, and the iterators over arrays or other iterators."""

import collections
import dataclasses
from typing import Any

import numpy as np

from fusile.compat.mxnet import ndarray as nd


class DataDesc(collections.namedtuple("DataDesc", ["name", "shape"])):
    """It unpacks as a pair."""

    dtype: Any
    layout: str | None

    def __new__(
        cls, name: str, shape: Any, dtype: Any = np.float32, layout: str | None = "NCHW"
    ) -> "DataDesc":
        self = super().__new__(cls, name, shape)
        self.dtype, self.layout = dtype, layout
        return self

    def __repr__(self) -> str:
        return f"DataDesc[{self.name},{self.shape},{self.dtype},{self.layout}]"

    @staticmethod
    def get_batch_axis(layout: str | None) -> int:
        return 0 if layout is None else layout.find("N")

    @staticmethod
    def get_list(shapes: Any, types: Any) -> list["DataDesc"]:
        return [DataDesc(name, x, dict(types or ()).get(name, np.float32)) for name, x in shapes]


@dataclasses.dataclass(eq=False, repr=False)
class DataBatch:
    data: Any
    label: Any = None
    pad: int | None = None
    index: Any = None
    bucket_key: Any = None
    provide_data: Any = None
    provide_label: Any = None

    def __post_init__(self) -> None:
        if not all(isinstance(x, list | tuple | None) for x in (self.data, self.label)):
            raise AssertionError("a batch's data and label are lists of arrays")

    def __str__(self) -> str:
        data, label = (xs and [x.shape for x in xs] for xs in (self.data, self.label))
        return f"DataBatch: data shapes: {data} label shapes: {label or None}"


class DataIter:
    """A subclass defines `next`, or else `iter_next` and the getters."""

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> "DataIter":
        return self

    def __next__(self) -> Any:
        return self.next()

    def next(self) -> Any:
        if not self.iter_next():
            raise StopIteration
        return DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex())

    def _nothing(self) -> Any:
        return None

    reset = iter_next = getdata = getlabel = getpad = getindex = _nothing


class _Producer(DataIter):
    """Both ways of iterating, from a `_produce` that gives a batch or, at the end, None."""

    current_batch: Any

    def _produce(self) -> Any:
        raise NotImplementedError

    def iter_next(self) -> bool:
        self.current_batch = self._produce()
        return self.current_batch is not None

    def getdata(self) -> Any:
        return self.current_batch.data

    def getlabel(self) -> Any:
        return self.current_batch.label

    def getpad(self) -> Any:
        return self.current_batch.pad

    def getindex(self) -> Any:
        return self.current_batch.index

    def next(self) -> Any:
        batch = super().next()
        for key in "bucket_key", "provide_data", "provide_label":
            setattr(batch, key, getattr(self.current_batch, key, None))
        return batch


class Indexed(_Producer):
    """Over rows that `_take` fetches. A short last batch is padded, discarded or rolled over."""

    _orders: Any = property(lambda self: np.random)  # the generator that shuffles

    def __init__(self, count: int, batch_size: int, shuffle: bool, last_batch_handle: str) -> None:
        if last_batch_handle not in ("pad", "discard", "roll_over"):
            raise ValueError(f"expected 'pad', 'discard' or 'roll_over', got {last_batch_handle!r}")
        super().__init__(batch_size)
        self.num_data, self.shuffle, self.last_batch_handle = count, shuffle, last_batch_handle
        self.idx, self._order = np.arange(count), np.arange(count)
        self.hard_reset()

    def _take(self, rows: Any) -> tuple[list[Any], list[Any]]:
        raise NotImplementedError

    def hard_reset(self) -> None:
        self._left = self.idx[:0]
        self.reset()

    def reset(self) -> None:
        is_rolling = self.last_batch_handle == "roll_over" and len(self._left) < self.batch_size
        spare = self._left.copy() if is_rolling else self.idx[:0]
        if self.shuffle:  # the last order again, so that a NumPy seed gives the original's batches
            self._orders.shuffle(self.idx)
            self._order = self._order[self.idx]
        self._left, self._rolled = np.concatenate([spare, self._order]), len(spare)

    def _next_row(self) -> int:
        """For a subclass whose own `next` puts batches together."""
        if not len(self._left):
            raise StopIteration
        row, self._left = self._left[0], self._left[1:]
        return row

    def _produce(self) -> Any:
        rows, size = self._left[: self.batch_size], self.batch_size
        if not len(rows) or (len(rows) < size and self.last_batch_handle != "pad"):
            return None
        pad, self._left, self._rolled = size - len(rows) or self._rolled, self._left[size:], 0
        if len(rows) < size:
            rows = np.concatenate([rows, np.resize(self._order, pad)])
        return DataBatch(*self._take(rows), pad)


def _named(arrays: Any, name: str) -> list[tuple[str, Any]]:
    if not isinstance(arrays, dict):
        arrays = [] if arrays is None else arrays if isinstance(arrays, list) else [arrays]
        arrays = {f"_{k}_{name}" if arrays[1:] else name: x for k, x in enumerate(arrays)}
    return [(k, x if isinstance(x, nd.NDArray) else nd.array(x)) for k, x in sorted(arrays.items())]


class NDArrayIter(Indexed):
    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
        layout: str = "NCHW",
    ) -> None:
        self.data, self.label = _named(data, data_name), _named(label, label_name)
        self.layout = layout
        lengths = {name: len(x) for name, x in self.data + self.label}
        if not self.data or min(lengths.values()) < len(self.data[0][1]):
            raise ValueError(f"expected data, and a row of every array for each of its: {lengths}")
        super().__init__(len(self.data[0][1]), batch_size, shuffle, last_batch_handle)

    def _described(self, arrays: Any) -> list[DataDesc]:
        return [
            DataDesc(k, (self.batch_size, *x.shape[1:]), x.dtype, self.layout) for k, x in arrays
        ]

    @property
    def provide_data(self) -> list[DataDesc]:
        return self._described(self.data)

    @property
    def provide_label(self) -> list[DataDesc]:
        return self._described(self.label)

    def _take(self, rows: Any) -> Any:
        return [
            [nd.array(np.asarray(x._tensor)[rows], x.context, x.dtype) for _, x in arrays]
            for arrays in (self.data, self.label)
        ]


class ResizeIter(_Producer):
    """Epochs of `size` batches, for which the source is started again as often as needed."""

    def __init__(self, data_iter: Any, size: int, reset_internal: bool = True) -> None:
        self.data_iter, self.size, self.reset_internal = data_iter, size, reset_internal
        self.cur = 0
        for key in "batch_size", "provide_data", "provide_label", "default_bucket_key":
            if hasattr(data_iter, key):
                setattr(self, key, getattr(data_iter, key))

    def reset(self) -> None:
        self.cur = 0
        if self.reset_internal:
            self.data_iter.reset()

    def _produce(self) -> Any:
        if self.cur == self.size:
            return None
        self.cur += 1
        try:
            return self.data_iter.next()
        except StopIteration:
            self.data_iter.reset()
            return self.data_iter.next()


class PrefetchingIter(_Producer):
    """Joins the batches of several iterators. It makes each when it is asked for."""

    def __init__(self, iters: Any, rename_data: Any = None, rename_label: Any = None) -> None:
        self.iters = iters if isinstance(iters, list) else [iters]
        self.rename_data, self.rename_label = rename_data, rename_label
        super().__init__(self.provide_data[0][1][0])

    @property
    def provide_data(self) -> list[Any]:
        return self._described("provide_data", self.rename_data)

    @property
    def provide_label(self) -> list[Any]:
        return self._described("provide_label", self.rename_label)

    def _described(self, key: str, tables: Any) -> list[Any]:
        """As the sources are now, since their shapes may change from batch to batch."""
        groups = [getattr(source, key) or () for source in self.iters]
        if tables is None:
            return [x for group in groups for x in group]
        return [
            DataDesc(names.get(x[0], x[0]), x[1], getattr(x, "dtype", np.float32))
            for group, names in zip(groups, tables)
            for x in group
        ]

    def reset(self) -> None:
        for source in self.iters:
            source.reset()

    def _produce(self) -> Any:
        try:
            parts = [source.next() for source in self.iters]
        except StopIteration:
            return None
        data = [x for part in parts for x in part.data]
        label = [x for part in parts for x in part.label or ()]
        pad, index = parts[0].pad, parts[0].index
        return DataBatch(data, label, pad, index, None, self.provide_data, self.provide_label)

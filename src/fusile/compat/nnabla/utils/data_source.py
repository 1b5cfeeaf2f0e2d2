"""Sources of examples. They shuffle with NumPy as the original does, so a seed gives its order."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

_LARGEST_CACHE = 1 << 30  # in bytes


class DataSource:
    """A subclass sets `_size` and `_variables`, defines `_get_data`, and may shuffle in `reset`."""

    def __init__(self, shuffle: bool = False, rng: Any = None) -> None:
        self._shuffle, self._rng = shuffle, rng or np.random.RandomState(313)
        self._position, self._size, self._generation = 0, 0, -1
        self._variables: Any = None
        self._order: Any = None

    def _get_data(self, position: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _get_data")

    size = property(lambda self: self._size)
    position = property(lambda self: self._position)
    variables = property(lambda self: self._variables)
    order = property(lambda self: self._order)
    shuffle = property(lambda self: self._shuffle, lambda self, x: setattr(self, "_shuffle", x))

    def next(self) -> Any:
        example = self._get_data(self._position)
        self._position += 1
        return example

    def __next__(self) -> Any:
        return self.next()

    def reset(self) -> None:
        """Called before the first example, and straight after the last."""
        self._position = 0

    def apply_order(self) -> None:
        """Called after a batch in which the source was reset."""

    def close(self) -> None:
        """Called when its iterator is closed."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def _reorder(self) -> None:
        self._order = (self._rng.permutation if self._shuffle else np.arange)(self._size)


class SimpleDataSource(DataSource):
    """Example k is `load_func(k)`."""

    def __init__(
        self,
        load_func: Callable[..., Any],
        num_examples: int,
        shuffle: bool = False,
        rng: Any = None,
    ) -> None:
        super().__init__(shuffle, rng)
        self._load_func, self._size = load_func, num_examples
        self._variables = [f"x{k}" for k, _ in enumerate(load_func(0))]
        self._reorder()

    def _get_data(self, position: int) -> Any:
        return self._load_func(self._order[position])

    def apply_order(self) -> None:
        self._reorder()


class ConcatDataSource(DataSource):
    def __init__(self, data_source_list: Any, shuffle: bool = True, rng: Any = None) -> None:
        super().__init__(shuffle, rng)
        self._places = [(source, k) for source in data_source_list for k in range(source.size)]
        self._size, self._variables = len(self._places), data_source_list[0].variables
        self.reset()

    def _get_data(self, position: int) -> Any:
        source, inner = self._places[self._order[position]]
        return source._get_data(inner)

    def reset(self) -> None:
        super().reset()
        self._reorder()


class _Wrapper(DataSource):
    def __init__(self, data_source: DataSource, shuffle: bool = False, rng: Any = None) -> None:
        super().__init__(shuffle, rng)
        self._data_source = data_source
        self._size, self._variables = data_source.size, data_source.variables

    def reset(self) -> None:
        super().reset()
        self._data_source.reset()

    def close(self) -> None:
        self._data_source.close()


class SlicedDataSource(_Wrapper):
    def __init__(
        self,
        data_source: DataSource,
        shuffle: bool = False,
        rng: Any = None,
        slice_start: int = 0,
        slice_end: int | None = None,
    ) -> None:
        super().__init__(data_source, shuffle, rng)
        self._positions = range(data_source.size)[slice_start:slice_end]
        self._size = len(self._positions)

    def _get_data(self, position: int) -> Any:
        return self._data_source._get_data(self._positions[position])

    def apply_order(self) -> None:
        self._data_source.apply_order()


class DataSourceWithMemoryCache(_Wrapper):
    """Keeps the first epoch's examples if they are small. It shuffles them from the third on."""

    def __init__(self, data_source: DataSource, shuffle: bool = False, rng: Any = None) -> None:
        super().__init__(data_source, shuffle, rng)
        each = sum(np.asarray(x).nbytes for x in data_source._get_data(0))
        self._fits, self._order = each * self._size < _LARGEST_CACHE, range(self._size)
        self._kept: dict[int, Any] = {}

    def _get_data(self, position: int) -> Any:
        if not self._fits:
            return self._data_source._get_data(position)
        if (key := self._order[position]) not in self._kept:
            self._kept[key] = self._data_source._get_data(key)
        return self._kept[key]

    def reset(self) -> None:
        if self._position or not self._fits:
            super().reset()
            self._generation += 1
        if self._fits and self._generation > 0:
            self._reorder()

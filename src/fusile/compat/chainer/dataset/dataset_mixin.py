"""A dataset that only has to give one example at a time."""

from typing import Any

import numpy as np


class DatasetMixin:
    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} has no __len__")

    def get_example(self, i: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no get_example")

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(map(self.get_example, range(len(self))[index]))
        if isinstance(index, list | np.ndarray):
            return list(map(self.get_example, index))
        return self.get_example(index)

"""Random arrays. Without a size, the result is a number."""

from typing import Any

import numpy as np

import fusile as fs
from fusile.compat.cudarray._array import float_, ndarray


def seed(val: Any = None) -> None:
    fs.random.seed(None if val is None else int(val))


def normal(loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return _drawn(fs.random.normal(loc, scale, size, dtype=np.dtype(float_)), size)


def uniform(low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    return _drawn(fs.random.uniform(low, high, size, dtype=np.dtype(float_)), size)


def _drawn(values: fs.Tensor, size: Any) -> Any:
    is_number = size is None and not values.shape
    return float(values) if is_number else ndarray.adopt(ndarray.placed(values))

"""Random arrays. On the NumPy back end the stream is NumPy's own, which `seed` then restarts."""

from typing import Any

import numpy as np

import fusile as fs
from fusile.compat.cudarray._array import BACKEND, ndarray

_stream: Any = np.random if BACKEND == "numpy" else fs.random


def seed(val: Any = None) -> None:
    _stream.seed(None if val is None else int(val))


def normal(loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return _array_or_number(_stream.normal(loc, scale, size), size)


def uniform(low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    return _array_or_number(_stream.uniform(low, high, size), size)


def _array_or_number(values: Any, size: Any) -> Any:
    if size is None and not getattr(values, "shape", ()):
        return float(values)
    return ndarray.adopt(ndarray.placed(fs.asarray(values)))

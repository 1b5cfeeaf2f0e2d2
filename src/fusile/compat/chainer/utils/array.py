"""Small changes of an array's shape."""

from typing import Any


def as_vec(x: Any) -> Any:
    return x.ravel()


def as_mat(x: Any) -> Any:
    return x if x.ndim == 2 else x.reshape(len(x), -1)

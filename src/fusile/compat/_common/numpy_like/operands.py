"""Turns what programs pass into tensors of the dtypes that NumPy would use."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

import fusile as fs
from fusile import Tensor

Function: TypeAlias = Callable[..., Any]

_NUMBERS = (float, int, complex, np.number, np.bool_)
_RANK = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def as_tensor(x: Any, dtype: Any = None) -> Tensor:
    """Python's floats are float64. A tensor that has the dtype is passed on as it is."""
    if isinstance(x, Tensor):
        return x if dtype is None or x.dtype == dtype else fs.astype(x, dtype)
    if isinstance(x, list | tuple) and x and isinstance(x[0], Tensor):
        return fs.stack(alike(*x) if dtype is None else [as_tensor(item, dtype) for item in x])
    return fs.asarray(np.asarray(x, dtype))


def as_floats(x: Any) -> Tensor:
    x = as_tensor(x)
    return x if x.dtype.kind in "fc" else fs.astype(x, fs.float64)


def on_tensor(function: Function) -> Function:
    """`function`, for a first argument that may be anything like an array."""
    return lambda a, *args, **options: function(as_tensor(a), *args, **options)


def alike(*operands: Any, rule: np.ufunc | None = None, dtype: Any = None) -> list[Any]:
    """In the dtypes that the ufunc `rule` computes in, or else in their common one.

    A number stays one, and widens an array only if it is of a higher kind or does not fit.
    """
    values = [x if isinstance(x, (Tensor, *_NUMBERS)) else as_tensor(x) for x in operands]
    if not any(isinstance(x, Tensor) for x in values):
        values = list(map(as_tensor, values))
    arrays = [x.dtype for x in values if isinstance(x, Tensor)]
    kinds = [x.dtype if isinstance(x, Tensor) else _number_type(x, arrays) for x in values]
    wanted = _computed_in(rule, *kinds) if dtype is None else [np.dtype(dtype)] * len(values)
    return [_cast(x, to) for x, to in zip(values, wanted)]


def _cast(x: Any, dtype: Any) -> Any:
    if isinstance(x, Tensor):
        return x if x.dtype is dtype else fs.astype(x, dtype, copy=False)
    x = x.item() if isinstance(x, np.generic) else x  # whose own dtype has had its say
    return int(x) if dtype.kind in "iu" and isinstance(x, float) else x


def _plain_type(x: Any) -> type:
    """A subclass, such as that of a tensor's `size`, would be an object to NumPy."""
    return next(kind for kind in (bool, int, float) if isinstance(x, kind))


def _number_type(x: Any, arrays: Sequence[Any]) -> Any:
    if type(x) is float:
        return float
    if isinstance(x, complex | np.complexfloating):
        return complex
    own = x.dtype if isinstance(x, np.generic) else np.dtype(_plain_type(x))
    widest = np.result_type(*arrays)
    if own.kind == "b" or _RANK[own.kind] > _RANK.get(widest.kind, 2):
        return own
    if own.kind == "f":
        return float
    if widest.kind in "iu" and not np.iinfo(widest).min <= x <= np.iinfo(widest).max:
        return np.min_scalar_type(x if x < 0 or widest.kind == "u" else -x - 1)
    return int


@functools.lru_cache(None, typed=True)  # or `float` would be taken for float64
def _computed_in(rule: np.ufunc | None, *kinds: Any) -> Sequence[Any]:
    if rule is None:
        return [np.result_type(*[x() if isinstance(x, type) else x for x in kinds])] * len(kinds)
    return rule.resolve_dtypes((*kinds, None))[:-1]


def delivered(result: Tensor, out: Tensor | None) -> Tensor:
    """One number fits the shape (1,) too, since CUDArray has no arrays without axes."""
    if out is None:
        return result
    if out.shape not in (result.shape, result.shape or (1,)):
        raise ValueError(f"out has shape {out.shape}, but the result has {result.shape}")
    return out.copy_(result)

"""What programs of the time used, and NumPy and Python have dropped since."""

import builtins
import collections
import collections.abc
import ctypes
import functools
import inspect
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

_NUMPY: dict[str, Any] = {
    "float": float,
    "int": int,
    "object": object,
    "str": str,
    "unicode": str,
    "complex": complex,
    "bool8": np.bool_,
    "float_": np.float64,
    "complex_": np.complex128,
    "string_": np.bytes_,
    "unicode_": np.str_,
    **dict.fromkeys(["Inf", "Infinity", "infty", "PINF"], np.inf),
    "NINF": -np.inf,
    "NaN": np.nan,
    "NAN": np.nan,
    "math": math,
    "mat": np.asmatrix,
    "product": np.prod,
    "cumproduct": np.cumprod,
    "alltrue": np.all,
    "sometrue": np.any,
    "round_": np.round,
    "row_stack": np.vstack,
    "trapz": np.trapezoid,
    "asscalar": lambda a: a.item(),
    "asfarray": lambda a, dtype=float: np.asarray(a, dtype),
    "in1d": lambda a, b, **options: np.isin(a, b, **options).ravel(),
}
_ABSTRACT = {k: x for k, x in vars(collections.abc).items() if k[0] != "_" and k != "ByteString"}
_QUANTILES = "percentile", "quantile", "nanpercentile", "nanquantile"
_KEYWORDS = {"reshape": ("newshape", "shape")} | dict.fromkeys(
    _QUANTILES, ("interpolation", "method")
)
_IMMUTABLE = 1 << 8  # CPython's flag of a type whose attributes cannot be set


class _Renaming:
    """A function of NumPy's that takes a keyword under its old name too.

    It equals the function, since libraries look up what `__array_function__` is given.
    """

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], old: str, new: str) -> None:
        functools.update_wrapper(self, function)
        self._old, self._new = old, new

    def __call__(self, *args: Any, **options: Any) -> Any:
        renamed = {self._new: options.pop(self._old)} if self._old in options else {}
        return self.__wrapped__(*args, **renamed, **options)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> Any:
        return self.__wrapped__.__name__


def _of_one_element(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda a: convert(np.asarray(a).reshape(()) if a.ndim and a.size == 1 else a)


def _extend_arrays() -> None:
    """`float(a)` asks the array's type, which is opened for as long as it takes to change it."""
    kind: Any = np.ndarray
    members = {x: _of_one_element(vars(kind)[x]) for x in ("__float__", "__int__", "__complex__")}
    members["tostring"] = kind.tobytes
    offset = object.__basicsize__ + 19 * ctypes.sizeof(ctypes.c_void_p)  # of `tp_flags`
    flags = ctypes.c_ulong.from_address(id(kind) + offset)
    if flags.value != kind.__flags__:  # another layout, so NumPy goes on raising
        return
    flags.value &= ~_IMMUTABLE
    try:
        for name, member in members.items():
            setattr(kind, name, member)
    finally:
        flags.value |= _IMMUTABLE


@functools.cache
def restore() -> None:
    _extend_arrays()
    for name, (old, new) in _KEYWORDS.items():
        if old not in inspect.signature(function := getattr(np, name)).parameters:
            setattr(np, name, _Renaming(function, old, new))
    for module, names in [
        (np, _NUMPY),
        (builtins, {"xrange": range}),
        (collections, _ABSTRACT),
        (time, {"clock": time.perf_counter}),
    ]:
        for name, value in names.items():
            vars(module).setdefault(name, value)

"""Names that programs of the time used, and that NumPy and Python have dropped since."""

import builtins
import collections
import collections.abc
import math
import time
from typing import Any

import numpy as np

_NUMPY: dict[str, Any] = {
    "float": float,
    "int": int,
    "object": object,
    "str": str,
    "unicode": str,
    "complex": complex,
    "float_": np.float64,
    "string_": np.bytes_,
    "unicode_": np.str_,
    **dict.fromkeys(["Inf", "Infinity", "infty", "PINF"], np.inf),
    "NINF": -np.inf,
    "NaN": np.nan,
    "NAN": np.nan,
    "math": math,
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


def restore() -> None:
    for module, names in [
        (np, _NUMPY),
        (builtins, {"xrange": range}),
        (collections, _ABSTRACT),
        (time, {"clock": time.perf_counter}),
    ]:
        for name, value in names.items():
            vars(module).setdefault(name, value)

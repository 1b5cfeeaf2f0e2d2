"""The element types, which are NumPy's dtype objects, and how they combine."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from fusile._base.errors import error

DType: TypeAlias = np.dtype[Any]

bool_: DType = np.dtype("bool")
int8: DType = np.dtype("int8")
int16: DType = np.dtype("int16")
int32: DType = np.dtype("int32")
int64: DType = np.dtype("int64")
uint8: DType = np.dtype("uint8")
uint16: DType = np.dtype("uint16")
uint32: DType = np.dtype("uint32")
uint64: DType = np.dtype("uint64")
float16: DType = np.dtype("float16")
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
float32: DType = np.dtype("float32")
float64: DType = np.dtype("float64")
complex64: DType = np.dtype("complex64")
complex128: DType = np.dtype("complex128")

SIGNED = frozenset({int8, int16, int32, int64})
UNSIGNED = frozenset({uint8, uint16, uint32, uint64})
INTEGERS = SIGNED | UNSIGNED
HALVES = frozenset({float16, bfloat16})  # stored in 16 bits, computed in float32
FLOATS = HALVES | {float32, float64}
COMPLEXES = frozenset({complex64, complex128})  # kernels see them as pairs of floats
INEXACT = FLOATS | COMPLEXES  # these have gradients
REALS = INTEGERS | FLOATS | {bool_}
ALL = REALS | COMPLEXES

INTEGER_RANGE = {t: (int(np.iinfo(t).min), int(np.iinfo(t).max)) for t in INTEGERS}

OF_NUMBERS: dict[Any, DType] = {bool: bool_, int: int64, float: float32, complex: complex64}
_CANONICAL: dict[Any, DType] = {t: t for t in ALL} | OF_NUMBERS


def canonical(dtype: Any, op: str = "dtype") -> DType:
    """The one object that stands for `dtype`, so that dtypes can be compared with `is`."""
    try:
        if dtype in _CANONICAL:
            return _CANONICAL[dtype]
        return _CANONICAL[np.dtype(dtype).newbyteorder("=")]
    except (KeyError, TypeError):
        raise error(TypeError, op, f"unsupported dtype {dtype!r}") from None


def real_type(dtype: DType) -> DType:
    """The dtype of the real part of a number of this dtype."""
    return float32 if dtype is complex64 else float64 if dtype is complex128 else dtype


def complex_type(dtype: DType) -> DType:
    return complex128 if real_type(dtype) is float64 else complex64


def _promote(a: DType, b: DType) -> DType:
    if a is b:
        return a
    if a in COMPLEXES or b in COMPLEXES:
        return complex_type(_promote(real_type(a), real_type(b)))
    if (a in FLOATS) != (b in FLOATS):
        return a if a in FLOATS else b
    if a in FLOATS:
        return float64 if float64 in (a, b) else float32
    return canonical(np.promote_types(a, b))


_PROMOTED = {(a, b): _promote(a, b) for a in ALL for b in ALL}


def promote(a: DType, b: DType) -> DType:
    """NumPy's promotion, except that an integer never widens a float."""
    return _PROMOTED[a, b]


def promote_scalar(dtype: DType, kind: type) -> DType:
    """The result of combining `dtype` with a Python bool, int, float or complex."""
    if kind is float:
        return dtype if dtype in INEXACT else float32
    if kind is complex:
        return complex_type(dtype)
    return int64 if kind is int and dtype is bool_ else dtype


def computed_in(dtype: DType) -> DType:
    return float32 if dtype in HALVES else dtype


def extremes(dtype: DType) -> tuple[Any, Any]:
    """The least and the greatest value of a dtype."""
    if dtype in INEXACT:
        return -np.inf, np.inf
    return (False, True) if dtype is bool_ else INTEGER_RANGE[dtype]

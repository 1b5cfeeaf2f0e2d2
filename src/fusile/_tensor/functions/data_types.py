"""Casting, and questions about dtypes and about the namespace itself."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np

from fusile._base import dtypes
from fusile._base.devices import CPU
from fusile._base.dtypes import FLOATS, HALVES, INTEGER_RANGE, INTEGERS, DType, canonical
from fusile._base.errors import error
from fusile._runtime.devices import available, opened
from fusile._tensor.functions.arguments import Operand, placed
from fusile._tensor.operands import as_node, number_kind, scalar_dtype
from fusile._tensor.storage import TensorBase, wrap

if TYPE_CHECKING:
    from fusile._tensor.tensor import Tensor

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")

_KINDS: dict[str, frozenset[DType]] = {
    "bool": frozenset({dtypes.bool_}),
    "signed integer": dtypes.SIGNED,
    "unsigned integer": dtypes.UNSIGNED,
    "integral": INTEGERS,
    "real floating": FLOATS,
    "complex floating": dtypes.COMPLEXES,
    "numeric": INTEGERS | dtypes.INEXACT,
}


def astype(x: Operand, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Tensor:
    """Convert to `dtype`. Floats are truncated and saturate on their way to an integer type."""
    dtype = canonical(dtype, "astype")
    node = as_node("astype", x, dtype)
    new = placed("astype", node, device)
    if not copy and isinstance(x, TensorBase) and x.dtype is dtype and new is node:
        return x  # type: ignore[return-value]
    return wrap(new)


def _dtype_of(op: str, x: Any) -> DType:
    return canonical(x.dtype if isinstance(x, TensorBase | np.ndarray) else x, op)


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that arithmetic on these tensors, dtypes and Python numbers gives."""
    if not arrays_and_dtypes:
        raise error(ValueError, "result_type", "needs at least one tensor or dtype")
    kinds = [kind for x in arrays_and_dtypes if (kind := number_kind(x))]
    typed = [_dtype_of("result_type", x) for x in arrays_and_dtypes if not number_kind(x)]
    typed += [own for x in arrays_and_dtypes if (own := scalar_dtype(x)) is not None]
    # Floats go first: two integer types may promote to float64, which no float would have.
    typed.sort(key=lambda dtype: dtype not in dtypes.INEXACT)
    common = functools.reduce(dtypes.promote, typed, dtypes.bool_)
    return functools.reduce(dtypes.promote_scalar, kinds, common)


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether promotion takes `from_` to the dtype `to`."""
    to = canonical(to, "can_cast")
    return dtypes.promote(_dtype_of("can_cast", from_), to) is to


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is of `kind`: a dtype, a name such as "integral", or a tuple of those."""
    dtype = canonical(dtype, "isdtype")
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if not isinstance(kind, str):
        return dtype is canonical(kind, "isdtype")
    if kind not in _KINDS:
        raise error(ValueError, "isdtype", f"the kinds are {list(_KINDS)}, got {kind!r}")
    return dtype in _KINDS[kind]


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType

    @property
    def tiny(self) -> float:
        return self.smallest_normal


@dataclass(frozen=True)
class IntegerInfo:
    bits: int
    min: int
    max: int
    dtype: DType


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a float dtype, or of a tensor's."""
    dtype = dtypes.real_type(_dtype_of("finfo", type))
    if dtype not in FLOATS:
        raise error(ValueError, "finfo", f"expected a float dtype, got {dtype}")
    info = ml_dtypes.finfo(dtype)
    eps, largest, tiny = float(info.eps), float(info.max), float(info.smallest_normal)
    return FloatInfo(8 * dtype.itemsize, eps, largest, -largest, tiny, dtype)


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer dtype, or of a tensor's."""
    dtype = _dtype_of("iinfo", type)
    if dtype not in INTEGERS:
        raise error(ValueError, "iinfo", f"expected an integer dtype, got {dtype}")
    return IntegerInfo(8 * dtype.itemsize, *INTEGER_RANGE[dtype], dtype)


class NamespaceInfo:
    """What this namespace supports, as the Array API standard asks it."""

    def capabilities(self) -> dict[str, Any]:
        """The optional features, and NumPy's limit on axes, which reading a value meets."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        """The device that tensors are made on."""
        return CPU

    def devices(self) -> tuple[str, ...]:
        """Every device."""
        return available()

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        """The dtypes that Python numbers and indices take."""
        opened("default_dtypes", device or CPU)
        return {
            "real floating": dtypes.float32,
            "complex floating": dtypes.complex64,
            "integral": dtypes.int64,
            "indexing": dtypes.int64,
        }

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        """The standard's dtypes by name, which leaves out the half floats."""
        opened("dtypes", device or CPU)
        standard = sorted(dtypes.ALL - HALVES, key=lambda t: (t.kind, t.itemsize))
        return {t.name: t for t in standard if kind is None or isdtype(t, kind)}

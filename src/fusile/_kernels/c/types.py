"""C's type names, literals and conversions."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from fusile._base import dtypes
from fusile._base.dtypes import (
    FLOATS,
    INTEGER_RANGE,
    DType,
    float32,
    float64,
    int32,
    int64,
    uint32,
    uint64,
)
from fusile._kernels.errors import Refusal

NAMED: dict[str, DType] = {
    **{f"{t}_t": t for t in dtypes.INTEGERS},
    **{t.name: t for t in dtypes.REALS},
    **dict.fromkeys(["half", "__half"], dtypes.float16),
    **dict.fromkeys(["ptrdiff_t", "ssize_t", "intptr_t"], int64),
    "size_t": uint64,
    "uint": uint32,
    "float": float32,
    "double": float64,
}
INTEGER_WORDS = ("signed", "unsigned", "char", "short", "int", "long")

CONSTANTS: dict[str, tuple[Any, DType]] = {
    "true": (True, dtypes.bool_),
    "false": (False, dtypes.bool_),
    **{
        name: (value, float64)
        for name, value in {
            "M_PI": math.pi,
            "M_PI_2": math.pi / 2,
            "M_PI_4": math.pi / 4,
            "M_1_PI": 1 / math.pi,
            "M_2_PI": 2 / math.pi,
            "M_2_SQRTPI": 2 / math.sqrt(math.pi),
            "M_E": math.e,
            "M_LN2": math.log(2),
            "M_LN10": math.log(10),
            "M_LOG2E": math.log2(math.e),
            "M_LOG10E": math.log10(math.e),
            "M_SQRT2": math.sqrt(2),
            "M_SQRT1_2": math.sqrt(0.5),
            "CUDART_PI": math.pi,
            "CUDART_INF": math.inf,
            "CUDART_NAN": math.nan,
            "HUGE_VAL": math.inf,
        }.items()
    },
    **dict.fromkeys(["INFINITY", "HUGE_VALF", "CUDART_INF_F"], (math.inf, float32)),
    **dict.fromkeys(["NAN", "CUDART_NAN_F"], (math.nan, float32)),
    "CUDART_PI_F": (math.pi, float32),
    **{
        f"{prefix}_{name}": (getattr(np.finfo(dtype), limit), dtype)
        for prefix, dtype in (("FLT", float32), ("DBL", float64))
        for name, limit in (("MAX", "max"), ("MIN", "tiny"), ("EPSILON", "eps"))
    },
    **{
        f"{prefix}_{name}": (INTEGER_RANGE[dtype][k], dtype)
        for prefix, dtype in (("INT", int32), ("UINT", uint32), ("LONG", int64), ("LLONG", int64))
        for k, name in enumerate(["MIN", "MAX"])
    },
}

_INTEGER = re.compile(r"(0x[0-9a-f]+|0b[01]+|0[0-7]*|[1-9]\d{0,30})(u?l{0,2}|l{1,2}u)", re.ASCII)
_DECIMAL = re.compile(r"((?:\d+\.\d*|\.\d+|\d+(?=e))(?:e[+-]?\d+)?)([fl]?)", re.ASCII)
_HEXADECIMAL = re.compile(r"(0x(?:[0-9a-f]+\.?[0-9a-f]*|\.[0-9a-f]+)p[+-]?\d{1,3})([fl]?)")


def builtin(words: Sequence[str]) -> DType | None:
    if len(words) == 1 and words[0] in NAMED:
        return NAMED[words[0]]
    if not words or not all(word in INTEGER_WORDS for word in words):
        return None
    size = 1 if "char" in words else 2 if "short" in words else 8 if "long" in words else 4
    return dtypes.canonical(f"{'u' if 'unsigned' in words else 'i'}{size}")


def number(text: str) -> tuple[Any, DType]:
    text = text.lower()
    if match := _INTEGER.fullmatch(text):
        digits, suffix = match.groups()
        value = int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0)
        for dtype in (int32, uint32, int64, uint64)["l" in suffix and 2 :]:
            is_allowed = (
                "u" in suffix or digits[0] == "0" if dtype.kind == "u" else "u" not in suffix
            )
            if is_allowed and value <= INTEGER_RANGE[dtype][1]:
                return dtype.type(value), dtype
        raise Refusal("this number is too large")
    for pattern, read in ((_DECIMAL, float), (_HEXADECIMAL, float.fromhex)):
        if match := pattern.fullmatch(text):
            return read(match[1]), float32 if match[2] == "f" else float64
    raise Refusal("this is not a number")


def promoted(dtype: DType) -> DType:
    """The dtype in which C computes on a value: at least `int` or `float`."""
    return dtype if dtype.itemsize >= 4 else float32 if dtype in FLOATS else int32


def common(*operands: DType) -> DType:
    """The dtype of an operation on two values, by C's usual arithmetic conversions."""
    return max(map(promoted, operands), key=lambda t: (t in FLOATS, t.itemsize, t.kind == "u"))

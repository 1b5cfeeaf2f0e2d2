"""Conversions between dtypes."""

import numpy as np

from fusile._backends.cpu.assembler import Value, type_name
from fusile._backends.cpu.vector_math.floats import (
    at_least,
    at_most,
    bits_of,
    from_bits,
    magnitude,
    to_bits,
)
from fusile._base.dtypes import (
    FLOATS,
    INTEGER_RANGE,
    SIGNED,
    DType,
    bfloat16,
    bool_,
    float16,
    float32,
    int32,
)

_EXTRA_BITS = 13  # in the fraction of a float32, over that of a float16
_EXTRA_BIAS = (127 - 15) << 23
_FLOAT16_INFINITY = 0x7C00


def cast(x: Value, dtype: DType) -> Value:
    """Half floats convert only to and from float32."""
    if x.dtype is dtype:
        return x
    if half_cast := _HALF_CASTS.get((x.dtype, dtype)):
        return half_cast(x)
    if dtype is bool_:
        return x.differs(0)
    narrows = dtype.itemsize < x.dtype.itemsize
    if x.dtype in FLOATS:
        if dtype in FLOATS:
            return x.convert("fptrunc" if narrows else "fpext", dtype)
        return _saturate(x, dtype)
    if dtype in FLOATS:
        return x.convert("sitofp" if x.dtype in SIGNED else "uitofp", dtype)
    return x.convert("trunc" if narrows else "sext" if x.dtype in SIGNED else "zext", dtype)


def _saturate(x: Value, dtype: DType) -> Value:
    """LLVM's own saturating conversions work on one lane at a time on x86."""
    code, (low, high) = x.code, INTEGER_RANGE[dtype]
    x = at_least(code.select(x.equals(x), x, 0), low)
    instruction = "fptosi" if dtype in SIGNED else "fptoui"
    if high.bit_length() <= np.finfo(x.dtype).nmant:
        return at_most(x, high).convert(instruction, dtype)
    return code.select(x >= high + 1, high, x.convert(instruction, dtype))


def _shift_to_nearest_even(bits: Value, count: int) -> Value:
    return (bits + ((1 << count - 1) - 1) + (bits >> count & 1)) >> count


def _from_bfloat16(x: Value) -> Value:
    return from_bits(x.convert("zext", int32) << 16)


def _to_bfloat16(x: Value) -> Value:
    bits = to_bits(x)
    quiet_nan = bits >> 16 | 0x40
    rounded = x.code.select(x.equals(x), _shift_to_nearest_even(bits, 16), quiet_nan)
    return rounded.convert("trunc", bfloat16)


def _native_float16_type(x: Value) -> str | None:
    """LLVM's type for as many float16s as `x` has lanes, if the processor converts them."""
    if x.code.target.is_x86 and not x.code.target.has("f16c"):
        return None
    return "half" if x.lanes == 1 else f"<{x.lanes} x half>"


def _from_float16(x: Value) -> Value:
    code = x.code
    if half := _native_float16_type(x):
        name = code.emit(float16, x.lanes, f"bitcast {x} to {half}").name
        return code.emit(float32, x.lanes, f"fpext {half} {name} to {type_name(float32, x.lanes)}")
    bits = x.convert("zext", int32)
    size = bits & 0x7FFF
    bias = code.select(size < _FLOAT16_INFINITY, size.like(_EXTRA_BIAS), 2 * _EXTRA_BIAS)
    subnormal = to_bits(size.convert("sitofp", float32) * 2.0**-24)
    wide = code.select(size < 0x400, subnormal, (size << _EXTRA_BITS) + bias)
    return from_bits(wide | (bits ^ size) << 16)


def _to_float16(x: Value) -> Value:
    code = x.code
    if half := _native_float16_type(x):
        name = code.emit(float16, x.lanes, f"fptrunc {x} to {half}").name
        stored = type_name(float16, x.lanes)
        return code.emit(float16, x.lanes, f"bitcast {half} {name} to {stored}")
    size = at_most(magnitude(x), 2.0**16)  # which becomes infinity
    normal = _shift_to_nearest_even(to_bits(size) - _EXTRA_BIAS, _EXTRA_BITS)
    # Just above 0.5, float32s are as far apart as subnormal float16s are.
    subnormal = to_bits(size + 0.5) - bits_of(0.5, float32)
    narrow = code.select(size < 2.0**-14, subnormal, normal)
    narrow = code.select(x.equals(x), narrow, _FLOAT16_INFINITY | 0x200)
    return (narrow | to_bits(x) >> 16 & 0x8000).convert("trunc", float16)


_HALF_CASTS = {
    (bfloat16, float32): _from_bfloat16,
    (float32, bfloat16): _to_bfloat16,
    (float16, float32): _from_float16,
    (float32, float16): _to_float16,
}

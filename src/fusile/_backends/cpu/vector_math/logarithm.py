"""The logarithm, and the functions that are made from it.

All of them write x = 2^k·(1 + f) with a whole k and f in [-0.25, 0.5).
"""

import math

import numpy as np

from fusile._backends.cpu.assembler import Value
from fusile._backends.cpu.vector_math import avx512, coefficients
from fusile._backends.cpu.vector_math.exponential import exp, exp_of_negative
from fusile._backends.cpu.vector_math.floats import (
    FRACTION_BITS,
    at_least,
    bits_of,
    call_library,
    copysign,
    from_bits,
    magnitude,
    polynomial,
    round_whole,
    split_constant,
    to_bits,
)
from fusile._base.dtypes import float32, float64, int32

_LOG10_2_DIGITS = "0.3010299956639811952137388947244930267682"
# Both parts are positive at these widths, so an infinite k does not give ∞ - ∞.
_LOG10_2 = {
    float32: split_constant(_LOG10_2_DIGITS, 15, 24),
    float64: split_constant(_LOG10_2_DIGITS, 42, 53),
}


def _reduce(x: Value) -> tuple[Value, Value]:
    """Returns k and f. Where log(x) is not finite, neither is their sum."""
    if avx512.available(x):
        near_one = avx512.significand_near_one(x)
        return avx512.exponent(x) - avx512.exponent(near_one), near_one - 1
    code, dtype, shift, limits = x.code, x.dtype, FRACTION_BITS[x.dtype], np.finfo(x.dtype)
    # A subnormal is normalised, and its exponent field goes below zero.
    normalised = from_bits(to_bits(x * 2.0**shift) - (shift << shift))
    start = bits_of(0.75, dtype)
    offset = to_bits(code.select(x < limits.smallest_normal, normalised, x)) - start
    near_one = from_bits((offset & (1 << shift) - 1) + start)
    k = (offset >> shift).convert("trunc", int32).convert("sitofp", dtype)
    k = code.select(x.equals(0), -math.inf, at_least(x - limits.max, k))  # keeps +∞ and NaN
    all_ones_if_negative = (x < 0).convert("sext", offset.dtype)
    return from_bits(to_bits(k) | all_ones_if_negative), near_one - 1


def _log1p_near_zero(f: Value) -> Value:
    code = f.code
    if f.dtype is float32:
        return code.multiply_add(f * f, polynomial(f, coefficients.LOG[float32]), f)
    # log(1 + f) = 2·atanh(s), and 2s = f - s·f. The division saves 13 terms.
    s = f / (2 + f)
    square = s * s
    tail = code.multiply_add(square, polynomial(square, coefficients.ATANH[float64]), -f)
    return code.multiply_add(s, tail, f)


def log(x: Value) -> Value:
    k, f = _reduce(x)
    return x.code.multiply_add(k, math.log(2), _log1p_near_zero(f))


def log2(x: Value) -> Value:
    k, f = _reduce(x)
    return x.code.multiply_add(_log1p_near_zero(f), 1 / math.log(2), k)


def log10(x: Value) -> Value:
    """The constant has two parts so that powers of ten give whole numbers."""
    code, (k, f), (high, low) = x.code, _reduce(x), _LOG10_2[x.dtype]
    small = code.multiply_add(_log1p_near_zero(f), math.log10(math.e), k * low)
    return code.multiply_add(k, high, small)


def log1p(x: Value) -> Value:
    code, rounded = x.code, 1 + x
    k, f = _reduce(rounded)
    lost = (x - (rounded - 1)) / rounded
    small = _log1p_near_zero(f) + code.select(lost.equals(lost), lost, 0)
    return copysign(code.multiply_add(k, math.log(2), small), x)


def softplus(x: Value) -> Value:
    """max(x, 0) + log(1 + e^-|x|), with the same exponential as `sigmoid`."""
    code, decay = x.code, exp_of_negative(-magnitude(x))
    halve = decay > 0.5
    f = code.select(halve, code.multiply_add(decay, 0.5, -0.5), decay)
    return _log1p_near_zero(f) + (at_least(x, 0) + code.select(halve, x.like(math.log(2)), 0))


def atanh(x: Value) -> Value:
    size = magnitude(x)
    twice = size + size
    # This is 2|x| / (1 - |x|), with the rounding errors in the term that is smaller near 0.
    ratio = x.code.multiply_add(twice, size / (1 - size), twice)
    return copysign(log1p(x.code.select(size > 1, math.nan, ratio)) * 0.5, x)


def _log1p_or_of_double(x: Value, size: Value) -> Value:
    """log(1 + x), or log(2·size) where that is so large that `x` may have overflowed."""
    code, is_huge = x.code, size > 2.0 ** (FRACTION_BITS[x.dtype] + 1)
    return log1p(code.select(is_huge, size, x)) + code.select(is_huge, x.like(math.log(2)), 0)


def asinh(x: Value) -> Value:
    code, size = x.code, magnitude(x)
    root = code.intrinsic("sqrt", code.multiply_add(x, x, 1))
    return copysign(_log1p_or_of_double(code.multiply_add(size, size / (1 + root), size), size), x)


def acosh(x: Value) -> Value:
    code, t = x.code, x - 1
    root = code.intrinsic("sqrt", code.multiply_add(t, t, t + t))
    return code.select(x < 1, math.nan, _log1p_or_of_double(t + root, x))


def power(x: Value, y: Value) -> Value:
    """C's `pow`. For float32, float64 has the digits to spare for e^(y·log x)."""
    if x.dtype is float64:
        return call_library("pow", x, y)
    code, size = x.code, magnitude(x)
    wide = exp(y.convert("fpext", float64) * log(size.convert("fpext", float64)))
    result = code.select(y.equals(0) | size.equals(1), 1, wide.convert("fptrunc", float32))
    whole = round_whole("trunc", y).equals(y)
    odd = whole & round_whole("trunc", y * 0.5).differs(y * 0.5)
    result = code.select(odd, copysign(result, x), result)
    return code.select(~whole & (x < 0) & (x > -math.inf), math.nan, result)

"""Sine, cosine and tangent, which share the reduction |x| = k·π/2 + r with |r| ≤ π/4."""

import math

from fusile._backends.cpu.assembler import Value, Variable
from fusile._backends.cpu.vector_math import coefficients
from fusile._backends.cpu.vector_math.floats import (
    ROUNDER,
    call_library,
    from_bits,
    magnitude,
    polynomial,
    sign_bit,
    split_constant,
    to_bits,
)
from fusile._base.dtypes import float32, float64

_HALF_PI_DIGITS = "1.57079632679489661923132169163975144209858469968755291048747"
# π/2 in parts, by dtype and by whether there is FMA. Without it, products with k must be exact.
_HALF_PI = {
    (float32, True): split_constant(_HALF_PI_DIGITS, 24, 24, 24),
    (float64, True): split_constant(_HALF_PI_DIGITS, 53, 53, 53),
    (float64, False): split_constant(_HALF_PI_DIGITS, 33, 33, 33, 53),
}
# Beyond this, the parts do not hold enough of π.
_LIMIT = {float32: 1e5, float64: 1e6}


def _remainder(size: Value, k: Value) -> Value:
    code = size.code
    parts = _HALF_PI.get((size.dtype, code.target.has_fma))
    if parts is None:
        wide = _remainder(size.convert("fpext", float64), k.convert("fpext", float64))
        return wide.convert("fptrunc", float32)
    for part in parts:
        size = code.multiply_add(k, -part, size)
    return size


def _reduce(x: Value) -> tuple[Value, Value, Value]:
    """Returns sin r, cos r, and an integer whose lowest bits are those of k."""
    code, dtype, size = x.code, x.dtype, magnitude(x)
    rounded = code.multiply_add(size, 2 / math.pi, ROUNDER[dtype])
    r = _remainder(size, rounded - ROUNDER[dtype])
    square = r * r
    sine = code.multiply_add(r * square, polynomial(square, coefficients.SIN[dtype]), r)
    return sine, polynomial(square, (1, *coefficients.COS[dtype])), to_bits(rounded)


def _is_odd(k: Value) -> Value:
    return (k & 1).differs(0)


def _negate_in_lower_half(y: Value, k: Value) -> Value:
    """-y in the quadrants 2 and 3."""
    return _times_sign(y, from_bits(k << 8 * k.dtype.itemsize - 2))


def _times_sign(y: Value, x: Value) -> Value:
    return from_bits(to_bits(y) ^ sign_bit(x))


def _mend_huge(name: str, x: Value, y: Value) -> Value:
    code, huge, result = x.code, magnitude(x) > _LIMIT[x.dtype], Variable(y)
    with code.when(code.any(huge), rare=True):
        result.set(code.select(huge, call_library(name, x), y))
    return result.get()


def sin(x: Value) -> Value:
    sine, cosine, k = _reduce(x)
    y = _negate_in_lower_half(x.code.select(_is_odd(k), cosine, sine), k)
    return _mend_huge("sin", x, _times_sign(y, x))


def cos(x: Value) -> Value:
    sine, cosine, k = _reduce(x)
    y = _negate_in_lower_half(x.code.select(_is_odd(k), sine, cosine), k + 1)
    return _mend_huge("cos", x, y)


def tan(x: Value) -> Value:
    sine, cosine, k = _reduce(x)
    code, odd = x.code, _is_odd(k)
    y = code.select(odd, -cosine, sine) / code.select(odd, sine, cosine)
    return _mend_huge("tan", x, _times_sign(y, x))

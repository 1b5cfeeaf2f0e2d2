"""Roots, exact remainders and neighbouring floats."""

import math

from fusile._backends.cpu.assembler import Value, Variable
from fusile._backends.cpu.vector_math.exponential import exp
from fusile._backends.cpu.vector_math.floats import (
    EXPONENT_BIAS,
    FRACTION_BITS,
    at_least,
    at_most,
    call_library,
    copysign,
    from_bits,
    magnitude,
    round_whole,
    to_bits,
)
from fusile._backends.cpu.vector_math.logarithm import log


def hypot(x: Value, y: Value) -> Value:
    """Sides whose squares would leave the dtype's range are scaled by a power of two."""
    code = x.code
    a, b = map(magnitude, code.align(x, y))
    long, short = at_least(a, b), at_most(b, a)
    far = 2.0 ** (EXPONENT_BIAS[x.dtype] * 2 // 5)

    def scale(by: float) -> Value:
        return code.select(long > far, 1 / by, code.select(long < 1 / far, long.like(by), 1))

    u, v = long * scale(far**2), short * scale(far**2)
    length = code.intrinsic("sqrt", code.multiply_add(u, u, v * v)) * scale(far**-2)
    return code.select(a.equals(math.inf) | b.equals(math.inf), math.inf, length)


def cbrt(x: Value) -> Value:
    """One step of Newton's method restores the digits that the logarithm loses."""
    code, size = x.code, magnitude(x)
    guess = exp(log(size) * (1 / 3))
    root = code.multiply_add(size / (guess * guess) - guess, 1 / 3, guess)
    return code.select((size > 0) & (size < math.inf), copysign(root, x), x)


def fmod(x: Value, y: Value) -> Value:
    """C's `fmod`. While the quotient is a whole float, a fused multiply-add gives it exactly."""
    code = x.code
    if not code.target.has_fma:
        return call_library("fmod", x, y)
    x, y = code.align(x, y)
    a, b = magnitude(x), magnitude(y)
    quotient = round_whole("trunc", a / b)
    rest = code.multiply_add(-quotient, b, a)
    rest = code.select(rest < 0, rest + b, rest)  # the division rounded up to a whole number
    result = Variable(copysign(rest, x))
    is_hard = (quotient >= 2.0 ** FRACTION_BITS[x.dtype]) | b.equals(math.inf)
    with code.when(code.any(is_hard), rare=True):
        result.set(call_library("fmod", x, y))
    return result.get()


def nextafter(x: Value, y: Value) -> Value:
    code = x.code
    x, y = code.align(x, y)
    bits = to_bits(x)
    moved = from_bits(code.select((x < y) ^ (x < 0), bits + 1, bits - 1))
    moved = code.select(x.equals(0), copysign(from_bits(bits.like(1)), y), moved)
    return code.select((x < y) | (x > y), moved, code.select(x.differs(x), x, y))

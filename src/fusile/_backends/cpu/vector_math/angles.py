"""The inverse trigonometric functions."""

import math

from fusile._backends.cpu.assembler import Value
from fusile._backends.cpu.vector_math import coefficients
from fusile._backends.cpu.vector_math.floats import copysign, magnitude, polynomial, to_bits


def _atan_up_to_one(t: Value) -> Value:
    square = t * t
    return t.code.multiply_add(t * square, polynomial(square, coefficients.ATAN[t.dtype]), t)


def atan(x: Value) -> Value:
    code, size = x.code, magnitude(x)
    angle = _atan_up_to_one(code.select(size > 1, 1 / size, size))
    return copysign(code.select(size > 1, math.pi / 2 - angle, angle), x)


def atan2(y: Value, x: Value) -> Value:
    """The angle in the first octant, reflected into that of (x, y)."""
    code = x.code
    y, x = code.align(y, x)
    rise, run = magnitude(y), magnitude(x)
    is_steep = rise > run
    ratio = code.select(is_steep, run, rise) / code.select(is_steep, rise, run)
    on_diagonal = code.select(run.equals(0), run, 1)  # in place of 0/0 and ∞/∞
    angle = _atan_up_to_one(code.select(rise.equals(run), on_diagonal, ratio))
    is_left = to_bits(x) < 0
    axis = code.select(is_steep, math.pi / 2, code.select(is_left, x.like(math.pi), 0))
    return copysign(axis + code.select(is_steep ^ is_left, -angle, angle), y)


def _reduced_asin(x: Value) -> tuple[Value, Value]:
    """Whether |x| > 1/2, and then acos |x| = 2·asin √((1 - |x|) / 2), or else asin |x|."""
    code, size = x.code, magnitude(x)
    is_large = size > 0.5
    square = code.select(is_large, code.multiply_add(size, -0.5, 0.5), x * x)
    s = code.select(is_large, code.intrinsic("sqrt", square), size)
    angle = code.multiply_add(s * square, polynomial(square, coefficients.ASIN[x.dtype]), s)
    return is_large, code.select(is_large, angle + angle, angle)


def asin(x: Value) -> Value:
    is_large, angle = _reduced_asin(x)
    return copysign(x.code.select(is_large, math.pi / 2 - angle, angle), x)


def acos(x: Value) -> Value:
    code, (is_large, angle) = x.code, _reduced_asin(x)
    near_an_end = code.select(x < 0, math.pi - angle, angle)
    return code.select(is_large, near_an_end, math.pi / 2 - copysign(angle, x))

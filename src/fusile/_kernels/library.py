"""The functions of floats that C's and Python's `math` have, by C's names."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from fusile._kernels.builder import Value


class Function(NamedTuple):
    arity: int
    build: Callable[..., Value]  # of `Builder.op` and operands that have one float dtype


def _primitive(name: str, arity: int = 1) -> Function:
    return Function(arity, lambda op, *operands: op(name, *operands))


def _round_away(op: Any, x: Value) -> Value:
    whole = op("trunc", x)
    is_far = op("less_equal", 0.5, op("abs", op("subtract", x, whole)))
    return op("where", is_far, op("add", whole, op("copysign", 1, x)), whole)


def _remainder(op: Any, x: Value, y: Value) -> Value:
    rest = op("fmod", x, op("add", y, y))  # exact, and keeps whether the quotient is even
    return op("subtract", rest, op("multiply", op("round", op("divide", rest, y)), y))


def _half_turns(name: str) -> Function:
    def build(op: Any, x: Value) -> Value:
        near = op("subtract", x, op("multiply", op("round", op("multiply", x, 0.5)), 2))
        return op(name, op("multiply", near, math.pi))

    return Function(1, build)


_UNARY = "exp expm1 log log1p log2 log10 sqrt cbrt sin cos tan asin acos atan sinh cosh tanh asinh"
_UNARY += " acosh atanh erf erfc lgamma floor ceil trunc signbit"
_BINARY = "pow atan2 hypot copysign nextafter fmod fmax fmin"

MATHS: dict[str, Function] = {
    **{name: _primitive(name) for name in _UNARY.split()},
    **{name: _primitive(name, 2) for name in _BINARY.split()},
    "fabs": _primitive("abs"),
    "rint": _primitive("round"),
    "nearbyint": _primitive("round"),
    "fdivide": _primitive("divide", 2),
    "round": Function(1, _round_away),
    "tgamma": _primitive("gamma"),
    "remainder": Function(2, _remainder),
    "sinpi": _half_turns("sin"),
    "cospi": _half_turns("cos"),
    "exp2": Function(1, lambda op, x: op("pow", 2, x)),
    "exp10": Function(1, lambda op, x: op("pow", 10, x)),
    "ldexp": Function(2, lambda op, x, n: op("multiply", x, op("pow", 2, n))),
    "rsqrt": Function(1, lambda op, x: op("divide", 1, op("sqrt", x))),
    "rcbrt": Function(1, lambda op, x: op("divide", 1, op("cbrt", x))),
    "rhypot": Function(2, lambda op, x, y: op("divide", 1, op("hypot", x, y))),
    "fma": Function(3, lambda op, x, y, z: op("add", op("multiply", x, y), z)),
    "fdim": Function(2, lambda op, x, y: op("maximum", op("subtract", x, y), 0)),
    "saturate": Function(1, lambda op, x: op("fmin", op("fmax", x, 0), 1)),
    "normcdf": Function(
        1, lambda op, x: op("multiply", op("erfc", op("multiply", x, -math.sqrt(0.5))), 0.5)
    ),
    "isnan": Function(1, lambda op, x: op("not_equal", x, x)),
    "isinf": Function(1, lambda op, x: op("equal", op("abs", x), math.inf)),
    "isfinite": Function(1, lambda op, x: op("less", op("abs", x), math.inf)),
}


def power(op: Any, x: Value, exponent: Value) -> Value:
    """A small constant exponent needs no logarithm."""
    if exponent.constant is not None and exponent.constant in (1, 2, 3, 4):
        half = op("multiply", x, x) if exponent.constant > 1 else x
        factor = {3: x, 4: half}.get(int(exponent.constant))
        return op("multiply", half, factor) if factor else half
    return op("pow", x, exponent)


MATHS["pow"] = Function(2, power)

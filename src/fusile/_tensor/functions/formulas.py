"""The elementwise functions that are not a single primitive, as formulas on nodes."""

import math
from collections.abc import Callable

import ml_dtypes

from fusile._base.dtypes import COMPLEXES, FLOATS, HALVES, INEXACT, SIGNED, bool_
from fusile._graph import elementwise as maps
from fusile._graph.complexes import direction
from fusile._graph.elementwise import ABS, COPYSIGN, EQUAL, SQRT, Map, cast, parts, where
from fusile._graph.movement import full
from fusile._graph.node import Node
from fusile._graph.sources import detach
from fusile._tensor.functions.arguments import widened

Formula = Callable[..., Node]


def rounded_once(formula: Formula) -> Formula:
    return lambda x, *others: cast(formula(widened(x), *map(widened, others)), x.dtype)


def or_logical(arithmetic: Map, logical: Map) -> Formula:
    return lambda a, b: (logical if a.dtype is bool_ else arithmetic).of_two(a, b)


def to_whole(rounding: Map) -> Formula:
    return lambda x: rounding(x) if x.dtype in INEXACT else x


def float_test(test: Formula, otherwise: bool) -> Formula:
    """A test whose answer is `otherwise` for every integer, and unless a part says not."""

    def formula(x: Node) -> Node:
        if x.dtype in COMPLEXES:
            return (maps.AND if otherwise else maps.OR)(*map(test, parts(x)))
        return test(x) if x.dtype in FLOATS else full(x.shape, otherwise, bool_)

    return formula


def unchanged(x: Node) -> Node:
    return x


def absolute(x: Node) -> Node:
    return ABS(x) if x.dtype in INEXACT or x.dtype in SIGNED else x


def is_infinite(x: Node) -> Node:
    return EQUAL(ABS(x), math.inf)


def sign(x: Node) -> Node:
    if x.dtype in COMPLEXES:
        return direction(x)
    return where(maps.is_nan(x), x, maps.sign(x)) if x.dtype in FLOATS else maps.sign(x)


def relu(x: Node) -> Node:
    return where(x <= 0, 0, x)


def square(x: Node) -> Node:
    return x * x


@rounded_once
def logaddexp(a: Node, b: Node) -> Node:
    """Built without `maximum` and `abs`, whose kinks would spoil second derivatives at a tie."""
    rising = a < b
    high, low = where(rising, b, a), where(rising, a, b)
    return high + maps.SOFTPLUS(where(EQUAL(a, b) & is_infinite(a), 0, low - high))


def nextafter(a: Node, b: Node) -> Node:
    if a.dtype not in HALVES:
        return maps.NEXTAFTER(a, b)
    # One step of float32 would round away, so it is scaled up to one step of the half type.
    info, x, target = ml_dtypes.finfo(a.dtype), widened(a), widened(b)
    fine = detach(maps.NEXTAFTER(x, target) - x)
    step = maps.MAXIMUM(ABS(fine) * 2.0 ** (23 - info.nmant), float(info.smallest_subnormal))
    moved = where(is_infinite(x), float(info.max), ABS(x + COPYSIGN(step, fine)))
    moved = COPYSIGN(moved, where(EQUAL(x, 0), target, x))
    return cast(where(EQUAL(x, target) | maps.is_nan(target), target, moved), a.dtype)


# Powers that are cheaper than `pow`, by exponent.
SIMPLE_POWERS: dict[float, Formula] = {
    1: unchanged,
    2: square,
    3: rounded_once(lambda x: x * x * x),
    4: rounded_once(lambda x: square(x * x)),
    -1: lambda x: 1 / x,
    -2: rounded_once(lambda x: 1 / (x * x)),
    0.5: SQRT,
    -0.5: rounded_once(lambda x: 1 / SQRT(x)),
}

reciprocal = SIMPLE_POWERS[-1]
rsqrt = SIMPLE_POWERS[-0.5]
ceil = to_whole(maps.CEIL)
floor = to_whole(maps.FLOOR)
trunc = to_whole(maps.TRUNC)
isnan = float_test(maps.is_nan, False)
isinf = float_test(is_infinite, False)
isfinite = float_test(maps.is_finite, True)
add = or_logical(maps.ADD, maps.OR)
multiply = or_logical(maps.MULTIPLY, maps.AND)
maximum = or_logical(maps.MAXIMUM, maps.OR)
minimum = or_logical(maps.MINIMUM, maps.AND)


def greater(a: Node, b: Node) -> Node:
    return maps.LESS(b, a)


def greater_equal(a: Node, b: Node) -> Node:
    return maps.LESS_EQUAL(b, a)

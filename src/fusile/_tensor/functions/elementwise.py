"""Elementwise functions: each row gives a name, a formula, the dtypes it takes and its summary."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import ml_dtypes

from fusile._base.dtypes import (
    COMPLEXES,
    FLOATS,
    HALVES,
    INEXACT,
    INTEGER_RANGE,
    bool_,
    float32,
    float64,
    int64,
    real_type,
    uint64,
)
from fusile._base.errors import error
from fusile._graph import complexes, special
from fusile._graph import elementwise as maps
from fusile._graph.elementwise import broadcast_shapes, cast, is_nan, where
from fusile._graph.movement import full
from fusile._graph.node import Node
from fusile._graph.sources import literal
from fusile._tensor.functions import formulas
from fusile._tensor.functions.arguments import (
    ANY,
    ARITHMETIC,
    BITS,
    FLOATING,
    NUMERIC,
    SHIFTABLE,
    TRUTH,
    Domain,
    Function,
    Operand,
    named,
    widened,
    within,
)
from fusile._tensor.functions.formulas import (
    SIMPLE_POWERS,
    Formula,
    float_test,
    or_logical,
    rounded_once,
    to_whole,
    unchanged,
)
from fusile._tensor.operands import (
    as_int,
    as_node,
    deliver,
    number_kind,
    number_node,
    promoted,
    scalar_dtype,
)
from fusile._tensor.storage import TensorBase, read, wrap

if TYPE_CHECKING:
    from fusile._tensor.tensor import Tensor


def _unary(name: str, formula: Formula, domain: Domain, doc: str) -> Function:
    formula = getattr(formula, "of_one", formula)

    def function(x: Operand, /, *, out: Tensor | None = None) -> Tensor:
        node = read(x) if isinstance(x, TensorBase) else as_node(name, x)
        if domain.get(node.dtype) is not node.dtype:
            node = within(name, node, domain)
        return wrap(formula(node)) if out is None else deliver(name, formula(node), out)

    return named(function, name, doc)


def _pair(op: str, a: Operand, b: Operand, domain: Domain) -> tuple[Node, Node]:
    """Two operands in their common dtype. The usual cases come first, for speed."""
    if isinstance(a, TensorBase):
        if isinstance(b, TensorBase):
            x, y = read(a), read(b)
            if x.dtype is y.dtype is domain.get(x.dtype):
                return x, y
        elif type(b) is float or type(b) is int:
            x = read(a)
            if x.dtype in FLOATS and domain.get(x.dtype) is x.dtype:
                return x, number_node(op, b, x.dtype)
    elif (type(a) is float or type(a) is int) and isinstance(b, TensorBase):
        y = read(b)
        if y.dtype in FLOATS and domain.get(y.dtype) is y.dtype:
            return number_node(op, a, y.dtype), y
    if domain is TRUTH:
        return as_node(op, a, bool_), as_node(op, b, bool_)
    x, y = promoted(op, a, b, floating=domain is FLOATING)
    return within(op, x, domain), within(op, y, domain)


def _binary(
    name: str, formula: Formula, domain: Domain, doc: str, pair: Any = _pair, widens: bool = True
) -> Function:
    """If it `widens`, a number or an integer meets a half float in float32, where both fit."""
    formula = getattr(formula, "of_two", formula)

    def function(x1: Operand, x2: Operand, /, *, out: Tensor | None = None) -> Tensor:
        a, b = pair(name, x1, x2, domain)
        is_widened = widens and (dtype := a.dtype) in HALVES
        if is_widened:
            a, b = as_node(name, x1, float32), as_node(name, x2, float32)
        try:
            node = formula(a, b)
        except ValueError:  # it names a primitive, where the user should see this function
            node = None
        if node is None:
            broadcast_shapes(name, a.shape, b.shape)
            node = formula(a, b)
        if is_widened:
            node = cast(node, dtype)
        return wrap(node) if out is None else deliver(name, node, out)

    return named(function, name, doc)


def _comparable(op: str, a: Operand, b: Operand, domain: Domain) -> tuple[Node, Node]:
    """Operands that are ordered as `a` and `b` are, even if no integer dtype holds both."""
    if number_kind(a) is int and number_kind(b) is None:
        y, x = _comparable(op, b, a, domain)
        return x, y
    if number_kind(b) is int and number_kind(a) is None:
        x = as_node(op, a)
        if x.dtype is bool_:
            x = cast(x, int64)
        low, high = INTEGER_RANGE.get(x.dtype, (None, None))
        if low is None or low <= b <= high:
            return x, number_node(op, b, x.dtype)
        return full(x.shape, 0, int64), literal(1 if b > 0 else -1, int64)
    x, y = _pair(op, a, b, domain)
    if x.dtype is float64 and number_kind(a) is None and number_kind(b) is None:
        return _exactly_comparable(op, a, b) or (x, y)
    return x, y


def _exactly_comparable(op: str, a: Operand, b: Operand) -> tuple[Node, Node] | None:
    """A signed integer and a uint64 promote to float64, which would round them."""
    if getattr(a, "dtype", None) not in INTEGER_RANGE:
        return None
    x, y = as_node(op, a), as_node(op, b)
    if y.dtype not in INTEGER_RANGE:
        return None
    broadcast_shapes(op, x.shape, y.shape)
    negative = (y if x.dtype is uint64 else x) < 0
    x, y = (where(negative, int(z.dtype is uint64), cast(z, uint64)) for z in (x, y))
    return x, y


def _comparison(name: str, formula: Formula, relation: str) -> Function:
    return _binary(name, formula, ANY, f"Whether `x1 {relation} x2`.", _comparable, widens=False)


abs = _unary("abs", formulas.absolute, ANY, "The absolute value.")
negative = _unary("negative", maps.NEGATIVE, NUMERIC, "`-x`.")
positive = _unary("positive", unchanged, NUMERIC, "`+x`, which is a copy.")
sign = _unary("sign", formulas.sign, NUMERIC, "`x / abs(x)`, and 0 for 0.")
square = _unary("square", formulas.square, ARITHMETIC, "`x * x`.")
reciprocal = _unary("reciprocal", SIMPLE_POWERS[-1], FLOATING, "`1 / x`.")
sqrt = _unary("sqrt", maps.SQRT, FLOATING, "The square root.")
rsqrt = _unary("rsqrt", SIMPLE_POWERS[-0.5], FLOATING, "`1 / sqrt(x)`.")
ceil = _unary("ceil", to_whole(maps.CEIL), ANY, "Round up to a whole number.")
floor = _unary("floor", to_whole(maps.FLOOR), ANY, "Round down to a whole number.")
trunc = _unary("trunc", to_whole(maps.TRUNC), ANY, "Round towards zero.")
real = _unary("real", maps.real, ANY, "A copy of the real part.")
imag = _unary("imag", maps.imag, ANY, "A copy of the imaginary part, which is zero for a real.")
conj = _unary("conj", maps.conj, ANY, "The complex conjugate, which is a copy of a real tensor.")
angle = _unary("angle", complexes.angle, FLOATING, "The angle from the real axis, from -π to π.")

exp = _unary("exp", maps.EXP, FLOATING, "e to the power `x`.")
expm1 = _unary("expm1", maps.EXPM1, FLOATING, "`exp(x) - 1`, accurate near zero.")
log = _unary("log", maps.LOG, FLOATING, "The natural logarithm.")
log1p = _unary("log1p", maps.LOG1P, FLOATING, "`log(1 + x)`, accurate near zero.")
log2 = _unary("log2", maps.LOG2, FLOATING, "The logarithm to base 2.")
log10 = _unary("log10", maps.LOG10, FLOATING, "The logarithm to base 10.")
sigmoid = _unary("sigmoid", maps.SIGMOID, FLOATING, "`1 / (1 + exp(-x))`.")
softplus = _unary("softplus", maps.SOFTPLUS, FLOATING, "`log(1 + exp(x))`.")
erf = _unary("erf", maps.ERF, FLOATING, "The error function.")
erfc = _unary("erfc", special.ERFC, FLOATING, "`1 - erf(x)`, accurate for large `x`.")
lgamma = _unary("lgamma", special.LGAMMA, FLOATING, "The logarithm of the gamma function's size.")
digamma = _unary("digamma", rounded_once(special.digamma), FLOATING, "The slope of `lgamma`.")
relu = _unary("relu", formulas.relu, NUMERIC, "Zero in place of negatives. Its slope at 0 is 0.")

sin = _unary("sin", maps.SIN, FLOATING, "The sine of an angle in radians.")
cos = _unary("cos", maps.COS, FLOATING, "The cosine of an angle in radians.")
tan = _unary("tan", maps.TAN, FLOATING, "The tangent of an angle in radians.")
asin = _unary("asin", maps.ASIN, FLOATING, "The inverse sine.")
acos = _unary("acos", maps.ACOS, FLOATING, "The inverse cosine.")
atan = _unary("atan", maps.ATAN, FLOATING, "The inverse tangent.")
sinh = _unary("sinh", maps.SINH, FLOATING, "The hyperbolic sine.")
cosh = _unary("cosh", maps.COSH, FLOATING, "The hyperbolic cosine.")
tanh = _unary("tanh", maps.TANH, FLOATING, "The hyperbolic tangent.")
asinh = _unary("asinh", maps.ASINH, FLOATING, "The inverse hyperbolic sine.")
acosh = _unary("acosh", maps.ACOSH, FLOATING, "The inverse hyperbolic cosine.")
atanh = _unary("atanh", maps.ATANH, FLOATING, "The inverse hyperbolic tangent.")

isnan = _unary("isnan", float_test(is_nan, False), ANY, "Whether `x` is NaN.")
isinf = _unary("isinf", float_test(formulas.is_infinite, False), ANY, "Whether `x` is ±inf.")
isfinite = _unary("isfinite", float_test(maps.is_finite, True), ANY, "Neither NaN nor ±inf.")
signbit = _unary("signbit", maps.SIGNBIT, FLOATING, "Whether the sign bit is set, as in -0.0.")
logical_not = _unary("logical_not", maps.INVERT, TRUTH, "Whether `x` is zero.")
bitwise_invert = _unary("bitwise_invert", maps.INVERT, BITS, "`~x`.")

add = _binary("add", or_logical(maps.ADD, maps.OR), ANY, "`x1 + x2`.")
subtract = _binary("subtract", maps.SUBTRACT, NUMERIC, "`x1 - x2`.")
multiply = _binary("multiply", or_logical(maps.MULTIPLY, maps.AND), ANY, "`x1 * x2`.")
divide = _binary("divide", maps.DIVIDE, FLOATING, "`x1 / x2`, which is always a float.")
floor_divide = _binary("floor_divide", maps.FLOOR_DIVIDE, ARITHMETIC, "`x1 // x2`.")
remainder = _binary("remainder", maps.REMAINDER, ARITHMETIC, "`x1 % x2`, with the sign of `x2`.")
maximum = _binary("maximum", or_logical(maps.MAXIMUM, maps.OR), ANY, "The larger; NaN wins.")
minimum = _binary("minimum", or_logical(maps.MINIMUM, maps.AND), ANY, "The smaller; NaN wins.")
atan2 = _binary("atan2", maps.ATAN2, FLOATING, "The angle of the point `(x2, x1)`.")
hypot = _binary("hypot", maps.HYPOT, FLOATING, "`sqrt(x1**2 + x2**2)`, without overflow.")
copysign = _binary("copysign", maps.COPYSIGN, FLOATING, "The size of `x1` with the sign of `x2`.")
nextafter = _binary(
    "nextafter", formulas.nextafter, FLOATING, "The next float towards `x2`.", widens=False
)
logaddexp = _binary(
    "logaddexp", rounded_once(formulas.logaddexp), FLOATING, "`log(exp(x1) + exp(x2))`."
)
_power = _binary("pow", maps.POWER, ARITHMETIC, "`x1 ** x2`, for any exponent.")

equal = _comparison("equal", maps.EQUAL, "==")
not_equal = _comparison("not_equal", maps.NOT_EQUAL, "!=")
less = _comparison("less", maps.LESS, "<")
less_equal = _comparison("less_equal", maps.LESS_EQUAL, "<=")
greater = _comparison("greater", lambda a, b: maps.LESS(b, a), ">")
greater_equal = _comparison("greater_equal", lambda a, b: maps.LESS_EQUAL(b, a), ">=")

logical_and = _binary("logical_and", maps.AND, TRUTH, "Whether both are nonzero.")
logical_or = _binary("logical_or", maps.OR, TRUTH, "Whether either is nonzero.")
logical_xor = _binary("logical_xor", maps.XOR, TRUTH, "Whether exactly one is nonzero.")
bitwise_and = _binary("bitwise_and", maps.AND, BITS, "`x1 & x2`.")
bitwise_or = _binary("bitwise_or", maps.OR, BITS, "`x1 | x2`.")
bitwise_xor = _binary("bitwise_xor", maps.XOR, BITS, "`x1 ^ x2`.")
bitwise_left_shift = _binary("bitwise_left_shift", maps.SHIFT_LEFT, SHIFTABLE, "`x1 << x2`.")
bitwise_right_shift = _binary("bitwise_right_shift", maps.SHIFT_RIGHT, SHIFTABLE, "`x1 >> x2`.")


def pow(x1: Operand, x2: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """`x1 ** x2`."""
    if number_kind(x2) not in (None, complex):
        zero = 0.0 if number_kind(x2) is float else 0
        base, _ = _pair("pow", x1, zero if scalar_dtype(x2) is None else x2, ARITHMETIC)
        if base.dtype not in INEXACT and x2 < 0:
            message = f"cannot raise {base.dtype} to the negative power {x2}; use a float"
            raise error(ValueError, "pow", message)
        for exponent, simple in SIMPLE_POWERS.items():  # a lookup would pin a live number
            if x2 == exponent:
                return deliver("pow", simple(base), out)
    return _power(x1, x2, out=out)


def round(x: Operand, /, decimals: int = 0, *, out: Tensor | None = None) -> Tensor:
    """Round to `decimals` places. Ties go to the even neighbour."""
    node, decimals = as_node("round", x), as_int("round", decimals, "decimals")
    if node.dtype not in INEXACT and decimals >= 0:
        return deliver("round", node, out)
    if not decimals:
        return deliver("round", maps.ROUND(node), out)
    wide = widened(node) if node.dtype in INEXACT else cast(node, float64)
    scale = number_node("round", 10.0 ** min(math.fabs(decimals), 308), wide.dtype)
    wide = maps.ROUND(wide * scale) / scale if decimals > 0 else maps.ROUND(wide / scale) * scale
    return deliver("round", cast(wide, node.dtype), out)


def clip(
    x: Operand, /, min: Operand = None, max: Operand = None, *, out: Tensor | None = None
) -> Tensor:
    """Limit `x` to a range. NaN passes through, and so does the gradient at a bound."""
    node = as_node("clip", x)
    if node.dtype in INTEGER_RANGE:  # a bound beyond the dtype limits nothing
        least, greatest = INTEGER_RANGE[node.dtype]
        min = None if number_kind(min) is int and min < least else min
        max = None if number_kind(max) is int and max > greatest else max
    given = [(bound, upper) for bound, upper in ((min, False), (max, True)) if bound is not None]
    node, *limits = promoted("clip", x, *[bound for bound, _ in given])
    broadcast_shapes("clip", node.shape, *[limit.shape for limit in limits])
    for (bound, upper), limit in zip(given, limits):
        beyond = limit < node if upper else node < limit
        if node.dtype in FLOATS and not (number_kind(bound) and bound == bound):
            beyond = beyond | is_nan(limit)
        node = where(beyond, limit, node)
    return deliver("clip", node, out)


def nan_to_num(
    x: Operand,
    /,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Replace NaN and the infinities, by default with zero and the largest finite numbers."""

    if isinstance(nan, bool):
        raise error(TypeError, "nan_to_num", "the second argument is `nan`, not NumPy's `copy`")

    def replaced(node: Node) -> Node:
        result, largest = node, float(ml_dtypes.finfo(node.dtype).max)
        for found, value in (
            (is_nan(node), nan),
            (maps.EQUAL(node, math.inf), largest if posinf is None else posinf),
            (maps.EQUAL(node, -math.inf), -largest if neginf is None else neginf),
        ):
            result = where(found, as_node("nan_to_num", value, node.dtype), result)
        return result

    node = as_node("nan_to_num", x)
    if node.dtype in COMPLEXES:
        node = maps.paired(*map(replaced, maps.parts(node)))
    return deliver("nan_to_num", replaced(node) if node.dtype in FLOATS else node, out)


def isclose(
    a: Operand, b: Operand, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`, or both are the same infinity."""
    x, y = (
        widened(z) if z.dtype in INEXACT else cast(z, float64) for z in promoted("isclose", a, b)
    )
    relative, absolute = (as_node("isclose", z, real_type(x.dtype)) for z in (rtol, atol))
    broadcast_shapes("isclose", x.shape, y.shape)
    near = (maps.ABS(x - y) <= absolute + relative * maps.ABS(y)) & maps.is_finite(y)
    near = near | maps.EQUAL(x, y)
    return wrap(near | (is_nan(x) & is_nan(y)) if equal_nan else near)

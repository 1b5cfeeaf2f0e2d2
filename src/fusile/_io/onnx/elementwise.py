"""The elementwise primitives in ONNX. Those that it lacks are formulas of those that it has."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fusile._base import dtypes
from fusile._base.dtypes import FLOATS, DType, bool_, float32, int32, int64
from fusile._graph.elementwise import LESS_EQUAL
from fusile._graph.formula_writing import FormulaWriter
from fusile._graph.node import PRIMITIVES, Node
from fusile._graph.sources import LITERAL, SCALAR, literal_value
from fusile._io.onnx.builder import Builder, Inexpressible, number_in

# ONNX, or its runtimes, have few ops for these dtypes. The wider ones give the same results.
_WIDER = {
    **dict.fromkeys([bool_, dtypes.int8, dtypes.int16, dtypes.uint8, dtypes.uint16], int32),
    **dict.fromkeys(dtypes.HALVES, float32),
    dtypes.uint32: int64,
}


def widened(dtype: DType, ordered: bool = True) -> DType:
    """An op that never asks which number is larger can do with the bits of a uint64."""
    return int64 if dtype is dtypes.uint64 and not ordered else _WIDER.get(dtype, dtype)


class _Typed:
    """A builder for one dtype, which Python's numbers take."""

    def __init__(self, builder: Builder, dtype: DType) -> None:
        self.builder, self.dtype = builder, dtype

    def __getattr__(self, op: str) -> Callable[..., str]:
        def add(*inputs: Any, **attributes: Any) -> str:
            names = [x if type(x) is str else self.builder.constant(x, self.dtype) for x in inputs]
            return self.builder.one(op, *names, **attributes)

        return add


def _log1p(b: _Typed, x: str) -> str:
    """The ratio undoes the rounding of 1 + x."""
    u = b.Add(x, 1)
    ratio = b.Mul(b.Log(u), b.Div(x, b.Sub(u, 1)))
    return b.Where(b.Or(b.Equal(u, 1), b.Equal(u, math.inf)), x, ratio)


def _expm1(b: _Typed, x: str) -> str:
    """Near 0, the ratio undoes the rounding of e^x."""
    u = b.Exp(x)
    plain = b.Sub(u, 1)
    near = b.Where(b.Equal(u, 1), x, b.Mul(plain, b.Div(x, b.Log(u))))
    return b.Where(b.Less(b.Abs(x), 1), near, plain)


def _sigmoid(b: _Typed, x: str) -> str:
    """Runtimes round their own Sigmoid to 0 far too early for a quotient or a logarithm."""
    return b.Reciprocal(b.Add(b.Exp(b.Neg(x)), 1))


def _scaled_exp(b: _Typed, s: str, m: str) -> str:
    """In four factors, none of which overflows while the product can be held."""
    reach = 3 * math.log(np.finfo(b.dtype).max) - 3
    limited = b.Where(b.Equal(b.Abs(m), math.inf), m, b.Min(b.Max(m, -reach), reach))
    quarter = b.Exp(b.Mul(limited, 0.25))  # powers of two divide exactly
    return b.Mul(b.Mul(b.Mul(b.Mul(s, quarter), quarter), quarter), quarter)


def _signbit(b: _Typed, x: str) -> str:
    return b.Or(b.Less(x, 0), b.Less(b.Reciprocal(x), 0)) if b.dtype in FLOATS else b.Less(x, 0)


def _copysign(b: _Typed, x: str, y: str) -> str:
    return b.Mul(b.Abs(x), b.Where(_signbit(b, y), -1, 1))


def _hypot(b: _Typed, x: str, y: str) -> str:
    x, y = b.Abs(x), b.Abs(y)
    large = b.Max(x, y)
    ratio = b.Where(b.Equal(x, y), 1, b.Div(b.Min(x, y), large))
    length = b.Mul(large, b.Sqrt(b.Add(b.Mul(ratio, ratio), 1)))
    return b.Where(b.Or(b.Equal(x, math.inf), b.Equal(y, math.inf)), math.inf, length)


def _atan2(b: _Typed, y: str, x: str) -> str:
    up, along = b.Abs(y), b.Abs(x)
    slope = b.Where(b.Equal(up, along), b.Sign(up), b.Div(up, along))
    angle = b.Atan(slope)
    return _copysign(b, b.Where(_signbit(b, x), b.Sub(math.pi, angle), angle), y)


def _divisor(b: _Typed, y: str) -> str:
    """Integer division by 0, and of the least integer by -1, would crash a runtime."""
    y = b.Where(b.Equal(y, 0), 1, y)
    return y if b.dtype.kind == "u" else b.Where(b.Equal(y, -1), 1, y)


def _remainder(b: _Typed, x: str, y: str) -> str:
    if b.dtype not in FLOATS:
        return b.Mod(x, _divisor(b, y))
    rest = b.Mod(x, y, fmod=1)
    return b.Where(b.Less(b.Mul(b.Sign(rest), y), 0), b.Add(rest, y), rest)


def _floor_divide(b: _Typed, x: str, y: str) -> str:
    if b.dtype not in FLOATS:
        divisor = _divisor(b, y)
        whole = b.Div(x, divisor)  # which rounds towards zero
        is_floor = b.Equal(b.Sub(x, b.Mul(whole, divisor)), b.Mod(x, divisor))
        floored = b.Where(is_floor, whole, b.Sub(whole, 1))
        return b.Where(b.Equal(y, divisor), floored, b.Mul(x, y))  # x // 0 is 0, and x // -1 is -x
    rest = b.Mod(x, y, fmod=1)
    whole = b.Round(b.Div(b.Sub(x, rest), y))
    floored = b.Where(b.Less(b.Mul(b.Sign(rest), y), 0), b.Sub(whole, 1), whole)
    return b.Where(b.Equal(y, 0), b.Div(x, y), floored)


def _power(b: Builder, node: Node) -> str:
    """Of integers, by squaring, since runtimes take their own Pow through floats."""
    typed, exponent = _Typed(b, widened(node.dtype, ordered=False)), node.inputs[1]
    x, y = (b.cast(b[x], node.dtype, typed.dtype) for x in node.inputs)
    is_known = exponent.op in (LITERAL, SCALAR) and type(number_in(exponent)) is int
    bits = number_in(exponent).bit_length() if is_known else 8 * node.dtype.itemsize
    result, square = b.constant(1, typed.dtype), x
    for bit in range(bits or 1):
        is_clear = typed.Equal(typed.BitwiseAnd(y, np.array(1 << bit).astype(typed.dtype)), 0)
        result, square = b.Mul(result, typed.Where(is_clear, 1, square)), b.Mul(square, square)
    if node.dtype.kind == "i":  # a negative power is truncated towards zero
        is_fraction = b.And(typed.Less(y, 0), b.Not(typed.Equal(b.Abs(x), 1)))
        result = typed.Where(is_fraction, 0, result)
    return b.cast(result, typed.dtype, node.dtype)


def _saturated(b: Builder, x: str, old: DType, new: DType) -> str:
    """A float as an integer: NaN is 0, and what is out of range is the nearest that is not."""
    floats, wide = _Typed(b, widened(old)), widened(new, ordered=False)
    x, (low, high) = b.cast(x, old, floats.dtype), dtypes.INTEGER_RANGE[new]
    is_high = floats.GreaterOrEqual(x, float(high + 1))  # a power of two, and so exact
    inside = floats.Max(floats.Where(b.Or(is_high, b.IsNaN(x)), 0, x), float(low))
    highest, others = b.constant(high, new), b.cast(inside, floats.dtype, new)
    return b.cast(b.Where(is_high, *[b.cast(y, new, wide) for y in (highest, others)]), wide, new)


def _checked_index(b: Builder, index: str, length: str, turn: str) -> str:
    """Gather refuses an index past the end, so one before the start is moved there."""
    turned = b.Where(b.Less(index, 0), b.Add(index, turn), index)
    return b.Gather(b.Range(0, length, 1), b.Where(b.Less(turned, 0), length, turned))


def _shift(direction: str) -> Callable[..., str]:
    def rule(b: _Typed, x: str, y: str) -> str:
        """ONNX shifts only unsigned numbers, so a negative one has its bits flipped meanwhile."""
        cast, wide = b.builder.cast, _Typed(b.builder, dtypes.uint64)
        sign = b.Where(b.Less(x, 0), -1, 0) if direction == "RIGHT" and b.dtype.kind == "i" else 0
        bits, by = (cast(v, b.dtype, wide.dtype) for v in (b.BitwiseXor(x, sign), y))
        inside = cast(wide.Less(by, 64), bool_, wide.dtype)
        moved = wide.Mul(wide.BitShift(bits, wide.Min(by, 63), direction=direction), inside)
        return b.BitwiseXor(cast(moved, wide.dtype, b.dtype), sign)

    return rule


_LOGIC = {"and": "And", "or": "Or", "xor": "Xor", "invert": "Not"}
# For the primitives whose records have neither an ONNX op nor a formula.
_RULES: dict[str, Callable[..., str]] = {
    "negative": lambda b, x: b.Sub(0, x) if b.dtype.kind == "u" else b.Neg(x),
    "trunc": lambda b, x: b.Mul(b.Sign(x), b.Floor(b.Abs(x))),
    "log1p": _log1p,
    "expm1": _expm1,
    "sigmoid": _sigmoid,
    "softplus": lambda b, x: b.Add(b.Max(x, 0), _log1p(b, b.Exp(b.Neg(b.Abs(x))))),
    "scaled_exp": _scaled_exp,
    "signbit": _signbit,
    "copysign": _copysign,
    "hypot": _hypot,
    "atan2": _atan2,
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "shift_left": _shift("LEFT"),
    "shift_right": _shift("RIGHT"),
    "shield": lambda b, g, r: b.Where(b.And(b.Equal(g, 0), b.IsNaN(r)), 0, r),
}


def lower(b: Builder, node: Node) -> str:
    name, dtype, inputs = node.op.name, node.inputs[-1].dtype, [b[x] for x in node.inputs]
    if name == "check_index":
        return _checked_index(b, *inputs)
    if name == "pow" and dtype not in FLOATS:
        return _power(b, node)
    if name == "where" and dtype is float32 and _is_relu(*node.inputs):
        return b.Relu(inputs[2])  # which runtimes fuse into a convolution
    return _apply(b, name, inputs, dtype, node.dtype)


def _apply(b: Builder, name: str, inputs: list[str], dtype: DType, result: DType) -> str:
    """`dtype` is that of the last input."""
    op, wide = PRIMITIVES[name], widened(dtype, name != "where")
    if name == "cast" and dtype in FLOATS and result in dtypes.INTEGERS:
        return _saturated(b, inputs[0], dtype, result)
    if name == "cast":
        return b.cast(inputs[0], dtype, result)
    if name == "where":
        branches = [b.cast(x, dtype, wide) for x in inputs[1:]]
        return b.cast(b.Where(inputs[0], *branches), wide, dtype)
    if name in _LOGIC and dtype is bool_:
        return b.one(_LOGIC[name], *inputs)
    if name == "random_bits":
        raise Inexpressible("each run would draw the same numbers; for dropout, call model.eval()")
    if name in _RULES or op.onnx:
        inputs = [b.cast(x, dtype, wide) for x in inputs]
        y = _RULES[name](_Typed(b, wide), *inputs) if name in _RULES else b.one(op.onnx, *inputs)
        return y if op.result is bool_ else b.cast(y, wide, dtype)
    if op.formula is None:
        raise Inexpressible
    return _Writer(b).formula(op, inputs, dtype)


class _Writer(FormulaWriter[str]):
    def __init__(self, builder: Builder) -> None:
        self._builder = builder

    def constant(self, number: Any, dtype: DType) -> str:
        return self._builder.constant(number, dtype)

    def apply(self, name: str, operands: list[str], given: DType, dtype: DType) -> str:
        return _apply(self._builder, name, operands, given, dtype)

    def branch(self, condition: str, value: Callable[[], str], otherwise: str, dtype: DType) -> str:
        return self.apply("where", [condition, value(), otherwise], dtype, dtype)

    def loop(self, condition: Any, step: Any, state: list[str], dtypes: list[DType]) -> list[str]:
        raise Inexpressible


def _is_relu(condition: Node, taken: Node, x: Node) -> bool:
    if condition.op is not LESS_EQUAL or condition.inputs[:1] != (x,):
        return False
    return all(y.op is LITERAL and not literal_value(y) for y in (condition.inputs[1], taken))

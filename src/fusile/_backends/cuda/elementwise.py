"""Each elementwise primitive as a C expression: from a table here, or else from its record."""

import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusile._base.dtypes import (
    FLOATS,
    HALVES,
    INTEGER_RANGE,
    DType,
    bool_,
    canonical,
    float32,
    float64,
)
from fusile._graph.formula_writing import FormulaWriter, Rows
from fusile._graph.node import PRIMITIVES, topological
from fusile._graph.threefry import threefry

_ANY = {
    "where": "{0} ? {1} : {2}",
    "second": "{1}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "maximum": "{0} > {1} || {0} != {0} ? {0} : {1}",
    "minimum": "{0} < {1} || {0} != {0} ? {0} : {1}",
}
_FLOAT = {
    **_ANY,
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    "signbit": "signbit({0})",
    "sigmoid": "sigmoid({0})",
    "softplus": "softplus({0})",
    "scaled_exp": "scaled_exp({0}, {1})",
    "floor_divide": "float_quotient({0}, {1})",
    "remainder": "float_rest({0}, {1})",
    "multiply_add": "fma({0}, {1}, {2})",
    "product_error": "fma({0}, {1}, -({0} * {1}))",
    "shield": "{0} == 0 && {1} != {1} ? 0 : {1}",
}
# U is an unsigned type that is wide enough, since signed overflow is undefined.
_INTEGER = {
    **_ANY,
    **dict.fromkeys(["floor", "ceil", "trunc", "round"], "{0}"),
    "add": "{U}({0}) + {U}({1})",
    "subtract": "{U}({0}) - {U}({1})",
    "multiply": "{U}({0}) * {U}({1})",
    "negative": "0 - {U}({0})",
    "abs": "{0} < 0 ? 0 - {U}({0}) : {U}({0})",
    "signbit": "{0} < 0",
    "floor_divide": "floored_quotient({0}, {1})",
    "remainder": "floored_rest({0}, {1})",
    "truncate_divide": "truncated_quotient({0}, {1})",
    "pow": "whole_power({0}, {1})",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "invert": "~{0}",
    "shift_left": "u64({1}) < {bits} ? {U}({0}) << {1} : 0",
    "shift_right": "u64({1}) < {bits} ? {0} >> {1} : {0} < 0 ? -1 : 0",
    "count_ones": "__popcll(u{bits}({0}))",
    "leading_zeros": "__clzll(u{bits}({0})) - (64 - {bits})",
    "random_bits": "random_bits({0}, {1})",
}
_BOOL = _INTEGER | {"invert": "!{0}"}
_NATIVE_ADD = {
    "float": "float",
    "double": "double",
    "i32": "u32",
    "u32": "u32",
    "i64": "u64",
    "u64": "u64",
}
_FORMULA_CALL = re.compile(r"\bformula(\d)_(\w+)_(\w+)\(")
_CALLED_COST = 50  # a formula that costs this much is not inlined


def c_type(dtype: DType) -> str:
    if dtype in HALVES:
        return "u16"
    named = {bool_: "bool", float32: "float", float64: "double"}
    return named.get(dtype) or f"{dtype.kind}{8 * dtype.itemsize}"


def literal(value: Any, dtype: DType) -> str:
    """By its bits, so that nothing is rounded and infinities need no names."""
    data = value if isinstance(value, bytes) else dtype.type(value).tobytes()
    bits = int(np.frombuffer(data, f"u{dtype.itemsize}")[0])
    return f"bits_as<{c_type(dtype)}>({bits:#x}ull)"


def expression(name: str, operands: Sequence[str], given: DType, dtype: DType) -> str:
    """`given` is the dtype of the last operand, and `dtype` that of the result."""
    if name == "cast":
        return _cast(operands[0], given, dtype)
    if name == "bitcast":
        return f"bits_as<{c_type(dtype)}>({operands[0]})"
    if given in HALVES and name not in ("where", "second"):
        wide = [_cast(x, given, float32) for x in operands]
        return _cast(expression(name, wide, float32, float32), float32, dtype)
    forms = _FLOAT if given in FLOATS else _BOOL if given is bool_ else _INTEGER
    bits, op = 8 * given.itemsize, PRIMITIVES[name]
    if name in forms:
        text = forms[name].format(*operands, U=f"u{max(bits, 32)}", bits=bits)
    elif op.c and given in FLOATS:
        text = f"{op.c}({', '.join(operands)})"
    else:
        text = f"formula{len(operands)}_{name}_{given}({', '.join(operands)})"
    return f"{c_type(dtype)}({text})"


def formula_functions(source: str) -> list[str]:
    """The functions for the formulas that `source` calls, each after those that it calls."""
    calls = topological(
        _FORMULA_CALL.findall(source), lambda x: _FORMULA_CALL.findall(_function(*x)[1])
    )
    return ["\n".join(_function(*x)) for x in calls]


@functools.cache
def _function(arity: str, name: str, dtype_name: str) -> tuple[str, str]:
    """Its head and its body."""
    op, dtype, writer = PRIMITIVES[name], canonical(dtype_name), _Statements()
    operands = [f"x{k}" for k in range(int(arity))]
    result = writer.formula(op, operands, dtype)
    kind = "INLINE" if op.cost < _CALLED_COST else "__device__ __noinline__"
    parameters = ", ".join(f"{c_type(dtype)} {x}" for x in operands)
    head = f"{kind} {c_type(op.result or dtype)} formula{arity}_{name}_{dtype}({parameters})"
    return head, "\n".join(["{", *writer.lines, f"return {result}; }}"])


class _Statements(FormulaWriter[str]):
    def __init__(self) -> None:
        self.lines: list[str] = []

    def _variable(self, value: str, dtype: DType) -> str:
        name = f"t{len(self.lines)}"
        self.lines.append(f"{c_type(dtype)} {name} = {value};")
        return name

    def constant(self, number: Any, dtype: DType) -> str:
        is_plain = dtype is float64 and np.isfinite(number)  # which compiles much faster
        return f"({float(number).hex()})" if is_plain else literal(number, dtype)

    def apply(self, name: str, operands: list[str], given: DType, dtype: DType) -> str:
        return self._variable(expression(name, operands, given, dtype), dtype)

    def branch(self, condition: str, value: Callable[[], str], otherwise: str, dtype: DType) -> str:
        result = self._variable(otherwise, dtype)
        self.lines.append(f"if ({condition}) {{")
        self.lines.append(f"{result} = {value()}; }}")
        return result

    def loop(self, condition: Any, step: Any, state: list[str], dtypes: list[DType]) -> list[str]:
        names = list(map(self._variable, state, dtypes))
        self.lines.append("for (;;) {")
        going = condition(names)
        self.lines.append(f"if (!{going}) break;")
        changes = [f"{name} = {new};" for name, new in zip(names, step(names, going))]
        self.lines += [*changes, "}"]
        return names

    def sum(self, term: Callable[[list[str]], str], rows: Rows) -> str:
        result = self._variable("0", float64)
        table, k = f"{result}_rows", f"{result}_row"
        numbers = ", ".join(repr(x) for row in rows for x in row)
        self.lines.append(f"const double {table}[][{len(rows[0])}] = {{{numbers}}};")
        self.lines.append(f"#pragma unroll 1\nfor (int {k} = 0; {k} < {len(rows)}; {k}++) {{")
        value = term([f"{table}[{k}][{j}]" for j in range(len(rows[0]))])
        self.lines.append(f"{result} += {value}; }}")
        return result


def _cast(x: str, source: DType, dtype: DType) -> str:
    if source is dtype:
        return x
    if source in HALVES or dtype in HALVES:
        return f"from_{source}({x})" if source in HALVES else f"to_{dtype}({x})"
    if source in FLOATS and dtype in INTEGER_RANGE:
        least, most = (literal(n, dtype) for n in INTEGER_RANGE[dtype])
        return f"saturated({x}, {least}, {most})"
    return f"{c_type(dtype)}({x})"


def combiner(name: str, dtype: DType) -> str:
    kind = c_type(dtype)
    return f"[]({kind} x, {kind} y) {{ return {expression(name, 'xy', dtype, dtype)}; }}"


def atomic(name: str, place: str, value: str, dtype: DType) -> str:
    if name == "add" and (native := _NATIVE_ADD.get(c_type(dtype))):
        return f"atomicAdd(({native}*)&{place}, {native}({value}));"
    return f"atomically(&{place}, {value}, {combiner(name, dtype)});"


class _Word:
    """A u32 whose operators write C, so that both devices get their cipher from one function."""

    def __init__(self, text: str, lines: list[str]) -> None:
        self.name, self._lines = f"w{len(lines)}", lines
        lines.append(f"const u32 {self.name} = {text};")

    def _with(self, symbol: str, other: Any) -> "_Word":
        return _Word(f"{self.name} {symbol} {getattr(other, 'name', other)}", self._lines)

    __add__, __xor__, __or__, __lshift__, __rshift__ = (
        lambda self, other, symbol=symbol: self._with(symbol, other)
        for symbol in ("+", "^", "|", "<<", ">>")
    )


def random_bits_function() -> str:
    lines: list[str] = []
    parts = itertools.product(("key", "counter"), (0, 32))
    low, high = threefry(*[_Word(f"{name} >> {shift}", lines) for name, shift in parts])
    body = "\n".join([*lines, f"return u64({high.name}) << 32 | {low.name};"])
    return f"INLINE u64 random_bits(u64 key, u64 counter) {{\n{body}\n}}"

"""Writes LLVM IR as text, with values that support Python's operators."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fusile._backends.cpu.target import Target
from fusile._base.dtypes import FLOATS, SIGNED, DType, bool_, float32, float64, int32, int64

_ELEMENTS = {bool_: "i1", float32: "float", float64: "double"}
_SUFFIXES = {"float": "f32", "double": "f64"}


@functools.cache
def type_name(dtype: DType, lanes: int = 1) -> str:
    """Half floats are held as their 16 bits."""
    element = _ELEMENTS.get(dtype) or f"i{8 * dtype.itemsize}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def type_suffix(dtype: DType, lanes: int = 1) -> str:
    """The type, as it is spelled in the name of an intrinsic."""
    element = type_name(dtype)
    return ("" if lanes == 1 else f"v{lanes}") + _SUFFIXES.get(element, element)


def _operator(signed: str, unsigned: str, floating: str, swap: bool = False) -> Any:
    def apply(self: Value, other: Any) -> Value:
        a, b = (other, self) if swap else (self, other)
        if type(other) is not Value or other.lanes != self.lanes:
            a, b = self.code.align(a, b)
        op = floating if a.dtype in FLOATS else signed if a.dtype in SIGNED else unsigned
        return a.code.emit(bool_ if "cmp" in op else a.dtype, a.lanes, f"{op} {a}, {b.name}")

    return apply


class Value:
    """A scalar or a vector. Operators are LLVM's own: `//`, `%` and shifts have no guards."""

    __slots__ = ("code", "dtype", "lanes", "name")

    def __init__(self, code: Function, name: str, dtype: DType, lanes: int) -> None:
        self.code, self.name, self.dtype, self.lanes = code, name, dtype, lanes

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{type_name(self.dtype, self.lanes)} {self.name}"

    def like(self, number: Any) -> Value:
        return self.code.constant(number, self.dtype, self.lanes)

    def convert(self, instruction: str, dtype: DType) -> Value:
        """Apply one of LLVM's casts, such as `sext`, `fptrunc` or `bitcast`."""
        target = type_name(dtype, self.lanes)
        if target == self.type:
            return Value(self.code, self.name, dtype, self.lanes)
        return self.code.emit(dtype, self.lanes, f"{instruction} {self} to {target}")

    __add__, __radd__ = _operator("add", "add", "fadd"), _operator("add", "add", "fadd", True)
    __sub__, __rsub__ = _operator("sub", "sub", "fsub"), _operator("sub", "sub", "fsub", True)
    __mul__, __rmul__ = _operator("mul", "mul", "fmul"), _operator("mul", "mul", "fmul", True)
    __truediv__, __rtruediv__ = _operator("", "", "fdiv"), _operator("", "", "fdiv", True)
    __floordiv__, __mod__ = _operator("sdiv", "udiv", ""), _operator("srem", "urem", "")
    __and__, __or__ = _operator("and", "and", ""), _operator("or", "or", "")
    __xor__ = _operator("xor", "xor", "")
    __lshift__, __rshift__ = _operator("shl", "shl", ""), _operator("ashr", "lshr", "")
    __lt__ = _operator("icmp slt", "icmp ult", "fcmp olt")
    __le__ = _operator("icmp sle", "icmp ule", "fcmp ole")
    __gt__ = _operator("icmp sgt", "icmp ugt", "fcmp ogt")
    __ge__ = _operator("icmp sge", "icmp uge", "fcmp oge")
    equals = _operator("icmp eq", "icmp eq", "fcmp oeq")
    differs = _operator("icmp ne", "icmp ne", "fcmp une")

    def __neg__(self) -> Value:
        if self.dtype in FLOATS:
            return self.code.emit(self.dtype, self.lanes, f"fneg {self}")
        return 0 - self

    def __invert__(self) -> Value:
        return self ^ -1


class Variable:
    """A value that loops and branches may change. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self.code, self.dtype, self.lanes = initial.code, initial.dtype, initial.lanes
        self.slot = self.code.allocate(initial.type)
        self.set(initial)

    def get(self) -> Value:
        kind = type_name(self.dtype, self.lanes)
        return self.code.emit(self.dtype, self.lanes, f"load {kind}, ptr {self.slot}")

    def set(self, value: Value) -> None:
        self.code.write(f"store {value}, ptr {self.slot}")


class Function:
    """A function whose parameters are 64-bit integers, and which returns nothing."""

    def __init__(self, name: str, parameters: int, target: Target) -> None:
        self.name, self.target = name, target
        self.parameters = [Value(self, f"%p{k}", int64, 1) for k in range(parameters)]
        self.declarations: dict[str, None] = {}
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._count = 0
        self._known: dict[str, Value] = {}

    def text(self) -> str:
        return module_text([self])

    def definition(self) -> str:
        # Without the attribute, LLVM splits 512-bit vectors on processors that prefer 256.
        width = f'"min-legal-vector-width"="{8 * self.target.vector_bytes}"'
        head = f"define void @{self.name}({', '.join(map(str, self.parameters))}) nounwind {width}"
        body = [*self._allocations, *self._lines, "ret void"]
        return "\n".join([head + " {", *body, "}", ""])

    def fresh(self) -> str:
        self._count += 1
        return f"%v{self._count}"

    def write(self, line: str) -> None:
        self._lines.append(line)

    def emit(self, dtype: DType, lanes: int, instruction: str) -> Value:
        """The result of an instruction. A pure one that is still in scope is not repeated."""
        known = self._known.get(instruction)
        if known is not None:
            return Value(self, known.name, dtype, lanes)
        value = Value(self, self.fresh(), dtype, lanes)
        self._lines.append(f"{value.name} = {instruction}")
        if "ptr" not in instruction:
            self._known[instruction] = value
        return value

    def allocate(self, kind: str) -> str:
        """A pointer to stack memory for one value of an LLVM type."""
        name = self.fresh()
        self._allocations.append(f"{name} = alloca {kind}")
        return name

    def constant(self, number: Any, dtype: DType, lanes: int = 1) -> Value:
        if dtype is float32 or dtype is float64:
            text = "0x" + struct.pack(">d", float(dtype.type(number))).hex()
        elif dtype is bool_:
            text = "true" if number else "false"
        else:
            bits = 8 * dtype.itemsize
            whole = int(dtype.type(number).view("int16")) if dtype in FLOATS else int(number)
            text = str((whole + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1))
        name = text if lanes == 1 else f"splat ({type_name(dtype)} {text})"
        return Value(self, name, dtype, lanes)

    def sequence(self, numbers: Sequence[int], dtype: DType = int32) -> Value:
        """A constant vector of integers."""
        items = ", ".join(f"{type_name(dtype)} {n}" for n in numbers)
        return Value(self, f"<{items}>", dtype, len(numbers))

    def splat(self, x: Value, lanes: int) -> Value:
        if x.lanes == lanes:
            return x
        if not x.name.startswith("%"):
            return Value(self, f"splat ({x})", x.dtype, lanes)
        kind = type_name(x.dtype, lanes)
        one = self.emit(x.dtype, lanes, f"insertelement {kind} poison, {x}, i32 0")
        return self.shuffle(one, one, [0] * lanes)

    def shuffle(self, a: Value, b: Value, picks: Sequence[int]) -> Value:
        if len(picks) == 1:
            return self.emit(a.dtype, 1, f"extractelement {a}, i32 {picks[0]}")
        return self.emit(a.dtype, len(picks), f"shufflevector {a}, {b}, {self.sequence(picks)}")

    def align(self, *operands: Any) -> list[Value]:
        """Give values and Python numbers one width, and the numbers the values' dtype."""
        values = [x for x in operands if isinstance(x, Value)]
        lanes, dtype = max([x.lanes for x in values]), values[0].dtype
        return [
            self.splat(x, lanes) if isinstance(x, Value) else self.constant(x, dtype, lanes)
            for x in operands
        ]

    def select(self, condition: Value, a: Any, b: Any) -> Value:
        a, b = self.align(a, b)
        a, b = (self.splat(x, max(x.lanes, condition.lanes)) for x in (a, b))
        return self.emit(a.dtype, a.lanes, f"select {condition}, {a}, {b}")

    def call(self, name: str, dtype: DType, lanes: int, *arguments: Value) -> Value:
        """Call a pure function."""
        kind = type_name(dtype, lanes)
        self.declarations[f"declare {kind} @{name}({', '.join(x.type for x in arguments)})"] = None
        return self.emit(dtype, lanes, f"call {kind} @{name}({', '.join(map(str, arguments))})")

    def intrinsic(self, name: str, *operands: Any) -> Value:
        """Call an intrinsic whose operands and result have one type, such as `sqrt` or `smin`."""
        values = self.align(*operands)
        x = values[0]
        return self.call(f"llvm.{name}.{type_suffix(x.dtype, x.lanes)}", x.dtype, x.lanes, *values)

    def multiply_add(self, a: Any, b: Any, c: Any) -> Value:
        """a·b + c, rounded once where the processor can."""
        a, b, c = self.align(a, b, c)
        return self.intrinsic("fma", a, b, c) if self.target.has_fma else a * b + c

    def any(self, mask: Value) -> Value:
        if mask.lanes == 1:
            return mask
        return self.call(f"llvm.vector.reduce.or.v{mask.lanes}i1", bool_, 1, mask)

    @contextmanager
    def _block(self, label: str) -> Iterator[None]:
        outer = self._known
        self._known = dict(outer)
        self.write(f"{label[1:]}:")
        yield
        self._known = outer

    @contextmanager
    def when(self, condition: Value, rare: bool = False) -> Iterator[None]:
        inside, after = self.fresh(), self.fresh()
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if rare else ""
        self.write(f"br {condition}, label {inside}, label {after}{weights}")
        with self._block(inside):
            yield
        self.write(f"br label {after}\n{after[1:]}:")

    @contextmanager
    def region(self, repeats: bool = False) -> Iterator[Callable[[], None]]:
        """Gives a function that jumps to its end."""
        inside, after = self.fresh(), self.fresh()
        self.write(f"br label {inside}")
        with self._block(inside):
            yield lambda: self.write(f"br label {after}\n{self.fresh()[1:]}:")
        self.write(f"br label {inside if repeats else after}\n{after[1:]}:")

    @contextmanager
    def while_(self, condition: Callable[[], Value]) -> Iterator[None]:
        head, inside, after = self.fresh(), self.fresh(), self.fresh()
        self.write(f"br label {head}")
        with self._block(head):
            self.write(f"br {condition()}, label {inside}, label {after}\n{inside[1:]}:")
            yield
        self.write(f"br label {head}\n{after[1:]}:")

    @contextmanager
    def loop(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Value]:
        """Count upwards, as `range` does, at least once."""
        counter = Variable(start if isinstance(start, Value) else self.constant(start, int64))
        inside, after = self.fresh(), self.fresh()
        self.write(f"br label {inside}")
        with self._block(inside):
            index = counter.get()
            yield index
            counter.set(index + step)
            self.write(f"br {index + step < stop}, label {inside}, label {after}")
        self.write(f"{after[1:]}:")


def module_text(functions: Sequence[Function]) -> str:
    declarations = {line: None for function in functions for line in function.declarations}
    return "\n".join([*declarations, *(function.definition() for function in functions)])

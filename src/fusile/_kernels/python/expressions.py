"""Translates Python's expressions. Their arithmetic is that of tensors."""

from __future__ import annotations

import ast
import inspect
import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from fusile._base import dtypes
from fusile._base.dtypes import FLOATS, INTEGER_RANGE, DType, bool_, computed_in, int64
from fusile._kernels.builder import Builder, Place, Value
from fusile._kernels.errors import Refusal
from fusile._kernels.library import MATHS, power
from fusile._kernels.python.definition import Definition
from fusile._kernels.python.surroundings import Surroundings
from fusile._kernels.running import extent

_BITWISE = {ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"}
_SHIFTS = {ast.LShift: "shift_left", ast.RShift: "shift_right"}
_OPERATORS = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide"}
_OPERATORS |= (
    {ast.FloorDiv: "floor_divide", ast.Mod: "remainder", ast.Pow: "pow"} | _BITWISE | _SHIFTS
)
_COMPARISONS = {ast.Eq: "equal", ast.NotEq: "not_equal", ast.Lt: "less", ast.LtE: "less_equal"}
_MIRRORED = {ast.Gt: ast.Lt, ast.GtE: ast.LtE}
_MATHS = {getattr(math, name): MATHS[name] for name in MATHS if hasattr(math, name)}
_MATHS[math.gamma] = MATHS["tgamma"]
_TO_INTEGER = {math.floor: "floor", math.ceil: "ceil", math.trunc: "trunc", round: "round"}


class Array(NamedTuple):
    number: int
    name: str
    ndim: int


class Frame:
    def __init__(self, definition: Definition, path: tuple[Any, ...], label: int) -> None:
        self.definition, self.path, self.label = definition, path, label
        self.names: dict[Any, Any] = {}
        self.loops: list[tuple[int, int]] = []
        self.returns: int | None = None  # how many values, with 0 for one that is no tuple


class Expressions:
    """Translates Python's expressions: a syntax node of class K, by the method `_K`."""

    def __init__(self, real: DType, widths: dict[Any, DType], outside: Surroundings) -> None:
        """Python's floats are `real`. `widths` has the dtypes that variables are known to need."""
        self.code, self._real, self._widths = Builder(), real, widths
        self._frames: list[Frame] = []
        self._outside = outside

    def call(self, definition: Definition, arguments: dict[str, Any], site: Any = None) -> Any:
        raise NotImplementedError

    def _meaning(self, tree: Any) -> Any:
        try:
            with self.code.nested():
                method = getattr(self, f"_{type(tree).__name__}", None)
                if method is None:
                    raise Refusal(f"{type(tree).__name__} is not supported in a kernel")
                return method(tree)
        except Refusal as refusal:
            raise self._frames[-1].definition.error(tree, str(refusal)) from None

    def _value(self, tree: Any, dtype: DType | None = None) -> Value:
        return self._number(self._meaning(tree), dtype)

    def _number(self, found: Any, dtype: DType | None = None) -> Value:
        if type(found := self._lifted(found)) is not Value:
            raise Refusal("a number is needed here")
        return self.code.cast(found, dtype or found.dtype)

    def _lifted(self, x: Any) -> Any:
        if isinstance(x, bool | np.bool_):
            return self.code.literal(x, bool_)
        if isinstance(x, int | np.integer):
            if not -(2**63) <= x < 2**64:
                raise Refusal("this number is too large")
            return self.code.literal(x, int64 if x < 2**63 else dtypes.uint64)
        return self.code.literal(x, self._real) if isinstance(x, float | np.floating) else x

    def _whole(self, found: Any) -> Value:
        if self._number(found).dtype in FLOATS:
            raise Refusal("an integer is needed here")
        return self._number(found, int64)

    def _Constant(self, tree: ast.Constant) -> Any:
        return self._lifted(tree.value)

    def _Name(self, tree: ast.Name) -> Any:
        frame = self._frames[-1]
        if tree.id in frame.names:
            found = frame.names[tree.id]
            return self.code.load(found) if type(found) is Place else found
        if tree.id in frame.definition.assigned:
            raise Refusal(f"{tree.id!r} is used before it is assigned")
        if (found := self._outside.variable(frame.definition.function, tree.id)) is NotImplemented:
            raise Refusal(f"unknown name {tree.id!r}")
        if hasattr(found, "shape") and not isinstance(found, np.generic):
            raise Refusal(f"{tree.id!r} is an array from outside; pass it as an argument")
        return self._lifted(found)

    def _Attribute(self, tree: ast.Attribute) -> Any:
        owner = self._meaning(tree.value)
        if type(owner) is Array and tree.attr in ("shape", "size", "ndim"):
            sizes = {"size": self.code.length(owner.number), "ndim": self._lifted(owner.ndim)}
            return sizes.get(tree.attr, self._shape(owner))
        is_inside = type(owner) in (Array, Value)
        if is_inside or (found := self._outside.attribute(owner, tree.attr)) is NotImplemented:
            raise Refusal(f"there is no attribute {tree.attr!r} here")
        return self._lifted(found)

    def _shape(self, array: Array) -> tuple[Value, ...]:
        return tuple(self.code.given(extent(a, array.name), int64) for a in range(array.ndim))

    def _Tuple(self, tree: ast.Tuple) -> tuple[Any, ...]:
        return tuple(map(self._meaning, tree.elts))

    _List = _Tuple

    def _Subscript(self, tree: ast.Subscript) -> Any:
        owner = self._meaning(tree.value)
        if type(owner) not in (tuple, list):
            return self.code.load(self._element(owner, tree.slice))
        k = self._whole(self._meaning(tree.slice)).constant
        if k is None or not -len(owner) <= k < len(owner):
            raise Refusal(f"a sequence of {len(owner)} needs a constant index that is in range")
        return self._lifted(owner[int(k)])

    def _element(self, array: Any, key: Any) -> Place:
        if type(array) is not Array:
            raise Refusal("only an argument can be indexed, and only one that is never a number")
        found = self._meaning(key)
        indices = list(map(self._whole, found if type(found) is tuple else [found]))
        if len(indices) != array.ndim:
            raise Refusal(
                f"{array.name!r} has {array.ndim} axes, and is given {len(indices)} indices"
            )
        return self.code.element(array.number, indices, self._shape(array), wraps=True)

    def _common(self, *values: Value) -> DType:
        """A constant integer takes the others' dtype if it fits, as with tensors."""
        dtype = reduce(dtypes.promote, [x.dtype for x in values])
        firm = [x.dtype for x in values if x.constant is None or x.dtype is not int64]
        if firm and (narrow := reduce(dtypes.promote, firm)) in INTEGER_RANGE:
            low, high = INTEGER_RANGE[narrow]
            if all(low <= int(x.constant) <= high for x in values if x.dtype not in firm):
                return narrow
        return computed_in(dtype)

    def _alike(self, operands: Sequence[Any], floating: bool = False) -> list[Value]:
        values = list(map(self._number, operands))
        dtype = self._common(*values)
        return [
            self.code.cast(x, self._real if floating and dtype not in FLOATS else dtype)
            for x in values
        ]

    def _binary(self, operator: Any, a: Any, b: Any) -> Value:
        kind = type(operator)
        if kind not in _OPERATORS:
            raise Refusal("this operator is not supported in a kernel")
        a, b = self._alike([a, b], floating=kind is ast.Div)
        if a.dtype is bool_ and kind not in _BITWISE:
            a, b = self._whole(a), self._whole(b)
        if a.dtype in FLOATS and kind in (*_BITWISE, *_SHIFTS):
            raise Refusal("this operator needs integers")
        return (
            power(self.code.op, a, b) if kind is ast.Pow else self.code.op(_OPERATORS[kind], a, b)
        )

    def _BinOp(self, tree: ast.BinOp) -> Value:
        chain = [tree]  # a long sum leans to the left, and should not count as deep
        while isinstance(chain[-1].left, ast.BinOp):
            chain.append(chain[-1].left)
        found = self._meaning(chain[-1].left)
        for link in reversed(chain):
            found = self._binary(link.op, found, self._meaning(link.right))
        return found

    def _UnaryOp(self, tree: ast.UnaryOp) -> Value:
        if isinstance(tree.op, ast.Not):
            return self.code.op("invert", self._value(tree.operand, bool_))
        (x,) = self._alike([self._meaning(tree.operand)])
        if isinstance(tree.op, ast.Invert):
            self._whole(x)
            return self.code.op("invert", x)
        x = self._whole(x) if x.dtype is bool_ else x
        return self.code.op("negative", x) if isinstance(tree.op, ast.USub) else x

    def _IfExp(self, tree: ast.IfExp) -> Value:
        then, otherwise = (lambda x=x: self._value(x) for x in (tree.body, tree.orelse))
        return self.code.choose(self._value(tree.test, bool_), then, otherwise, self._common)

    def _BoolOp(self, tree: ast.BoolOp) -> Value:
        found = self._value(tree.values[0])
        for item in tree.values[1:]:
            ways = [lambda item=item: self._value(item), lambda found=found: found]
            then, otherwise = ways if isinstance(tree.op, ast.And) else ways[::-1]
            found = self.code.choose(self.code.cast(found, bool_), then, otherwise, self._common)
        return found

    def _Compare(self, tree: ast.Compare) -> Value:
        def rest(left: Any, k: int) -> Value:
            right, kind = self._meaning(tree.comparators[k]), type(tree.ops[k])
            pair = self._alike([right, left] if kind in _MIRRORED else [left, right])
            if (name := _COMPARISONS.get(_MIRRORED.get(kind, kind))) is None:
                raise Refusal("this comparison is not supported in a kernel")
            holds = self.code.op(name, *pair)
            if k + 1 == len(tree.ops):
                return holds
            with self.code.nested():
                return self.code.choose(
                    holds, lambda: rest(right, k + 1), lambda: holds, self._common
                )

        return rest(self._meaning(tree.left), 0)

    def _Call(self, tree: ast.Call) -> Any:
        function, args = self._meaning(tree.func), list(map(self._meaning, tree.args))
        keywords = {x.arg or "": self._meaning(x.value) for x in tree.keywords}
        if definition := Definition.of(function):
            try:
                bound = definition.signature.bind(*args, **keywords)
            except TypeError as problem:
                raise Refusal(str(problem)) from None
            bound.apply_defaults()
            return self.call(
                definition, {k: self._lifted(x) for k, x in bound.arguments.items()}, tree
            )
        is_builtin = inspect.isbuiltin(function) or inspect.isclass(function)
        found = self._builtin(function, args) if is_builtin and not keywords else None
        if found is None:
            raise Refusal(
                "this call is not supported: a kernel can use math, a few built-ins, and functions"
            )
        return found

    def _builtin(self, function: Any, args: list[Any]) -> Any:
        code = self.code
        if function in (min, max) and len(args) > 1:
            name = "minimum" if function is min else "maximum"
            return reduce(lambda a, b: code.op(name, a, b), self._alike(args))
        if function is pow and len(args) == 2:
            return self._binary(ast.Pow(), args[0], args[1])
        if function is math.log and len(args) == 2:
            return code.op("divide", *[code.op("log", x) for x in self._alike(args, floating=True)])
        if (
            function in _MATHS
            and function not in _TO_INTEGER
            and len(args) == _MATHS[function].arity
        ):
            return _MATHS[function].build(code.op, *self._alike(args, floating=True))
        if len(args) != 1:
            return None
        if function is len:
            sizes = self._shape(args[0])[:1] if type(args[0]) is Array else []
            return (
                self._lifted(len(args[0]))
                if type(args[0]) in (tuple, list)
                else next(iter(sizes), None)
            )
        (x,) = self._alike(args, floating=function in (float, math.degrees, math.radians))
        if function in _TO_INTEGER:
            return code.cast(code.op(_TO_INTEGER[function], x), int64)
        if function in (math.degrees, math.radians):
            return code.op("multiply", x, function(1))
        if function is abs:
            return code.op("abs", x)
        return (
            code.cast(x, {int: int64, bool: bool_, float: x.dtype}[function])
            if function in (int, bool, float)
            else None
        )

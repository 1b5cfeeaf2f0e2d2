"""Turns the table of operations into `torch`'s functions, and into methods and operators."""

from collections.abc import Iterable
from typing import Any

import fusile as fs
from fusile.compat.torch._calling import Function, are_variables, deliver, lifted, run
from fusile.compat.torch._ops import OPS, pointwise
from fusile.compat.torch._ops.table import NUMBERS, Op
from fusile.compat.torch._values import Tensor, Value
from fusile.compat.torch.autograd import _stochastic

FUNCTIONS: dict[str, Function] = {}
_COMPARISONS = ("eq", "ne", "gt", "ge", "lt", "le")
_PAIRED_IN_ORDER = {f"{name}_" for name in ("add", "sub", "mul", "div", "pow", *_COMPARISONS)}
_OPERATORS = {"truediv": "div", "div": "div", "floordiv": "div", "mod": "remainder"}
_OPERATORS |= {name: name for name in ("add", "sub", "mul", "pow", "matmul")}


def _named(function: Function, name: str) -> Function:
    function.__name__ = function.__qualname__ = name
    function.__module__ = __package__
    return function


def _giving(name: str, function: Function) -> Function:
    def call(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        result, operands, volatile = run(function, args, kwargs)
        as_variable = are_variables(name, operands)
        if out is not None:
            return deliver(result, out)
        if result is operands[0]._t:
            return operands[0]
        if as_variable and name in ("sum", "prod"):  # only a number is wider than its tensor
            result = result.astype(operands[0]._t.dtype, copy=False)
        value = lifted(result, as_variable, volatile)
        if as_variable and name in _stochastic.SCORES:
            _stochastic.note(value, name, args, kwargs)
        return value

    return _named(call, name)


def _in_place(name: str, function: Function) -> Function:
    def call(self: Value, *args: Any, **kwargs: Any) -> Value:
        if args and isinstance(last := args[-1], Value) and name in _PAIRED_IN_ORDER:
            args = (*args[:-1], _in_order(self, last))
        result, operands, _ = run(function, (self, *args), kwargs)
        are_variables(name, operands)
        if result.shape != self._t.shape:
            raise RuntimeError(f"{name} cannot write size {result.shape} into {self._t.shape}")
        self._change(lambda t: t.copy_(result), operands[1:])
        return self

    return _named(call, name)


def _in_order(target: Value, other: Value) -> Value:
    """A target cannot grow, so an operand with as many elements is paired in order."""
    mine, theirs = target._t.shape, other._t.shape
    if mine == theirs or target._t.size != other._t.size:
        return other
    return lifted(other._t.reshape(mine), other._is_variable, other._volatile)


def _reshaping(name: str) -> Function:
    def call(self: Any, *args: Any, **kwargs: Any) -> Value:
        if self._is_variable and not self._t.is_leaf:
            self._t, self._data = OPS[name].function(self._t, *args, **kwargs), None
        else:
            tensor = self.data if self._is_variable else self
            tensor._rebind(OPS[name].function(tensor._t, *args, **kwargs))
        return self

    return _named(call, f"{name}_")


def _function(name: str, entry: Op, method: Function) -> Function:
    """Until 0.1.5, the tensor for the result came first."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if not entry.tensors:
            if args and isinstance(args[0], Iterable) and not isinstance(args[0], list | tuple):
                args = (list(args[0]), *args[1:])
        elif len(args) > entry.tensors and isinstance(args[0], Tensor) and "out" not in kwargs:
            count = sum(isinstance(x, Value) for x in args)
            is_pair = count == 2 and name in _OPERATORS and isinstance(args[1], Value)
            if count == entry.tensors + 1 or is_pair:
                return method(*args[1:], out=args[0], **kwargs)
        return method(*args, **kwargs)

    return _named(call, name)


def _operator(method: Function, swapped: bool = False) -> Function:
    def operator(self: Value, other: Any) -> Any:
        if not isinstance(other, (Value, NUMBERS)):
            return NotImplemented
        return method(other, self) if swapped else method(self, other)

    return operator


def _add_operators(symbol: str, name: str, function: Function) -> None:
    method = _giving(name, function)
    setattr(Value, f"__{symbol}__", _operator(method))
    if name not in _COMPARISONS:
        setattr(Value, f"__r{symbol}__", _operator(method, swapped=True))
    if name not in (*_COMPARISONS, "matmul"):
        setattr(Value, f"__i{symbol}__", _operator(_in_place(f"{name}_", function)))


def _invert(x: fs.Tensor) -> fs.Tensor:
    if x.dtype != fs.uint8:
        raise TypeError(f"~ needs a ByteTensor, got {x.dtype}")
    return 1 - x


for _name, _entry in OPS.items():
    if _name.endswith("_"):
        setattr(Value, _name, _in_place(_name, _entry.function))
        continue
    setattr(Value, _name, _method := _giving(_name, _entry.function))
    FUNCTIONS[_name] = _function(_name, _entry, _method)
    if _entry.in_place:
        setattr(Value, f"{_name}_", _in_place(f"{_name}_", _entry.function))
for _name in ("t", "transpose", "squeeze", "unsqueeze"):
    setattr(Value, f"{_name}_", _reshaping(_name))
for _symbol, _name in (_OPERATORS | {x: x for x in _COMPARISONS}).items():
    _add_operators(_symbol, _name, OPS[_name].function)
for _name, _bitwise in pointwise.BITWISE.items():
    _add_operators(_name, _name, _bitwise)
_UNARY: dict[str, Any] = {"neg": fs.negative, "abs": fs.abs, "invert": _invert}
for _name, _unary in _UNARY.items():
    setattr(Value, f"__{_name}__", _giving(_name, _unary))

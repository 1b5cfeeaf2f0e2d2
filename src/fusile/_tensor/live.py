"""Stand-ins for the Python numbers and the arrays that `jit` fetches anew at each call."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fusile._base.dtypes import DType
from fusile._graph.node import SYMBOLIC, Node
from fusile._graph.sources import scalar


def derive(function: Callable[..., Any], *operands: Any) -> Any:
    """`function(*operands)`. If any is live, `jit` calls it anew each time, so it must be pure."""
    trace = next((x.trace for x in operands if type(x) is Live and x.trace.is_open), None)
    return function(*map(current, operands)) if trace is None else trace.derive(function, operands)


def _derived(function: Callable[..., Any], swap: bool = False, decides: bool = False) -> Any:
    def method(self: Live, *others: Any) -> Any:
        if not all(isinstance(x, int | float | np.number) for x in others):
            return NotImplemented
        result = derive(function, *((*others, self) if swap else (self, *others)))
        return plain(result) if decides else result

    return method


def _pinned(function: Callable[..., Any]) -> Any:
    return lambda self, *others: function(self.pinned(), *others)


class Live:
    """A number, such as a learning rate. Arithmetic on it is recorded, and redone at each call.

    Whatever needs the number itself, such as a branch or a shape, pins it: the trace is then
    reused only while that outcome is the same.
    """

    __slots__ = ("name", "trace", "value")

    def __init__(self, trace: Any, value: Any, name: str) -> None:
        self.trace, self.value, self.name = trace, value, name

    def pinned(self) -> Any:
        if self.trace.is_open:
            self.trace.pin(self)
        return self.value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance(x, float)` hold, as it does without `jit`."""
        return type(self.value)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.pinned(), name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self.value), (self.pinned(),)

    def __bool__(self) -> bool:
        return self != 0

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.asarray(self.pinned(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*map(plain, operands), **options)

    __add__, __radd__ = _derived(operator.add), _derived(operator.add, True)
    __sub__, __rsub__ = _derived(operator.sub), _derived(operator.sub, True)
    __mul__, __rmul__ = _derived(operator.mul), _derived(operator.mul, True)
    __truediv__, __rtruediv__ = _derived(operator.truediv), _derived(operator.truediv, True)
    __floordiv__, __rfloordiv__ = _derived(operator.floordiv), _derived(operator.floordiv, True)
    __mod__, __rmod__ = _derived(operator.mod), _derived(operator.mod, True)
    __pow__, __rpow__ = _derived(operator.pow), _derived(operator.pow, True)
    __and__, __rand__ = _derived(operator.and_), _derived(operator.and_, True)
    __or__, __ror__ = _derived(operator.or_), _derived(operator.or_, True)
    __xor__, __rxor__ = _derived(operator.xor), _derived(operator.xor, True)
    __lshift__, __rlshift__ = _derived(operator.lshift), _derived(operator.lshift, True)
    __rshift__, __rrshift__ = _derived(operator.rshift), _derived(operator.rshift, True)
    __neg__, __pos__ = _derived(operator.neg), _derived(operator.pos)
    __abs__, __invert__ = _derived(abs), _derived(operator.invert)
    __lt__, __le__ = _derived(operator.lt, decides=True), _derived(operator.le, decides=True)
    __gt__, __ge__ = _derived(operator.gt, decides=True), _derived(operator.ge, decides=True)
    __eq__, __ne__ = _derived(operator.eq, decides=True), _derived(operator.ne, decides=True)
    __float__, __int__, __index__ = _pinned(float), _pinned(int), _pinned(operator.index)
    __hash__, __repr__, __format__ = _pinned(hash), _pinned(repr), _pinned(format)
    __round__, __divmod__ = _pinned(round), _pinned(divmod)


class LiveArray:
    """An array of NumPy's or of another library's. As an operand it becomes an input.

    Code that reads its elements pins them all.
    """

    __slots__ = ("name", "trace", "value")

    def __init__(self, trace: Any, value: Any, name: str) -> None:
        self.trace, self.value, self.name = trace, value, name

    def pinned(self) -> Any:
        return self.trace.pin_array(self) if self.trace.is_open else self.value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "dtype"):
            return plain(self.trace.fetch(operator.attrgetter(name), self))
        if name in ("__array_interface__", "__array_struct__"):
            raise AttributeError(name)
        return getattr(self.pinned(), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.pinned(), dtype)

    __len__, __iter__, __getitem__ = _pinned(len), _pinned(iter), _pinned(operator.getitem)
    __bool__, __float__, __int__ = _pinned(bool), _pinned(float), _pinned(int)
    __index__, __repr__ = _pinned(operator.index), _pinned(repr)


def live_scalar(number: Any, dtype: DType) -> Node:
    """A number that `dtype` can hold, as a node that has no value if the number is live."""
    if type(number) is not Live or not number.trace.is_open:
        return scalar(current(number), dtype)
    node = scalar(number, dtype)
    node.flags = SYMBOLIC
    return node


def current(number: Any) -> Any:
    return number.value if type(number) is Live else number


def plain(number: Any) -> Any:
    """An ordinary Python value, which pins a live one, or those in a tuple."""
    if type(number) is tuple:
        return tuple(map(plain, number))
    return number.pinned() if type(number) is Live else number

"""Stand-ins for the numbers, sizes and arrays that `jit` fetches anew at each call."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from fusile._base.dtypes import DType
from fusile._graph.dims import Dim, maximum, minimum
from fusile._graph.node import SYMBOLIC, Node
from fusile._graph.sources import scalar

_T = TypeVar("_T")


def derive(function: Callable[..., Any], *operands: Any) -> Any:
    """`function(*operands)`. If any is live, `jit` calls it anew each time, so it must be pure."""
    trace = next((x.trace for x in operands if is_live(x) and x.trace.is_open), None)
    return function(*map(current, operands)) if trace is None else trace.derive(function, operands)


def _derived(function: Callable[..., Any], swap: bool = False, decides: bool = False) -> Any:
    def method(self: Live, *others: Any) -> Any:
        if not all(isinstance(x, int | float | np.number) for x in others):
            return NotImplemented
        result = derive(function, *((*others, self) if swap else (self, *others)))
        return plain(result) if decides else result

    return method


def _specialised(function: Callable[..., Any]) -> Any:
    return lambda self, *others: function(self.specialised(), *others)


class Live:
    """A number, such as a learning rate. Arithmetic on it is recorded, and redone at each call.

    Whatever needs the number itself, such as a branch or a shape, specialises it: the trace is then
    reused only while that outcome is the same.
    """

    def __init__(self, trace: Any, value: Any, name: str) -> None:
        self.trace, self.value, self.name = trace, value, name

    def specialised(self) -> Any:
        if self.trace.is_open:
            self.trace.specialise(self)
        return self.value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance(x, float)` hold, as it does without `jit`."""
        return type(self.value)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.specialised(), name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self.value), (self.specialised(),)

    def __bool__(self) -> bool:
        return self != 0

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.asarray(self.specialised(), dtype)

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
    __float__, __int__, __index__ = (
        _specialised(float),
        _specialised(int),
        _specialised(operator.index),
    )
    __hash__, __repr__, __format__ = _specialised(hash), _specialised(repr), _specialised(format)
    __round__, __divmod__ = _specialised(round), _specialised(divmod)


def _compared(relation: Callable[[Any, Any], bool], test: Callable[[Any, Any], bool]) -> Any:
    """`test(sizes, a - b)` answers `relation(a, b)` for the `Sizes` of a trace."""
    general = _derived(relation, decides=True)

    def method(self: LiveSize, other: Any) -> Any:
        if type(other) is not int and type(other) is not LiveSize:
            return general(self, other)
        difference = self - other
        return (
            relation(difference, 0) if type(difference) is int else test(self.symbols, difference)
        )

    return method


def _dividing(function: Callable[[Any, Any], Any], swap: bool = False) -> Any:
    """A polynomial division may cancel a divisor that could be zero."""
    unchecked = getattr(Dim, f"__{'r' * swap}{function.__name__}__")

    def method(self: LiveSize, other: Any) -> Any:
        a, b = (other, self) if swap else (self, other)
        if type(b) is LiveSize and type(a) in (int, LiveSize):
            if not b:
                raise ZeroDivisionError("integer division or modulo by zero")
            simpler = self.symbols.simplified(a), self.symbols.simplified(b)
            if simpler[0] is not a or simpler[1] is not b:
                return function(*simpler)
        return unchecked(self, other)

    return method


class LiveSize(Dim, Live):
    """An integer that is a polynomial of the lengths that vary. Shapes may hold these.

    Comparing it makes a guard, and whatever needs the number itself specialises it. The engine's
    caches hash shapes, so there alone a hash does not: in a set or as a key, it then equals only
    itself.
    """

    symbols: Any  # the trace's `Sizes`
    counted: tuple[Any, ...] | None = None  # the shape, if this is `x.size`, which can be called

    trace = property(lambda self: self.symbols.trace)
    name = property(lambda self: self.symbols.name_of(self))

    def specialised(self) -> int:
        self.symbols.specialise(self)
        return self.value

    def with_number(self, function: Callable[[Any, Any], Any], other: Any, swap: bool) -> Any:
        return _derived(function, swap)(self, other)

    def counting(self, shape: tuple[Any, ...]) -> LiveSize:
        """A twin of this size that stands for `x.size`, where `x` has that shape."""
        if shape not in self._results:  # which keeps it alive, as every dim is
            twin = self._results[shape] = LiveSize(self.symbols, self.terms, self.value)
            twin.counted = shape
        return self._results[shape]

    def __pow__(self, other: Any, *modulus: Any) -> Any:
        if type(other) is int and 0 <= other <= 4 and not modulus:
            return math.prod([self] * other)
        return _derived(pow if modulus else operator.pow)(self, other, *modulus)

    def __hash__(self) -> int:
        is_engines = self.symbols.is_engines(sys._getframe(1).f_code)
        return object.__hash__(self) if is_engines else hash(self.specialised())

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    __floordiv__, __mod__ = _dividing(operator.floordiv), _dividing(operator.mod)
    __rfloordiv__, __rmod__ = _dividing(operator.floordiv, True), _dividing(operator.mod, True)
    __eq__ = _compared(operator.eq, lambda sizes, x: sizes.is_zero(x))
    __ne__ = _compared(operator.ne, lambda sizes, x: not sizes.is_zero(x))
    __ge__ = _compared(operator.ge, lambda sizes, x: sizes.is_not_negative(x))
    __gt__ = _compared(operator.gt, lambda sizes, x: sizes.is_not_negative(x - 1))
    __le__ = _compared(operator.le, lambda sizes, x: sizes.is_not_negative(-x))
    __lt__ = _compared(operator.lt, lambda sizes, x: not sizes.is_not_negative(x))
    __repr__ = Live.__repr__


def smaller(a: Any, b: Any) -> Any:
    """`min` of two sizes. For symbolic ones it is a formula, where `min` would make a guard."""
    return min(a, b) if type(a) is type(b) is int else _extreme(min, minimum, a, b)


def larger(a: Any, b: Any) -> Any:
    """`max` of two sizes, without a guard."""
    return max(a, b) if type(a) is type(b) is int else _extreme(max, maximum, a, b)


def _extreme(function: Any, formula: Any, a: Any, b: Any) -> Any:
    if type(gap := b - a) is int:
        return a if function(0, gap) == 0 else b
    if type(gap) is not LiveSize:
        return derive(function, a, b)
    for low, high in (a, b), (b, a):
        if gap.symbols.proves(high - low):
            return low if function is min else high
    return formula(a, b)


class LiveArray:
    """An array of NumPy's or of another library's. As an operand it becomes an input.

    Code that reads its elements specialises them all.
    """

    __slots__ = ("name", "trace", "value")

    def __init__(self, trace: Any, value: Any, name: str) -> None:
        self.trace, self.value, self.name = trace, value, name

    def specialised(self) -> Any:
        return self.trace.specialise_array(self) if self.trace.is_open else self.value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "dtype"):
            found = self.trace.fetch(operator.attrgetter(name), self)
            return tuple(map(live_size, found)) if name == "shape" else plain(found)
        if name in ("__array_interface__", "__array_struct__"):
            raise AttributeError(name)
        return getattr(self.specialised(), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.specialised(), dtype)

    __len__, __iter__, __getitem__ = (
        _specialised(len),
        _specialised(iter),
        _specialised(operator.getitem),
    )
    __bool__, __float__, __int__ = _specialised(bool), _specialised(float), _specialised(int)
    __index__, __repr__ = _specialised(operator.index), _specialised(repr)


LIVE = Live, LiveSize, LiveArray


def is_live(x: Any) -> bool:
    """Whether it is a live number, which may be a size."""
    return type(x) is Live or type(x) is LiveSize


def live_scalar(number: Any, dtype: DType) -> Node:
    """A number that `dtype` can hold, as a node that has no value if the number is live."""
    if not is_live(number) or not number.trace.is_open:
        return scalar(current(number), dtype)
    node = scalar(number, dtype)
    if type(number) is Live:  # a size is known, as in a concrete trace, and a read specialises it
        node.flags = SYMBOLIC
    return node


def live_size(number: Any) -> Any:
    """An integer as a size. A live one is symbolic if it has varied, or else specialised."""
    is_whole = is_live(number) and isinstance(number.value, int | np.integer)
    if not is_whole or not number.trace.is_open:
        return operator.index(number)
    return number + 0 if type(number) is LiveSize else number.trace.sizes.size_of(number)


def distinct(items: Iterable[_T]) -> list[_T]:
    """Sizes or shapes without repeats. A set alone would tell equal symbolic ones apart."""
    found: list[_T] = []
    for item in dict.fromkeys(items):
        if item not in found:
            found.append(item)
    return found


def current(number: Any) -> Any:
    return number.value if is_live(number) else number


def plain(number: Any) -> Any:
    """An ordinary Python value, which specialises a live one, or those in a tuple."""
    if type(number) is tuple:
        return tuple(map(plain, number))
    return number.specialised() if is_live(number) else number

"""The symbolic sizes of one trace: which lengths get a symbol, and what is assumed about them.

A symbol is a variable of the script. A comparison is answered from the present values, and becomes
a guard unless it can be proved. So the trace takes the path that a concrete one would, and builds
the same graph, at every size that passes its guards.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from types import CodeType
from typing import TYPE_CHECKING, Any

import numpy as np

from fusile._base.errors import describe, user_site
from fusile._graph.dims import Symbols
from fusile._graph.indexing import TINY_AXIS
from fusile._graph.node import Shape, topological
from fusile._tensor.live import Live, LiveSize, larger, smaller
from fusile._tensor.storage import TensorBase
from fusile._transforms.jit.proofs import is_never_negative
from fusile._transforms.jit.python.layers import is_engines
from fusile._transforms.jit.script import PACKERS, Origin

if TYPE_CHECKING:
    from fusile._transforms.jit.trace import Trace

MOST_REMEMBERED = 1 << 16  # lengths and integers, for one function

shape_of = vars(TensorBase)["shape"].fget  # to which no subclass can give another meaning

# What these functions do to integers, done to symbolic sizes without a guard.
EXACT: dict[Any, Callable[..., Any]] = {
    **{f: f for f in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)},
    **{f: f for f in (operator.neg, sum, math.prod, *PACKERS.values())},
    **dict.fromkeys([int, operator.index, operator.pos, math.floor, math.ceil], lambda x: x),
    min: lambda *x: functools.reduce(smaller, x if x[1:] else x[0]),
    max: lambda *x: functools.reduce(larger, x if x[1:] else x[0]),
    abs: lambda x: larger(x, -x),
    divmod: lambda a, b: (a // b, a % b),
    operator.getitem: operator.getitem,
    np.prod: lambda x: math.prod(x) if type(x) in (tuple, list) else x,
}


@dataclass
class History:
    """The lengths and integers that a function's traces have met, and which of them have changed.

    They are known by their labels. That is only a hint: guards decide whether a trace fits.
    """

    latest: dict[Hashable, int] = field(default_factory=dict)
    changed: set[Hashable] = field(default_factory=set)

    def note(self, key: Hashable, value: int) -> bool:
        """Whether the value differs from the one that was noted before it."""
        if differs := self.latest.get(key, value) != value:
            self.changed.add(key)
        if differs or len(self.latest) < MOST_REMEMBERED:
            self.latest[key] = value
        return differs


class Sizes(Symbols):
    """With no `history`, nothing from outside becomes a symbol."""

    def __init__(self, trace: Trace, history: History | None) -> None:
        super().__init__(LiveSize)
        self.trace, self._history = trace, history
        self.symbol_names: list[str] = []
        self.labels: dict[str, str] = {}  # of the numbers from outside, by name
        self.has_varied = False  # whether any size is other than in the trace before
        self.is_specialised = False  # whether a guard leaves a size with just one value
        self._met: Counter[str] = Counter()
        self._is_varying: dict[str, bool] = {}  # by name
        self._by_value: dict[int, Any] = {}
        self._by_name: dict[str, Any] = {}
        self._names: dict[Any, str] = {}  # by terms
        self._ranges: dict[Any, list[float]] = {}  # what guards have left, by terms but a constant
        self._answers: dict[Any, bool] = {}

    def close(self) -> None:
        """Keep only the polynomials, which a recording needs."""
        self._history = None
        for table in self.labels, self._is_varying, self._by_name, self._names, self._answers:
            table.clear()

    # Symbols

    def shape_for(self, name: str, label: str, shape: Shape) -> Shape:
        """The shape that the trace sees, for the tensor that has this name in the script."""
        if self._history is None:
            return shape
        script, key, found = self.trace.script, self._key(label), []
        follows_sizes = Origin.SIZES in script.origin(name)
        for axis, n in enumerate(shape):
            if (self._has_changed((*key, axis), n) or follows_sizes) and n > TINY_AXIS:
                if n not in self._by_value:
                    self.new_symbol(script.item(script.call(shape_of, name), axis), TINY_AXIS + 1)
                n = self._by_value[n]  # a replay compares the whole shape with its symbols
            found.append(n)
        return tuple(found)

    def _has_changed(self, key: Hashable, value: int) -> bool:
        assert self._history is not None
        self.has_varied |= self._history.note(key, value)
        return key in self._history.changed

    def _key(self, label: str) -> tuple[str, int]:
        self._met[label] += 1
        return label, self._met[label]

    def new_symbol(self, name: str, least: Any) -> LiveSize:
        """A symbol for an integer of the script's."""
        script = self.trace.script
        symbol = self.symbol(value := int(script.values[name]), least, name)
        if least is not None:
            script.require(f"{name} >= {least}", f"a size fell below {least}")
        if value > TINY_AXIS:
            self._by_value.setdefault(value, symbol)
        self.symbol_names.append(name)
        self._names[symbol.terms] = self._named(name, symbol)
        return symbol

    def size_of(self, number: Live) -> Any:
        """A live integer as a size: symbolic if what it comes from varies, or else specialised."""
        script = self.trace.script
        order = topological([number.name], self._operands)
        leaves = [x for x in order if not self._operands(x) and not script.is_constant(x)]
        if not sum(map(self._varies, leaves)):
            return operator.index(number.specialised())
        values: dict[str, Any] = {}
        for name in order:
            if operands := self._operands(name):
                values[name] = EXACT[script.calls[name][0]](*map(values.__getitem__, operands))
            else:
                values[name] = self._leaf(name)
        return values[number.name]

    def _operands(self, name: str) -> tuple[str, ...]:
        """Those of a variable that is an exact function of integers."""
        script = self.trace.script
        if name in self._by_name or name not in script.calls:
            return ()
        function, operands = script.calls[name]
        is_exact = isinstance(function, Hashable) and function in EXACT
        return operands if is_exact and all(map(self._is_whole, operands)) else ()

    def _is_whole(self, name: str) -> bool:
        """Whether it is an integer, or a tuple or a list of them that the call made."""
        kind = type(self.trace.script.values[name])
        return bool(self._operands(name)) if kind in (tuple, list) else kind in (int, np.int64)

    def _varies(self, name: str) -> bool:
        if name not in self._is_varying:
            script = self.trace.script
            origin, varies = script.origin(name), False
            if self._history is not None and Origin.OUTSIDE in origin:
                key = self._key(self.labels.get(name, "a number"))
                varies = self._has_changed(key, int(script.values[name]))
            self._is_varying[name] = varies or Origin.SIZES in origin
        return self._is_varying[name]

    def _leaf(self, name: str) -> Any:
        if name in self._by_name:
            return self._by_name[name]
        script = self.trace.script
        value = int(script.values[name])
        if script.is_constant(name):
            return value
        if not self._varies(name):
            return int(Live(self.trace, script.values[name], name))  # which specialises it
        own = name if type(script.values[name]) is int else script.call(int, name)
        if value in self._by_value and self.trace.is_for_replay:
            size = self._by_value[value]
            script.require(f"{own} == {size.name}", "two sizes that were equal now differ")
        else:
            size = self.new_symbol(own, self.least_of(own))
        self._by_name[name] = size
        return size

    def least_of(self, name: str) -> int | None:
        """The lower bound to guard, for an integer that is about to become a symbol."""
        return 0 if self.trace.script.values[name] >= 0 else None

    # The script

    def name_of(self, x: Any) -> str:
        """The script's variable for a size."""
        script = self.trace.script
        if type(x) is not LiveSize:
            return script.constant(x)
        if x.terms not in self._names:
            terms = ["*".join([str(n), *map(self._atom_name, m)]) for m, n in x.terms]
            self._names[x.terms] = self._named(script.let(" + ".join(terms), x.value), x)
        return self._names[x.terms]

    def _atom_name(self, k: int) -> str:
        function, operands = self.atoms[k][:2]
        if function is None:
            return operands[0]
        return self.trace.script.call(function, *map(self.name_of, operands))

    def _named(self, name: str, size: LiveSize) -> str:
        self._by_name[name] = size
        self.trace.script.origins[name] = Origin.SIZES
        return name

    def named(self, name: str) -> Any:
        """The size that one of the script's variables is known to be, or None."""
        return self._by_name.get(name)

    # Guards

    def simplified(self, x: Any) -> Any:
        """An equal size, by what the guards have shown."""
        return x

    def on_specialising(self, name: str) -> None:
        """Python uses another value that comes from the sizes, which the script guards."""

    def is_engines(self, code: CodeType) -> bool:
        """Whether this code knows that a size's hash does not tell its value."""
        return not self.trace.is_open or is_engines(code)

    def specialise(self, x: LiveSize) -> None:
        self.is_zero(x - x.value)

    def is_zero(self, x: LiveSize) -> bool:
        return self.answer(x, operator.eq)

    def is_not_negative(self, x: LiveSize) -> bool:
        return self.answer(x, operator.ge)

    def answer(self, x: LiveSize, relation: Callable[[Any, Any], bool]) -> bool:
        """`relation(x, 0)`."""
        if not self.trace.is_open:
            return relation(x.value, 0)
        if (key := (x.terms, relation)) not in self._answers:
            self._answers[key] = relation(x.value, 0)
            if not self.is_certain(x, relation):
                self._answers[key] = self.assume(x, relation)
        return self._answers[key]

    def is_certain(self, x: LiveSize, relation: Callable[[Any, Any], bool]) -> bool:
        """Whether the present answer is the only one that the guards so far allow."""
        if x.value < 0:
            return self.proves(-x - 1)
        if relation is operator.ge:
            return self.proves(x)
        if x.value:
            return self.proves(x - 1)
        return self.proves(x) and self.proves(-x)

    def proves(self, x: LiveSize) -> bool:
        """Whether `x >= 0` follows from the guards so far."""
        part, scale, constant = self._factored(x)
        low, high = self._ranges.get(part.terms, (-math.inf, math.inf))
        return scale * (low if scale > 0 else high) + constant >= 0 or is_never_negative(x)

    def _factored(self, x: LiveSize) -> tuple[LiveSize, int, int]:
        """`x` as `part * scale + constant`, so that guards on one part can be told alike."""
        terms = dict(x.terms)
        constant = terms.pop((), 0)
        scale = math.gcd(*terms.values()) * (1 if x.terms[-1][1] > 0 else -1)
        return self.polynomial({m: n // scale for m, n in terms.items()}), scale, constant

    def assume(self, x: LiveSize, relation: Callable[[Any, Any], bool]) -> bool:
        """Guard the present answer to `relation(x, 0)`, and give it."""
        answer = relation(x.value, 0)
        part, scale, constant = self._factored(x)
        if relation is operator.eq and constant % scale:
            return False
        if relation is operator.eq:
            condition = f"{'==' if answer else '!='} {-constant // scale}"
            low, high = (part.value, part.value) if answer else (-math.inf, math.inf)
        else:
            if not answer:
                scale, constant = -scale, -constant - 1
            bound = -(constant // scale) if scale > 0 else constant // -scale
            condition = f"{'>=' if scale > 0 else '<='} {bound}"
            low, high = (bound, math.inf) if scale > 0 else (-math.inf, bound)
        self._narrow(part, low, high)
        reason = f"a size at {describe(user_site())} is no longer {condition.removeprefix('== ')}"
        self.trace.script.require(f"{part.name} {condition}", reason)
        return answer

    def _narrow(self, part: LiveSize, low: Any, high: Any) -> None:
        known = self._ranges.setdefault(part.terms, [-math.inf, math.inf])
        known[:] = max(known[0], low), min(known[1], high)
        ((monomial, _), *others) = part.terms
        self.is_specialised |= known[0] == known[1] and all(n > 0 for _, n in part.terms)
        if not others and len(monomial) == 1 and low > -math.inf:
            atom = self.atoms[monomial[0]]
            if atom.least is None or atom.least < low:
                self.atoms[monomial[0]] = atom._replace(least=low)

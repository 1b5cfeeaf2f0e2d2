"""Symbolic sizes: integers that are known as polynomials of other sizes.

Arithmetic on a `Dim` gives a `Dim`, or an `int` where the symbols cancel. Equal polynomials are
one object. What a comparison means is left to subclasses: the compiler's answers from typical
sizes (`_compiler/sizes.py`), and a trace's records a guard.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

Monomial: TypeAlias = tuple[int, ...]  # a product of atoms, as their sorted numbers
Terms: TypeAlias = dict[Monomial, int]  # the coefficient of each monomial


class Atom(NamedTuple):
    """A variable of the polynomials: a symbol, or a function of sizes such as `//`."""

    function: Callable[..., Any] | None
    operands: tuple[Any, ...]  # for a symbol, whatever its maker wants to remember
    value: Any
    least: int | None  # a lower bound, if one is known


class _Results(NamedTuple):
    """The operand that stands for all the results of a function that has several."""

    atom: int


class Symbols:
    """Makes the dims of one graph, which are instances of `kind`."""

    def __init__(self, kind: type[Dim]) -> None:
        self.atoms: list[Atom] = []
        self._kind = kind
        self._dims: dict[tuple[tuple[Monomial, int], ...], Dim] = {}
        self._applied: dict[tuple[Any, ...], Any] = {}

    def symbol(self, value: int, least: int, *source: Any) -> Any:
        """A new unknown size, which is `value` for now and is never less than `least`."""
        return self._variable(Atom(None, source, value, least))

    def applied(self, function: Callable[[int, int], int], a: Any, b: Any, least: Any) -> Any:
        """`function(a, b)`, where it is not a polynomial of them."""
        key = (function, *[x.terms if isinstance(x, Dim) else x for x in (a, b)])
        if key not in self._applied:
            value = function(value_of(a), value_of(b))
            self._applied[key] = self._variable(Atom(function, (a, b), value, least))
        return self._applied[key]

    def results(self, function: Callable[..., Sequence[int]], operands: Sequence[Any]) -> list[Any]:
        """See `computed`."""
        key = (function, *[id(x) if isinstance(x, Dim) else (x,) for x in operands])
        if key not in self._applied:
            values, whole = function(*map(value_of, operands)), _Results(len(self.atoms))
            self.atoms.append(Atom(function, tuple(operands), values, None))
            parts = [Atom(operator.getitem, (whole, k), n, 0) for k, n in enumerate(values)]
            self._applied[key] = list(map(self._variable, parts))
        return self._applied[key]

    def _variable(self, atom: Atom) -> Any:
        self.atoms.append(atom)
        return self.polynomial({(len(self.atoms) - 1,): 1})

    def polynomial(self, terms: Terms) -> Any:
        key = tuple(sorted([term for term in terms.items() if term[1]]))
        if not key or not key[-1][0]:
            return terms.get((), 0)
        if key not in self._dims:
            value = sum([n * math.prod([self.atoms[k].value for k in m]) for m, n in key])
            self._dims[key] = self._kind(self, key, value)
        return self._dims[key]


def _terms(x: Dim | int) -> Iterable[tuple[Monomial, int]]:
    return x.terms if isinstance(x, Dim) else [((), x)]


def _sum(symbols: Symbols, a: Any, b: Any, sign: int = 1) -> Any:
    terms = dict(_terms(a))
    for monomial, n in _terms(b):
        terms[monomial] = terms.get(monomial, 0) + sign * n
    return symbols.polynomial(terms)


def _difference(symbols: Symbols, a: Any, b: Any) -> Any:
    return _sum(symbols, a, b, -1)


def _product(symbols: Symbols, a: Any, b: Any) -> Any:
    terms: Terms = defaultdict(int)
    for (first, m), (second, n) in itertools.product(_terms(a), _terms(b)):
        terms[tuple(sorted(first + second))] += m * n
    return symbols.polynomial(terms)


def _quotient(symbols: Symbols, a: Any, b: Any) -> Any:
    """Long division, and an atom for what is left over."""
    divisor, whole, rest = max(_terms(b), key=_degree), 0, a
    for _ in range(_MOST_DIVISION_STEPS):
        parts = (_term_quotient(x, divisor) for x in sorted(_terms(rest), key=_degree)[::-1])
        if (part := next(filter(None, parts), None)) is None:
            break
        step = symbols.polynomial(dict([part]))
        whole, rest = whole + step, rest - step * b
    if not isinstance(rest, Dim) and not (rest and isinstance(b, Dim)):
        return whole + (rest and rest // b)
    if is_provably_at_least(rest, 0) and is_provably_at_least(b - rest, 1):
        return whole
    if isinstance(b, Dim):
        least = 0 if is_provably_at_least(a, 0) and is_provably_at_least(b, 1) else None
        return symbols.applied(operator.floordiv, a, b, least)
    carried = dict(_terms(rest)).get((), 0) // b
    rest = rest - carried * b
    least = None if (lowest := lower_bound(rest)) is None or b < 0 else lowest // b
    return whole + carried + symbols.applied(operator.floordiv, rest, b, least)


_MOST_DIVISION_STEPS = 64


def _degree(term: tuple[Monomial, int]) -> tuple[int, Monomial]:
    return len(term[0]), term[0]


def _term_quotient(term: tuple[Monomial, int], divisor: tuple[Monomial, int]) -> Any:
    left = Counter(term[0])
    left.subtract(divisor[0])
    if not term[1] or term[1] % divisor[1] or min(left.values(), default=0) < 0:
        return None
    return tuple(sorted(left.elements())), term[1] // divisor[1]


def _remainder(symbols: Symbols, a: Any, b: Any) -> Any:
    return a - a // b * b


def _operator(function: Callable[..., Any], swap: bool = False) -> Callable[[Dim, Any], Any]:
    def method(self: Dim, other: Any) -> Any:
        if type(other) is not int and type(other) is not type(self):
            return self.with_number(_PLAIN[function], other, swap)
        key = (method, other) if type(other) is int else (method, None, id(other))
        if (found := self._results.get(key)) is None:
            operands = (other, self) if swap else (self, other)
            found = self._results[key] = function(self.symbols, *operands)
        return found

    return method


_PLAIN: dict[Any, Any] = {_sum: operator.add, _difference: operator.sub, _product: operator.mul}
_PLAIN |= {_quotient: operator.floordiv, _remainder: operator.mod}


class Dim:
    """A size that is not a constant. `value` is what it is for its symbols' present values."""

    __slots__ = ("_results", "symbols", "terms", "value")

    def __init__(self, symbols: Symbols, terms: tuple[tuple[Monomial, int], ...], value: int):
        self.symbols, self.terms, self.value = symbols, terms, value
        self._results: dict[Any, Any] = {}

    def with_number(self, function: Callable[[Any, Any], Any], other: Any, swap: bool) -> Any:
        """Arithmetic with anything but an `int` or a dim. If `swap`, that comes first."""
        return NotImplemented

    __add__ = __radd__ = _operator(_sum)
    __mul__ = __rmul__ = _operator(_product)
    __sub__, __rsub__ = _operator(_difference), _operator(_difference, swap=True)
    __floordiv__, __rfloordiv__ = _operator(_quotient), _operator(_quotient, swap=True)
    __mod__, __rmod__ = _operator(_remainder), _operator(_remainder, swap=True)

    def __neg__(self) -> Any:
        return self * -1

    def __repr__(self) -> str:
        def factor(k: int) -> str:
            function, operands = self.symbols.atoms[k][:2]
            return f"s{k}" if function is None else f"{function.__name__}{operands}"

        terms = ["*".join([str(n)] * (n != 1 or not m) + [*map(factor, m)]) for m, n in self.terms]
        return " + ".join(terms[::-1]).replace("+ -", "- ")


def value_of(x: Any) -> Any:
    return x.value if isinstance(x, Dim) else x


def total(sizes: Iterable[Any]) -> Any:
    """`sum`, without making each partial sum."""
    terms: Terms = defaultdict(int)
    symbols = None
    for x in sizes:
        symbols = x.symbols if isinstance(x, Dim) else symbols
        for monomial, n in _terms(x):
            terms[monomial] += n
    return terms[()] if symbols is None else symbols.polynomial(terms)


def computed(function: Callable[..., Sequence[int]], *operands: Any) -> Sequence[Any]:
    """The sizes that a pure function gives. Those operands that are not dims must be hashable."""
    symbols = next((x.symbols for x in operands if isinstance(x, Dim)), None)
    return function(*operands) if symbols is None else symbols.results(function, operands)


def lower_bound(x: Dim | int) -> int | None:
    """The least that it can be, if no growing atom can make it smaller."""
    if not isinstance(x, Dim):
        return x
    shifted: Terms = defaultdict(int)  # as a polynomial of each atom's excess over its bound
    for monomial, n in x.terms:
        bounds: list[Any] = [x.symbols.atoms[k].least for k in monomial]
        if None in bounds:
            return None
        for picks in itertools.product([False, True], repeat=len(monomial)):
            others = [bound for bound, is_picked in zip(bounds, picks) if not is_picked]
            shifted[tuple(itertools.compress(monomial, picks))] += n * math.prod(others)
    least = shifted.pop((), 0)
    return least if min(shifted.values()) >= 0 else None


def is_provably_at_least(x: Dim | int, bound: int) -> bool:
    return (least := lower_bound(x)) is not None and least >= bound


def _extreme(function: Callable[[int, int], int], a: Any, b: Any) -> Any:
    for small, large in (a, b), (b, a):
        if is_provably_at_least(large - small, 0):
            return small if function is min else large
    bounds = [x for x in map(lower_bound, (a, b)) if x is not None]
    least = max(bounds, default=None) if function is max else min(bounds) if bounds[1:] else None
    return (a if isinstance(a, Dim) else b).symbols.applied(function, a, b, least)


def minimum(a: Any, b: Any) -> Any:
    """`min` as a formula. The built-in one would pick a side by comparing."""
    return _extreme(min, a, b)


def maximum(a: Any, b: Any) -> Any:
    return _extreme(max, a, b)


def dims_in(x: Any) -> Iterator[Dim]:
    """Those in a nest of tuples, such as a shape or a node's attrs."""
    if isinstance(x, Dim):
        yield x
    elif isinstance(x, tuple):
        for item in x:
            yield from dims_in(item)


def substituted(x: Any, value: Callable[[Dim], Any]) -> Any:
    """A nest of tuples, with `value(dim)` in place of each dim."""
    if isinstance(x, Dim):
        return value(x)
    if isinstance(x, tuple):
        return tuple.__new__(type(x), [substituted(item, value) for item in x])
    return x


Operation: TypeAlias = tuple[Callable[..., Any], tuple[int, ...]]


class Formulas:
    """Computes some sizes from the values of their symbols, taken in the order of their making.

    Each step is a function and the places of its operands. Places count up through the symbols and
    the steps, and down from -1 through the constants.
    """

    def __init__(self, constants: Sequence[Any], steps: Sequence[Operation], places: Sequence[int]):
        self.constants, self.steps, self.places = constants, steps, places
        self._blank = [*[0] * len(steps), *constants[::-1]]
        self._steps = [(function, operator.itemgetter(*operands)) for function, operands in steps]

    @classmethod
    def of(cls, symbols: Symbols, sizes: Iterable[Any]) -> Formulas:
        writer = _Writer(symbols)
        places = list(map(writer.place, sizes))
        return cls(list(writer.constants), list(writer.steps), places)

    def __call__(self, symbols: Sequence[int]) -> list[int]:
        values = [*symbols, *self._blank]
        for k, (function, operands) in enumerate(self._steps, len(symbols)):
            values[k] = function(*operands(values))
        return list(map(values.__getitem__, self.places))


class _Writer:
    """Writes each step of some formulas once."""

    def __init__(self, symbols: Symbols) -> None:
        self.constants: dict[Any, int] = {}
        self.steps: dict[Operation, int] = {}
        self._atoms = symbols.atoms
        own = [k for k, atom in enumerate(symbols.atoms) if atom.function is None]
        self._products: dict[Monomial, int] = {(k,): place for place, k in enumerate(own)}
        self._dims: dict[int, int] = {}
        self._first = len(own)

    def place(self, x: Any) -> int:
        if type(x) is _Results:
            return self._product((x.atom,))
        if not isinstance(x, Dim):
            return self.constants.setdefault(x, -1 - len(self.constants))
        if id(x) not in self._dims:
            terms = [self._term(*term) for term in x.terms[::-1]]
            self._dims[id(x)] = functools.reduce(functools.partial(self._step, operator.add), terms)
        return self._dims[id(x)]

    def _step(self, function: Any, *operands: int) -> int:
        return self.steps.setdefault((function, operands), self._first + len(self.steps))

    def _term(self, monomial: Monomial, n: int) -> int:
        if not monomial:
            return self.place(n)
        product = self._product(monomial)
        return product if n == 1 else self._step(operator.mul, product, self.place(n))

    def _product(self, monomial: Monomial) -> int:
        if monomial not in self._products:
            step: tuple[Any, ...]
            if len(monomial) > 1:
                step = operator.mul, self._product(monomial[:-1]), self._product(monomial[-1:])
            else:
                function, operands = self._atoms[monomial[0]][:2]
                step = function, *map(self.place, operands)
            self._products[monomial] = self._step(*step)
        return self._products[monomial]

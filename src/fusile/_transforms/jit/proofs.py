"""Proves that a symbolic size is not negative, by bounding its quotients, minima and maxima."""

import operator
from typing import Any

from fusile._graph.dims import Dim, is_provably_at_least, lower_bound

_DEPTH = 12  # how many atoms one proof may replace


def is_never_negative(x: Any, depth: int = _DEPTH) -> bool:
    """True only if `x >= 0` for all values of its symbols. False says nothing."""
    if is_provably_at_least(x, 0):
        return True
    if not isinstance(x, Dim) or x.value < 0 or not depth:
        return False
    atoms = x.symbols.atoms
    last = max((k for monomial, _ in x.terms for k in monomial if atoms[k].function), default=None)
    if last is None or any(monomial.count(last) > 1 for monomial, _ in x.terms):
        return False
    factor, rest = _linear_in(x, last)
    function, (a, b) = atoms[last][:2]

    def holds_for(numerator: Any, denominator: int = 1) -> bool:
        """With the atom replaced by this fraction."""
        return is_never_negative(factor * numerator + rest * denominator, depth - 1)

    rises, falls = is_provably_at_least(factor, 0), is_provably_at_least(-factor, 0)
    if function is not operator.floordiv:  # it is one of its operands, and on one side of both
        either = any if (rises if function is max else falls) else all
        if either(map(holds_for, (a, b))):
            return True
    elif type(b) is int and b > 0 and (rises or falls) and holds_for(a - (b - 1) * rises, b):
        return True
    least = lower_bound(x.symbols.polynomial({(last,): 1}))
    return rises and least is not None and holds_for(least)


def _linear_in(x: Dim, atom: int) -> tuple[Any, Any]:
    """The polynomials for which `x` is `factor * atom + rest`."""
    factor = {tuple(k for k in m if k != atom): n for m, n in x.terms if atom in m}
    rest = {m: n for m, n in x.terms if atom not in m}
    return x.symbols.polynomial(factor), x.symbols.polynomial(rest)

"""Polynomials of nodes."""

from collections.abc import Sequence
from typing import NamedTuple

from fusile._graph.elementwise import Map
from fusile._graph.node import Node
from fusile._graph.sources import literal

_LONG = 10  # terms

# a·b + c, rounded once where the processor can.
MULTIPLY_ADD = Map(
    "multiply_add",
    lambda a, b, c: a * b + c,
    lambda g, y, a, b, c: g * b,
    lambda g, y, a, b, c: g * a,
    lambda g, y, a, b, c: g,
    formula=lambda a, b, c: a * b + c,
)


def horner(x: Node, coefficients: Sequence[float | Node]) -> Node:
    """The lowest power comes first."""
    *lower, total = [c if isinstance(c, Node) else literal(c, x.dtype) for c in coefficients]
    for coefficient in reversed(lower):
        total = MULTIPLY_ADD(total, x, coefficient)
    return total


class Polynomial(NamedTuple):
    """The coefficients of the powers of `x - centre`, lowest first."""

    coefficients: Sequence[float]
    centre: float = 0

    def __call__(self, x: Node) -> Node:
        t, terms = x - self.centre if self.centre else x, self.coefficients
        if len(terms) < _LONG:
            return horner(t, terms)
        # The even and the odd powers are two chains, which a processor runs side by side.
        square = t * t
        return horner(t, [*terms[:3], horner(square, terms[3::2]), horner(square, terms[4::2])])

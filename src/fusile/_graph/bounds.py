"""Interval arithmetic, which shows that many indices are in range without computing them."""

from collections.abc import Callable, Sequence
from functools import reduce

from fusile._base.dtypes import INTEGER_RANGE
from fusile._graph.dims import Dim, minimum
from fusile._graph.elementwise import ADD, CAST, MAXIMUM, MINIMUM, SUBTRACT, WHERE
from fusile._graph.heuristics import heuristic
from fusile._graph.node import SYMBOLIC, Kind, Node
from fusile._graph.sources import IOTA, LITERAL, SCALAR, literal_value

Bounds = tuple[int, int]  # the least and the greatest that an element may be

_DEPTH = 8
_BEYOND_SIZES = 1 << 62


def _least(ends: Sequence[int]) -> int:
    """`min`, which needs no guard for symbolic sizes."""
    sizes = [x for x in ends if isinstance(x, Dim)]
    if not sizes:
        return min(ends)
    least = min([x for x in ends if not isinstance(x, Dim)], default=_BEYOND_SIZES)
    if least <= -_BEYOND_SIZES:
        return least
    return reduce(minimum, sizes + [least] * (least < _BEYOND_SIZES))


def _most(ends: Sequence[int]) -> int:
    return -_least([-x for x in ends])


def bounds(node: Node, stored: Callable[[Node], Bounds | None], depth: int = _DEPTH) -> Bounds:
    """The least and the greatest value that the elements of an integer node may have.

    `stored` gives those of a node that is already computed, if that is cheap.
    """
    widest, op, inputs = INTEGER_RANGE[node.dtype], node.op, node.inputs
    if node.buffer is not None:
        return stored(node) or widest
    if op is IOTA:
        return 0, node.size - 1
    if op is LITERAL or (op is SCALAR and not node.flags & SYMBOLIC):
        return (value := int(literal_value(node)) if op is LITERAL else node.attrs), value
    is_passed_on = op is CAST or op.kind in (Kind.MOVE, Kind.ALIAS)
    operands = inputs[:1] if is_passed_on else inputs[1:] if op is WHERE else inputs
    is_known = is_passed_on or op in (WHERE, MINIMUM, MAXIMUM, ADD, SUBTRACT)
    if not (depth and is_known and operands and all(x.dtype in INTEGER_RANGE for x in operands)):
        return widest
    lows, highs = zip(*[bounds(x, stored, depth - 1) for x in operands])
    if op is SUBTRACT:
        low, high = lows[0] - highs[1], highs[0] - lows[1]
    elif op in (ADD, MINIMUM, MAXIMUM):
        combine: Callable[..., int] = {ADD: sum, MINIMUM: _least, MAXIMUM: _most}[op]  # type: ignore[assignment]
        low, high = combine(lows), combine(highs)
    else:
        low, high = _least(lows), _most(highs)
    return (low, high) if _fits(low, high, widest) else widest


@heuristic
def _fits(low: int, high: int, widest: Bounds) -> bool:
    """Or an element may wrap round."""
    return widest[0] <= low and high <= widest[1]

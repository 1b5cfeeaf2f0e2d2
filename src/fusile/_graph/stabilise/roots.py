"""The derivative at zero of a root r = sqrt(s), where s is a sum of squares.

The cotangent of s is g / 2r. At zero it is multiplied by zeros, so any finite number gives the
first derivatives. Second derivatives need the number itself: a smooth function of a distance, such
as a Gaussian or Matérn kernel, has g = 0 there, and by l'Hôpital's rule the limit is g'(r) / 2.
"""

import math

from fusile._base.dtypes import FLOATS
from fusile._graph.elementwise import (
    CAST,
    EQUAL,
    FLAT_AT_ZERO,
    SHIELDED,
    SQRT,
    cast,
    is_finite,
    where,
)
from fusile._graph.movement import expand
from fusile._graph.node import HISTORY, Kind, Node, mode, topological
from fusile._graph.reductions import SUM
from fusile._graph.sources import IDENTITY, VARIABLE
from fusile._graph.stabilise.structure import moved_like

# How many nodes of g are searched for r. What lies further back is multiplied by 0.
_REACH = 256


def vjp(g: Node, r: Node, s: Node) -> Node:
    """The cotangent of `s`, for the cotangent `g` of its root `r`."""
    if r.attrs != FLAT_AT_ZERO:
        return g * 0.5 / r
    is_zero = EQUAL(r, 0)
    found = g * 0.5 / where(is_zero, math.inf, r)
    history = g.flags & r.flags & mode.recording & HISTORY  # only then can it be differentiated
    rate = _derivative(g, r, cast(is_zero, r.dtype), history) if history else None
    return where(is_zero & is_finite(rate), rate * 0.5, found, SHIELDED) if rate else found


def _derivative(g: Node, r: Node, direction: Node, history: int) -> Node | None:
    """How `g` changes as `r` moves in `direction`, through elementwise operations and sums."""
    near, seen = [g], {g}
    for node in near:
        if node is not r and len(near) < _REACH and _is_followed(node):
            sources = [x for x in dict.fromkeys(node.inputs) if x.flags & history and x not in seen]
            near += sources
            seen.update(sources)
    tangents = {r: direction}
    for node in topological([g], lambda x: () if x is r else filter(seen.__contains__, x.inputs)):
        if node is not r and _is_followed(node) and (tangent := _tangent(node, tangents)):
            tangents[node] = expand(tangent, node.shape)
    return tangents.get(g)


def _is_followed(node: Node) -> bool:
    is_simple = node.op.kind in (Kind.MAP, Kind.MOVE) or node.op in (SUM, IDENTITY, VARIABLE)
    is_another_root = node.op is SQRT and node.attrs == FLAT_AT_ZERO
    return is_simple and not is_another_root and node.dtype in FLOATS and bool(node.inputs)


def _tangent(node: Node, tangents: dict[Node, Node]) -> Node | None:
    if node.op.kind is Kind.MAP and node.op is not CAST:  # each derivative is a plain factor
        pairs = zip(node.inputs, node.op.vjps)  # type: ignore[attr-defined]
        parts = [f(tangents[x], node, *node.inputs) for x, f in pairs if f and x in tangents]
        parts = list(filter(None, parts))
        return sum(parts[1:], parts[0]) if parts else None
    tangent = tangents.get(node.inputs[0])
    if tangent and node.op.kind is Kind.MOVE:
        return moved_like(node, tangent)
    return tangent and (SUM(tangent, node.attrs) if node.op is SUM else cast(tangent, node.dtype))


SQRT.vjps = (vjp,)

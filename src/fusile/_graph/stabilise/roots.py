"""A root r = sqrt(s) of a sum of squares: its range, and its derivative at zero.

Squares of float32 numbers may be out of range where the root is not, so they are taken in float64.

The cotangent of s is g / 2r. At zero it is multiplied by zeros, so any finite number gives the
first derivatives. Second derivatives need the number itself: a smooth function of a distance, such
as a Gaussian or Matérn kernel, has g = 0 there, and by l'Hôpital's rule the limit is g'(r) / 2.
"""

import math
from typing import Any

from fusile._base.dtypes import FLOATS, float32, float64
from fusile._graph.elementwise import (
    ABS,
    ADD,
    CAST,
    DIVIDE,
    EQUAL,
    FLAT_AT_ZERO,
    MULTIPLY,
    SHIELDED,
    SQRT,
    cast,
    is_finite,
    where,
)
from fusile._graph.heuristics import heuristic
from fusile._graph.matmul import MATMUL
from fusile._graph.movement import EXPAND, PERMUTE, RESHAPE, expand
from fusile._graph.node import EXPONENTIAL, HISTORY, Kind, Node, mode, topological, without_forms
from fusile._graph.reductions import SUM
from fusile._graph.sources import IDENTITY, VARIABLE
from fusile._graph.stabilise.structure import beneath, moved_like, passed, same, seen_from

# How many nodes of g are searched for r. What lies further back is multiplied by 0.
_REACH = 256
_DEPTH = 6  # of a sum of squares


def is_sum_of_squares(node: Node, depth: int = _DEPTH) -> bool:
    node = beneath(node, RESHAPE, PERMUTE, CAST, SUM)
    if not depth or len(node.inputs) != 2:
        return False
    a, b = node.inputs
    if node.op is ADD:
        return is_sum_of_squares(a, depth - 1) and is_sum_of_squares(b, depth - 1)
    if node.op is MATMUL:
        return node.shape[-2:] == (1, 1) and same(
            beneath(a, RESHAPE, PERMUTE), beneath(b, RESHAPE, PERMUTE)
        )
    if node.op is MULTIPLY:  # perhaps a weighted square, which may be written w * x * x
        factors = [*a.inputs, a] if a.op is MULTIPLY else [a]
        if any(same(beneath(x, ABS), beneath(b, ABS)) for x in factors):
            return True
        return is_sum_of_squares(a, depth - 1) or is_sum_of_squares(b, depth - 1)
    return node.op is DIVIDE and is_sum_of_squares(a, depth - 1)


def root_of_squares(s: Node) -> Node:
    """For norms and deviations. If `s` has a form, the root is left to take that."""
    if mode.strict or s.flags & EXPONENTIAL:
        return SQRT(s, attrs=None if mode.strict else FLAT_AT_ZERO)
    return length(s)


def length(s: Node) -> Node:
    """The root of a sum of squares, with no form."""
    with without_forms():
        wide = _widened(s) if s.dtype is float32 else None
        return cast(SQRT(wide or s, attrs=FLAT_AT_ZERO), s.dtype)


def _widened(node: Node) -> Node | None:
    """A sum of squares in float64, unless they are of all pairs, which that would slow down."""
    is_square = node.op is MATMUL or (
        node.op is MULTIPLY and not any(map(is_sum_of_squares, node.inputs))
    )
    if node.op is CAST or not is_sum_of_squares(node):
        return cast(node, float64)
    if is_square and any(map(_is_of_pairs, node.inputs)):
        return None
    wide = {x: cast(x, float64) if is_square else _widened(x) for x in node.inputs}
    if not all(wide.values()):
        return None
    inputs: Any = tuple([wide[x] for x in node.inputs])
    return seen_from(passed(node), Node(node.op, inputs, node.shape, float64, node.attrs))


@heuristic
def _is_of_pairs(node: Node) -> bool:
    node = beneath(node, ABS)
    is_binary = node.op.kind is Kind.MAP and len(node.inputs) == 2
    return is_binary and all(beneath(x, EXPAND).shape != node.shape for x in node.inputs)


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

"""The formulas next to 1, where a sum or a difference rounds away the digits that matter."""

import math

from fusile._graph import elementwise as maps
from fusile._graph.elementwise import ADD, EXP, EXPM1, NEGATIVE, SHIELDED, SIGMOID, SUBTRACT, where
from fusile._graph.node import EXPONENTIAL, Node, Primitive
from fusile._graph.stabilise.forms import form_of
from fusile._graph.stabilise.structure import beside_one, definition, number, same, under_movement
from fusile._graph.stabilise.traits import traits_of

_DEPTH = 3  # of the choices and blends that a complement is taken through


def argument(node: Node, op: Primitive) -> Node | None:
    """x, if `node` is op(x), or elements of it."""
    found, pick = under_movement(node)
    return pick(found.inputs[0]) if found.op is op and found.inputs else None


def one_plus(node: Node) -> tuple[Node, bool] | None:
    """x and False if `node` is 1 + x, or x and True if it is 1 - x."""
    found, pick = under_movement(node)
    x = beside_one(found)
    return (pick(x), found.op is SUBTRACT) if x else None


def exponent_of_one_plus(node: Node) -> Node | None:
    """x, if `node` is 1 + e^x."""
    found = one_plus(node)
    return argument(found[0], EXP) if found and not found[1] else None


def difference(node: Node) -> Node | None:
    """A node for e^x - 1, or for 1 less a probability, that does not cancel. Otherwise None."""
    a, b = node.inputs
    if number(b) == (-1 if node.op is ADD else 1) and (x := argument(a, EXP)):
        return EXPM1(x)
    if node.op is ADD:
        return EXPM1(x) if number(a) == -1 and (x := argument(b, EXP)) else None
    return complement(b) if number(a) == 1 else None


def complement(node: Node, depth: int = _DEPTH) -> Node | None:
    """1 - `node`, without the subtraction, if `node` is a probability that came from `exp`."""
    if not depth or not traits_of(node):
        return None
    found, pick = under_movement(node)
    op, inputs = found.op, found.inputs
    if not inputs:
        return None
    if op is EXP or op is SIGMOID:
        return -EXPM1(pick(inputs[0])) if op is EXP else SIGMOID(-pick(inputs[0]))
    if op is NEGATIVE:
        return (x := argument(pick(inputs[0]), EXPM1)) and EXP(x)
    if op is maps.WHERE:
        condition, a, b = map(pick, inputs)
        if (first := complement(a, depth - 1)) and (second := complement(b, depth - 1)):
            return where(condition, first, second, found.attrs)
    elif op is ADD and (terms := _blend(*inputs)):
        a, w, b, v = map(pick, terms)
        if (first := complement(a, depth - 1)) and (second := complement(b, depth - 1)):
            return first * w + second * v
    return None


def _blend(left: Node, right: Node) -> tuple[Node, Node, Node, Node] | None:
    """a, w, b and v, if the two terms are a·w and b·v, and one weight is 1 less the other."""
    factors: list[Node] = []
    for term in map(definition, (left, right)):
        if not term or term.op is not maps.MULTIPLY:
            return None
        factors += term.inputs if traits_of(term.inputs[0]) else term.inputs[::-1]
    a, w, b, v = factors
    for x, y in ((w, v), (v, w)):
        if (found := one_plus(x)) and found[1] and same(found[0], y):
            return a, w, b, v
    return None


def logarithm(node: Node) -> Node | None:
    """log(`node`) by `softplus` or `log1p`, if it is a sigmoid, 1 - e^x or 1 ± x. Else None."""
    if node.flags & EXPONENTIAL:
        if x := argument(node, SIGMOID):
            return -maps.SOFTPLUS(-x)
        if (negated := argument(node, NEGATIVE)) and (x := argument(negated, EXPM1)):
            return _log_of_one_minus_exp(x)
    found = one_plus(node)
    return found and log1p(-found[0] if found[1] else found[0])


def log1p(x: Node) -> Node:
    """log(1 + x), by a formula that does not overflow if x comes from an exponential."""
    traits = traits_of(x)
    if not traits:
        return maps.LOG1P(x)
    if m := argument(x, EXP):
        return maps.SOFTPLUS(m)
    if (negated := argument(x, NEGATIVE)) and (m := argument(negated, EXP)):
        return _log_of_one_minus_exp(m)
    if negated and (m := argument(negated, SIGMOID)):
        return -maps.SOFTPLUS(m)
    if traits.bounded:
        return maps.LOG1P(x)
    s, m = form_of(x).both()
    huge = maps.SCALED_EXP(s, m) > 1e18
    return where(huge, maps.LOG(s) + m, maps.LOG1P(maps.SCALED_EXP(s, m)), SHIELDED)


def _log_of_one_minus_exp(x: Node) -> Node:
    return where(x > -math.log(2), maps.LOG(-EXPM1(x)), maps.LOG1P(-EXP(x)), SHIELDED)

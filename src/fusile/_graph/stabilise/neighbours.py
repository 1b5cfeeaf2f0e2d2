"""The formulas next to 1, where a sum or a difference rounds away the digits that matter."""

import math

from fusile._graph import elementwise as maps
from fusile._graph.elementwise import ADD, EXP, EXPM1, NEGATIVE, SHIELDED, SIGMOID, SUBTRACT, where
from fusile._graph.node import EXPONENTIAL, Node, Primitive
from fusile._graph.stabilise.forms import form_of
from fusile._graph.stabilise.structure import number, under_movement
from fusile._graph.stabilise.traits import traits_of


def argument(node: Node, op: Primitive) -> Node | None:
    """x, if `node` is op(x), or elements of it."""
    found, pick = under_movement(node)
    return pick(found.inputs[0]) if found.op is op and found.inputs else None


def one_plus(node: Node) -> tuple[Node, bool] | None:
    """x and False if `node` is 1 + x, or x and True if it is 1 - x."""
    found, pick = under_movement(node)
    if (found.op is ADD or found.op is SUBTRACT) and found.inputs:
        a, b = found.inputs
        if number(a) == 1:
            return pick(b), found.op is SUBTRACT
        if number(b) == 1 and found.op is ADD:
            return pick(a), False
    return None


def exponent_of_one_plus(node: Node) -> Node | None:
    """x, if `node` is 1 + e^x."""
    found = one_plus(node)
    return argument(found[0], EXP) if found and not found[1] else None


def difference(node: Node) -> Node | None:
    """For a sum or a difference that has 1 on one side."""
    a, b = node.inputs
    if number(b) == (-1 if node.op is ADD else 1) and (x := argument(a, EXP)):
        return EXPM1(x)
    if node.op is ADD:
        return EXPM1(x) if number(a) == -1 and (x := argument(b, EXP)) else None
    if number(a) == 1 and (x := argument(b, EXP)):
        return -EXPM1(x)
    if number(a) == 1 and (x := argument(b, SIGMOID)):
        return SIGMOID(-x)
    return None


def logarithm(node: Node) -> Node | None:
    if node.flags & EXPONENTIAL:
        if x := argument(node, SIGMOID):
            return -maps.SOFTPLUS(-x)
        if (negated := argument(node, NEGATIVE)) and (x := argument(negated, EXPM1)):
            return _log_of_one_minus_exp(x)
    found = one_plus(node)
    return found and log1p(-found[0] if found[1] else found[0])


def log1p(x: Node) -> Node:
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

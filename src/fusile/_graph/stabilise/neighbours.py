"""Logarithms next to 1, and quotients next to 0, where rounding takes the digits that matter."""

import math

from fusile._graph import elementwise as maps
from fusile._graph.elementwise import ABS, EXP, EXPM1, NEGATIVE, SHIELDED, SIGMOID, where
from fusile._graph.node import EXPONENTIAL, Node, without_forms
from fusile._graph.special import ERFC
from fusile._graph.stabilise.algebra import SLIGHT
from fusile._graph.stabilise.complements import complement, from_one
from fusile._graph.stabilise.forms import form_of
from fusile._graph.stabilise.structure import (
    argument,
    number,
    one_plus,
    passed,
    same,
    under_movement,
)
from fusile._graph.stabilise.traits import traits_of


def exponent_of_one_plus(node: Node) -> Node | None:
    """x, if `node` is 1 + e^x."""
    found = one_plus(node)
    return argument(found[0], EXP) if found and not found[1] else None


def logarithm(node: Node) -> Node | None:
    """log(`node`) by `softplus` or `log1p`, if it is a sigmoid or may be next to 1. Else None."""
    if node.flags & EXPONENTIAL:
        if x := argument(node, SIGMOID):
            return -maps.SOFTPLUS(-x)
        if (negated := argument(node, NEGATIVE)) and (x := argument(negated, EXPM1)):
            return _log_of_one_minus_exp(x)
    found, pick = under_movement(node)
    if found.op is maps.WHERE and found.attrs == SHIELDED and found.inputs:
        condition, near, far = found.inputs  # as a complement is, that has a guard
        if rest := one_plus(far):
            written = maps.LOG1P(-rest[0] if rest[1] else rest[0])
            return pick(where(condition, _log_of_form(near), written, SHIELDED))
    if rest := one_plus(node):
        x = -rest[0] if rest[1] else rest[0]
        if traits_of(node) and from_one(found, thorough=True):
            return _log_of_sum(node, x)
        return log1p(x)
    if _flattens_at_one(found) and (small := complement(node, thorough=True)):
        return where(ABS(small) < 0.5, maps.LOG1P(-small), _log_of_form(node), SHIELDED)
    return None


def _flattens_at_one(node: Node) -> bool:
    """Whether it is a cosine, a cosh or the normal distribution function."""
    if node.op in (maps.MULTIPLY, maps.DIVIDE) and node.inputs:
        scaled = [x for x in node.inputs if number(x) is None]
        return len(scaled) == 1 and (scaled[0].op is ERFC or bool(one_plus(scaled[0])))
    return node.op in (maps.COS, maps.COSH)


def _log_of_sum(total: Node, x: Node) -> Node:
    """log(1 + x), where the `total` 1 + x has a form that is exact near 0."""
    form, small, is_low = form_of(total), form_of(x), x < -0.5
    with without_forms():
        x = small.value()  # as written, it too may have cancelled
        if form.spread > SLIGHT:
            return where(is_low, form.log(), maps.LOG1P(x), SHIELDED)
        s, m = form.both()
        return maps.LOG1P(where(is_low, s - 1, x, SHIELDED)) + where(is_low, m, 0)


def _log_of_form(x: Node) -> Node:
    form = form_of(x)
    with without_forms():
        return form.log()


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
    if negated and (rest := complement(negated, thorough=True)):
        return _log_of_sum(rest, x)
    if traits.bounded:
        return maps.LOG1P(x)
    s, m = form_of(x).both()
    huge = maps.SCALED_EXP(s, m) > 1e18
    return where(huge, maps.LOG(s) + m, maps.LOG1P(maps.SCALED_EXP(s, m)), SHIELDED)


def _log_of_one_minus_exp(x: Node) -> Node:
    near = _log_of_form(-EXPM1(x)) if traits_of(x) else maps.LOG(-EXPM1(x))
    return where(x > -math.log(2), near, maps.LOG1P(-EXP(x)), SHIELDED)


_SERIES_REACH = 0.1
# The Taylor coefficients of f(u) / u: enough for float64, within that reach.
SERIES = {
    EXPM1: [1 / math.factorial(k + 1) for k in range(11)],
    maps.LOG1P: [(-1) ** k / (k + 1) for k in range(17)],
    maps.SIN: [(k % 2 == 0) * (-1) ** (k // 2) / math.factorial(k + 1) for k in range(11)],
    maps.SINH: [(k % 2 == 0) / math.factorial(k + 1) for k in range(11)],
}


def quotient(node: Node, better: Node | None) -> Node | None:
    """f(c·x) / x, for an f that starts as its argument does, by its series near 0.

    As written its value is right, but the two terms of its slope cancel. Further out it is the
    node, or a `better` one.
    """
    top, x = node.inputs
    is_negated = top.op is NEGATIVE and bool(top.inputs)
    f = top.inputs[0] if is_negated else top
    if f.op not in SERIES or not f.inputs or (factors := _cofactors(f.inputs[0], x)) is None:
        return None
    passed(top)
    u = passed(passed(f).inputs[0])
    with without_forms():
        *lower, last = SERIES[f.op]
        series = u * last
        for coefficient in reversed(lower[1:]):
            series = u * (series + coefficient) if coefficient else u * series
        series = series + 1
        for factor in factors:
            series = -series if factor is None else series * factor
        is_near = (ABS(u) < _SERIES_REACH) & (ABS(u) > 0)
    written = better or node.with_inputs(node.inputs)
    return where(is_near, -series if is_negated else series, written, SHIELDED)


def _cofactors(u: Node, x: Node) -> list[Node | None] | None:
    """The factors of `u` besides `x`, with None for a minus sign, if it is a multiple of `x`."""
    if same(u, x):
        return []
    if u.op is NEGATIVE and u.inputs and (rest := _cofactors(u.inputs[0], x)) is not None:
        return [*rest, None]
    if u.op is maps.MULTIPLY and u.inputs:
        for a, b in (u.inputs, u.inputs[::-1]):
            if a.op is not maps.MULTIPLY and (rest := _cofactors(a, x)) is not None:
                return [*rest, b]
    return None

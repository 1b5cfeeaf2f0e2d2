"""Writes 1 - p, and the difference of two such p, without a subtraction that cancels.

Some complements replace the subtraction as it is built. The `thorough` ones, of tanh, erf and
softmax, are found only when a logarithm, a ratio or a root asks: those functions are activations,
whose users must not pay for digits that they do not need.
"""

from collections.abc import Callable
from typing import Any

from fusile._graph import elementwise as maps
from fusile._graph.elementwise import (
    ABS,
    ADD,
    DIVIDE,
    ERF,
    EXP,
    EXPM1,
    LOG1P,
    MULTIPLY,
    SHIELDED,
    SIGMOID,
    SUBTRACT,
    TANH,
    cast,
    where,
)
from fusile._graph.node import Node, Primitive, without_forms
from fusile._graph.reductions import CUMULATIVE_PROD, CUMULATIVE_SUM, PROD, SUM
from fusile._graph.sources import TWINNED
from fusile._graph.special import ERFC
from fusile._graph.stabilise.algebra import SLIGHT
from fusile._graph.stabilise.structure import (
    NUMBERS,
    argument,
    beside_one,
    definition,
    normalised_axes,
    number,
    one_plus,
    passed,
    same,
    under_movement,
)
from fusile._graph.stabilise.traits import Traits, traits_of

_DEPTH = 4  # of the ops that a complement is taken through
_AS_WRITTEN = "as written"  # the attrs of a difference for which there is nothing better
_SATURATING = TANH, ERF
_OFFSETS = 1, -1, 0.5

Rest = Callable[[Node], Node | None]  # gives the complement of an operand


def complement(node: Node, thorough: bool = False, depth: int = _DEPTH) -> Node | None:
    """1 - `node`, if it has a formula that keeps its digits."""
    found, pick = under_movement(node)
    rule = _RULES.get(found.op) or (_THOROUGH.get(found.op) if thorough else None)
    if not depth or not rule or not found.inputs:
        return None
    if found.op in _SIMPLE:  # only for the elements that are picked
        return rule(found, None, pick(found.inputs[0]))
    rest = rule(found, lambda x: complement(x, thorough, depth - 1), *found.inputs)
    if not rest and thorough and found.op is DIVIDE:
        rest = _of_softmax(found)
    return rest and pick(rest)


def may_cancel(a: Node, b: Node) -> bool:
    """A quick test, for every sum or difference of two ordinary nodes."""
    if b.op in NUMBERS and number(b) in _OFFSETS:
        return True
    return a.op in _SATURATING or (a.op in NUMBERS and number(a) in _OFFSETS)


def from_one(node: Node, thorough: bool = False) -> Node | None:
    """A better node for 1 - p, p - 1 or 1 + p."""
    a, b = node.inputs
    if node.op is ADD and b.op not in NUMBERS:
        a, b = b, a
    if b.op in NUMBERS and _may_have_complement(a):
        if number(b) == (-1 if node.op is ADD else 1):
            if x := argument(a, EXP):
                return EXPM1(x)
            return (rest := complement(a, thorough)) and -rest
        if node.op is ADD and number(b) == 1:
            return _of_negative(node, lambda x: complement(x, thorough), a, thorough)
    elif node.op is SUBTRACT and a.op in NUMBERS and _may_have_complement(b) and number(a) == 1:
        return complement(b, thorough)
    return None


def _may_have_complement(node: Node) -> bool:
    """Asked first, since under `jit` each look at a number is a guard."""
    op = under_movement(node)[0].op
    return op in _RULES or op in _THOROUGH


def exact_difference(node: Node) -> Node | None:
    """The best formula for a sum or a difference, for a consumer that asks for its form."""
    if node.attrs == _AS_WRITTEN:
        return None
    if found := from_one(node, thorough=True) or _offset_by_its_scale(node):
        return found
    a, b = node.inputs
    if node.op is not SUBTRACT or not (_is_probability(a) and _is_probability(b)):
        return None
    far = SUBTRACT(a, b, attrs=_AS_WRITTEN)
    ends = [(a, b)]
    if a.op in _SATURATING and b.op is a.op:  # these are odd, so -1 is as near as 1 is
        ends.append(tuple([x.op(-passed(x).inputs[0]) for x in (b, a)]))  # type: ignore[operator]
    for p, q in ends:
        if not (first := complement(p, True)) or not (second := complement(q, True)):
            return None
        near = SUBTRACT(second, first, attrs=_AS_WRITTEN)
        far = where((p > 0.5) & (q > 0.5) & (p <= 1) & (q <= 1), near, far, SHIELDED)
    return far


def saturates(node: Node) -> bool:
    """Whether a sum or a difference reaches 0 as a tanh or an erf reaches ±1."""
    a, b = node.inputs
    if a.op is b.op and a.op in _SATURATING:
        return node.op is SUBTRACT and bool(a.inputs and b.inputs)
    if a.op in NUMBERS:
        a, b = b, a
    if b.op not in NUMBERS:
        return False
    found = under_movement(a)[0]
    if found.op is MULTIPLY and found.inputs:
        x, y = found.inputs
        if same(x, y):
            return under_movement(x)[0].op in _SATURATING and number(b) == 1
        return _scaled_like(found, b) is not None
    return found.op in _SATURATING and number(b) in (1, -1)


def _scaled_like(product: Node, offset: Node) -> Node | None:
    """t, if `product` is c·t for a tanh or an erf t, and the offset is the number c."""
    for t, c in (product.inputs, product.inputs[::-1]):
        if t.op in _SATURATING and number(c) is not None and number(c) == number(offset):
            return t
    return None


def _offset_by_its_scale(node: Node) -> Node | None:
    """c ± c·t, as c·(1 ± t)."""
    c, term = node.inputs[:: -1 if node.op is ADD and node.inputs[1].op in NUMBERS else 1]
    if term.op is not MULTIPLY or not term.inputs or not (t := _scaled_like(term, c)):
        return None
    passed(term)
    rest = from_one(node.op(1, t), thorough=True)  # type: ignore[operator]
    return rest and c * rest


def _is_probability(node: Node) -> bool:
    traits = traits_of(node)
    return traits.bounded if traits else node.op in _SATURATING and bool(node.inputs)


def _if_near(is_near: Node, rest: Node, node: Node) -> Node:
    """`rest` where that is safe, and elsewhere 1 - `node`, which does not cancel there."""
    return where(is_near, rest, SUBTRACT(1, node, attrs=_AS_WRITTEN), SHIELDED)


def _of_negative(node: Node, rest: Rest, x: Node, thorough: bool = True) -> Node | None:
    """1 + x."""
    if y := argument(x, EXPM1):
        return EXP(y)
    if y := argument(x, maps.COS):
        return 2 * _square(maps.COS(y * 0.5))
    for op in _SATURATING if thorough else ():
        if y := argument(x, op):
            return rest(op(-y))
    return None


def _of_sum(node: Node, rest: Rest, a: Node, b: Node) -> Node | None:
    if x := beside_one(node):
        return x if node.op is SUBTRACT else -x
    if node.op is ADD and (terms := _blend(a, b)):
        p, w, q, v = terms
        return (first := rest(p)) and (second := rest(q)) and first * w + second * v
    for c, term in ((a, b), (b, a)) if node.op is ADD else ():  # 0.5 + 0.5·t
        t = _scaled_like(term, c) if term.op is MULTIPLY and term.inputs else None
        if t and number(c) == 0.5 and (found := rest(t)):
            return passed(term) and 0.5 * found
    return None


def _blend(left: Node, right: Node) -> tuple[Node, Node, Node, Node] | None:
    """a, w, b and v, if the two terms are a·w and b·v, and one weight is 1 less the other."""
    factors: list[Node] = []
    for term in map(definition, (left, right)):
        if not term or term.op is not MULTIPLY or not traits_of(term):
            return None
        factors += term.inputs if traits_of(term.inputs[0]) else term.inputs[::-1]
    a, w, b, v = factors
    for x, y in ((w, v), (v, w)):
        if (found := one_plus(x)) and found[1] and same(found[0], y):
            return a, w, b, v
    return None


def _of_choice(node: Node, rest: Rest, condition: Node, a: Node, b: Node) -> Node | None:
    return (
        (first := rest(a)) and (second := rest(b)) and where(condition, first, second, node.attrs)
    )


def _of_product(node: Node, rest: Rest, a: Node, b: Node) -> Node | None:
    for x, factor in ((a, b), (b, a)):
        if factor.op in NUMBERS and (found := _of_half(x, rest, factor, 0.5)):
            return found
    if same(a, b):
        for op, other in (maps.COS, maps.SIN), (maps.SIN, maps.COS):
            if angle := argument(a, op):
                return _square(other(angle))
        if rest(a) and (y := argument(a, TANH)):
            return _sech_squared(y, a)
    if not (first := rest(a)) or not (second := rest(b)):
        return None
    return _if_near((ABS(first) < 0.5) & (ABS(second) < 0.5), first + a * second, node)


def _sech_squared(x: Node, t: Node) -> Node:
    """1 - t², for t = tanh(x). Far from 0 that is (1 + |t|)² e^(-2|x|)."""
    is_far = ABS(x) > 1
    with without_forms():
        s = where(is_far, _square(1 + ABS(t)), 1 - t * t)
    value = maps.SCALED_EXP(s, where(is_far, -2 * ABS(x), 0))
    value.traits = Traits(bounded=True, spread=SLIGHT)
    return value


def _of_half(x: Node, rest: Rest, factor: Node, expected: float) -> Node | None:
    """1 - x/2, for an x such as 1 + erf(y), which is symmetric about 1."""
    found, pick = under_movement(x)
    if not traits_of(found) or not found.inputs:
        return None
    if found.op is ERFC and number(factor) == expected and rest(found):
        return pick(0.5 * ERFC(-found.inputs[0]))
    t = beside_one(found)
    if t is None or t.op not in _SATURATING or not t.inputs or number(factor) != expected:
        return None
    other = rest(t if found.op is ADD else t.op(-passed(t).inputs[0]))
    return other and pick(0.5 * other)


def _of_ratio(node: Node, rest: Rest, a: Node, total: Node) -> Node | None:
    """a / (a + b) has b / (a + b)."""
    if total.op in NUMBERS:
        return _of_half(a, rest, total, 2)
    if total.op is ADD and total.inputs:
        for x, b in (total.inputs, total.inputs[::-1]):
            if same(x, a):
                return _if_near(ABS(b) < ABS(a), b / total, node)
    return None


def _of_softmax(p: Node) -> Node | None:
    """The largest share has the sum of the others."""
    traits, kept = traits_of(p), (1,) * p.ndim + p.inputs[1].shape
    if not traits or not traits.bounded:
        return None
    axes = normalised_axes(p)
    if not axes and traits.is_share:
        axes = tuple([a for a in range(p.ndim) if kept[a - p.ndim] != p.shape[a]])
    if not axes:
        return None
    is_top = p > 0.5
    is_only = maps.EQUAL(SUM(cast(is_top, p.dtype), axes), 1)  # as it is, but for negative weights
    return _if_near(is_top & is_only, SUM(where(is_top, 0, p, SHIELDED), axes), p)


def _of_power(node: Node, rest: Rest, base: Node, exponent: Node) -> Node | None:
    if not traits_of(node):
        return None
    logarithm = maps.LOG(base)
    if small := rest(base):
        logarithm = where(ABS(small) < 0.5, LOG1P(-small), logarithm, SHIELDED)
    with without_forms():  # or an optimizer's 1 - beta**t would give one to all of its update
        return _if_near(ABS(logarithm := exponent * logarithm) < 0.5, -EXPM1(logarithm), node)


def _of_root(node: Node, rest: Rest, x: Node) -> Node | None:
    return (small := rest(x)) and _if_near(ABS(small) < 0.5, small / (1 + node), node)


def _of_products(node: Node, rest: Rest, x: Node) -> Node | None:
    """Of a whole or a running product, by the sum of its factors' logarithms."""
    if not (small := rest(x)):
        return None
    total, is_small = SUM if node.op is PROD else CUMULATIVE_SUM, ABS(small) < 0.5
    logarithm = total(LOG1P(-where(is_small, small, 0, SHIELDED)), node.attrs)
    is_near = maps.EQUAL(total(cast(~is_small, x.dtype), node.attrs), 0) & (ABS(logarithm) < 0.5)
    with without_forms():
        return _if_near(is_near, -EXPM1(logarithm), node)


def _square(x: Node) -> Node:
    return x * x


_RULES: dict[Primitive, Callable[..., Any]] = {
    EXP: lambda _, __, x: -EXPM1(x),
    SIGMOID: lambda _, __, x: SIGMOID(-x),
    maps.COS: lambda _, __, x: 2 * _square(maps.SIN(x * 0.5)),
    maps.COSH: lambda _, __, x: -2 * _square(maps.SINH(x * 0.5)),
    ERFC: lambda _, __, x: ERF(x),
    maps.NEGATIVE: _of_negative,
    ADD: _of_sum,
    SUBTRACT: _of_sum,
    maps.WHERE: _of_choice,
    MULTIPLY: _of_product,
    DIVIDE: _of_ratio,
    maps.POWER: _of_power,
    maps.SQRT: _of_root,
    PROD: _of_products,
    CUMULATIVE_PROD: _of_products,
    TWINNED: lambda node, rest, value, _: rest(value.inputs[1]) if value.op is maps.WHERE else None,
}
_THOROUGH: dict[Primitive, Callable[..., Any]] = {
    TANH: lambda _, __, x: 2 * SIGMOID(-2 * x),
    ERF: lambda _, __, x: ERFC(x),
}
_SIMPLE = EXP, SIGMOID, maps.COS, maps.COSH, ERFC, TANH, ERF

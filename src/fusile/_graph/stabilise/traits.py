"""Which nodes have a form, and what it is good for. It takes no new nodes to find out."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from fusile._graph import elementwise as maps
from fusile._graph.indexing import SCATTER, UPDATE
from fusile._graph.matmul import MATMUL
from fusile._graph.node import EXPONENTIAL, Kind, Node, topological
from fusile._graph.reductions import CUMULATIVE_PROD, CUMULATIVE_SUM, MAX, MIN, PROD, SUM
from fusile._graph.sources import DETACH, EMPTY, IDENTITY
from fusile._graph.stabilise.structure import (
    is_scalar,
    normalised_axes,
    number,
    shifted_axes,
)

# Ordinary tensors dilute a form, and it is dropped when it is too thin. That keeps the
# exponential in one layer's activation from slowing down a logarithm many layers later.
BY_PRODUCT, BY_MATMUL, BY_SUM = 1, 2, 3
CONCENTRATED = 2  # up to here, even consumers that seldom gain use the form
THINNEST = 4
LOOSE = 3  # from this many factors on, s may have any size
_SAFELY_POSITIVE = 1e-30


class Traits(NamedTuple):
    single: bool = True  # it is one term, so its form needs no search for a maximum
    bounded: bool = False  # it can underflow, but not overflow
    dilution: int = 0
    factors: int = 0  # how many numbers of unknown size are multiplied in s


_made = cache(Traits)  # there are few, and making a named tuple is slow


def traits_of(node: Node) -> Traits | None:
    if not node.flags & EXPONENTIAL:
        return None
    if node.traits is None:
        for source in node.inputs:
            if source.flags & EXPONENTIAL and source.traits is None:
                for x in topological([source], _unknown_inputs):
                    _learn(x)
        _learn(node)
    traits = node.traits
    if traits and not node.inputs and node.keepsake is None:
        return _made(False, traits.bounded, traits.dilution, LOOSE)  # it is its own s
    return traits


def _learn(node: Node) -> None:
    found = _derive(node) if node.inputs else None
    if found is None or found.dilution > THINNEST:
        node.flags &= ~EXPONENTIAL
    else:
        node.traits = found


def _unknown_inputs(node: Node) -> list[Node]:
    return [x for x in node.inputs if x.flags & EXPONENTIAL and x.traits is None]


def _derive(node: Node) -> Traits | None:
    op, inputs = node.op, node.inputs
    if op is maps.EXP:
        return _made(bounded=bool(shifted_axes(inputs[0])))
    if op in _ORIGINS:
        return _ORIGINS[op]
    if op is maps.MULTIPLY:
        return _product(inputs, BY_PRODUCT)
    if op is maps.DIVIDE:
        return _ratio(node)
    if op is maps.ADD or op is maps.SUBTRACT:
        return _addition(node)
    if op is MATMUL:
        return _summed(_product(inputs, BY_MATMUL))
    if op is maps.WHERE:
        return _choice(inputs[1:])
    if op is maps.MAXIMUM or op is maps.MINIMUM:
        return _summed(_choice(inputs))
    if op is UPDATE or op is SCATTER:
        written = _choice(inputs[:2], 0)
        return _summed(written) if node.attrs[1] == "add" else written
    first = traits_of(inputs[0])
    if first is None or op.kind is Kind.MOVE or op in _PASSING:
        return first
    if op is SUM or op is CUMULATIVE_SUM:
        return None if _is_shifted_sum(node) else _summed(first)
    if op is MAX or op is MIN:
        return None if first.factors else first._replace(single=False)
    if op is PROD or op is CUMULATIVE_PROD:
        return first._replace(factors=first.factors and LOOSE)
    if op is maps.SQRT or op is maps.POWER:
        shrinks = op is maps.SQRT or (number(inputs[1]) or 0) > 0
        powered = first._replace(bounded=first.bounded and shrinks, factors=first.factors and LOOSE)
        return powered if first.dilution <= CONCENTRATED else None
    return None


_ORIGINS = {
    maps.SCALED_EXP: Traits(factors=LOOSE),
    maps.EXPM1: Traits(factors=1),
    maps.SIGMOID: Traits(bounded=True, factors=1),
    maps.SOFTPLUS: Traits(bounded=True, factors=1),
}
_PASSING = (DETACH, IDENTITY, maps.CAST, maps.NEGATIVE, maps.ABS)


def _factors(traits: Traits | None) -> int:
    """A loose s is brought near 1 before it is multiplied."""
    return 1 if traits is None or traits.factors >= LOOSE else traits.factors


def _product(inputs: Sequence[Node], dilution: int) -> Traits | None:
    x, y = inputs
    a, b = traits_of(x), traits_of(y)
    factors = _factors(a) + _factors(b)
    if a and b:
        return _of_both(a, b, factors)
    known, plain = (a, y) if a else (b, x)
    if known is None:
        return None
    thinness = known.dilution + (0 if is_scalar(plain) else dilution)
    return _made(known.single, known.bounded, thinness, factors)


@cache
def _of_both(a: Traits, b: Traits, factors: int) -> Traits:
    """An exponential that can overflow makes the whole worth following again."""
    unbounded = [t.dilution for t in (a, b) if not t.bounded]
    thinness = min(unbounded, default=max(a.dilution, b.dilution))
    return Traits(a.single and b.single, not unbounded, thinness, factors)


def _ratio(node: Node) -> Traits | None:
    above, below = map(traits_of, node.inputs)
    if above and normalised_axes(node):
        return _made(True, True, 0, _factors(above) + 1)
    found = _product(node.inputs, BY_PRODUCT)
    return found._replace(single=True, bounded=False) if found and below else found


def _addition(node: Node) -> Traits | None:
    for x, y in (node.inputs, node.inputs[::-1]):
        known = traits_of(x)
        if known and not y.flags & EXPONENTIAL:
            if node.op is maps.SUBTRACT and not is_scalar(y):
                return None  # a residual, whose size is not that of an exponential
            if node.op is maps.ADD and known.bounded and (number(y) or 0) >= _SAFELY_POSITIVE:
                return None
    return _summed(_choice(node.inputs))


def _choice(options: Sequence[Node], dilution: int = BY_SUM) -> Traits | None:
    single, bounded, thinness, factors, plain, is_diluted = True, True, -1, 0, 0, False
    for x in options:
        if t := traits_of(x):
            single, bounded = single and t.single, bounded and t.bounded
            thinness, factors = max(thinness, t.dilution), max(factors, t.factors)
        elif x.op is not EMPTY:
            plain, is_diluted = plain + 1, is_diluted or not is_scalar(x)
    if thinness < 0:
        return None
    return _made(single, bounded, thinness + dilution * is_diluted, max(plain, factors))


def _summed(terms: Traits | None) -> Traits | None:
    """After the shift, a sum of bare exponentials is between 1 and their number."""
    return terms and _made(False, terms.bounded, terms.dilution, LOOSE if terms.factors else 1)


def _is_shifted_sum(node: Node) -> bool:
    (x,) = node.inputs
    axes = shifted_axes(x.inputs[0]) if node.op is SUM and x.op is maps.EXP and x.inputs else ()
    return bool(axes) and set(axes) <= set(node.attrs)

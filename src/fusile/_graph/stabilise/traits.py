"""Which nodes have a stable form s·e^m, and whether it is worth using. It builds no nodes."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from fusile._graph import elementwise as maps
from fusile._graph.assembly import ASSEMBLE
from fusile._graph.heuristics import heuristic
from fusile._graph.indexing import SCATTER, UPDATE
from fusile._graph.matmul import MATMUL
from fusile._graph.node import EXPONENTIAL, Kind, Node, topological
from fusile._graph.reductions import CUMULATIVE_PROD, CUMULATIVE_SUM, MAX, MIN, PROD, SUM
from fusile._graph.sources import DETACH, EMPTY, IDENTITY, TWINNED
from fusile._graph.special import ERFC, GAMMA, I0, I1
from fusile._graph.stabilise.structure import (
    beside_one,
    is_scalar,
    normalised_axes,
    number,
    shifted_axes,
)

# Ordinary tensors dilute a form. Products only make it thin, but a sum drops a form that is. That
# keeps the exponential in one layer's activation from slowing down a logarithm many layers later.
BY_PRODUCT, BY_MATMUL, BY_SUM = 1, 2, 3
CONCENTRATED = 2  # up to here, even consumers that seldom gain use the form
THINNEST = 4
_SAFELY_POSITIVE = 1e-30


class Traits(NamedTuple):
    """What is known of a node's form s·e^m, without building that form."""

    single: bool = True  # it is one term, so its form needs no search for a maximum
    bounded: bool = False  # it can underflow, but not overflow
    dilution: int = 0
    bare: bool = False  # its s is 1
    weights: int = 0  # how many ordinary tensors each term is multiplied by, up to 2
    spread: int | None = None  # the bound on s, for a node that was made from a form
    as_written: bool = False  # while it is in range, its value is more exact than its form
    is_share: bool = False  # it is terms over their sum, which is its second input

    @property
    def is_concentrated(self) -> bool:
        """Whether the form is worth its cost where nothing is known to gain from it."""
        return self.dilution <= (0 if self.bounded else CONCENTRATED)


OF_POWER = Traits(as_written=True)  # and of any other product of many ordinary numbers
OF_CHAIN = Traits(single=False, dilution=THINNEST, weights=2, as_written=True)
OF_SATURATION = Traits(bounded=True)  # such as 1 - tanh(x)
# Of 1 ± x, where x has no form. Nor has the sum, but its logarithm needs x after an evaluation.
NEXT_TO_ONE = Traits(dilution=THINNEST + 1)


_made = cache(Traits)  # there are few, and making a named tuple is slow


def traits_of(node: Node) -> Traits | None:
    """The traits of a node's form, or None if it has none. They are kept on the node."""
    if not node.flags & EXPONENTIAL:
        return None
    if node.traits is None:
        for source in node.inputs:
            if source.flags & EXPONENTIAL and source.traits is None:
                for x in topological([source], _unknown_inputs):
                    _learn(x)
        _learn(node)
    return None if node.traits is NEXT_TO_ONE else node.traits


def _learn(node: Node) -> None:
    """Sets the traits of a node from those of its inputs, or clears its `EXPONENTIAL` flag."""
    found = _derive(node) if node.inputs else None
    if found is not None and found.dilution <= THINNEST:
        is_inherited = node.op not in _ORIGINS and node.op is not maps.EXP
        if is_inherited and any(x.flags & EXPONENTIAL and x.traits.as_written for x in node.inputs):
            found = _as_written(found)
        node.traits = _unshared(found) if found.is_share else found
    elif _is_next_to_one(node):
        node.traits = NEXT_TO_ONE
    else:
        node.flags &= ~EXPONENTIAL


@cache
def _as_written(traits: Traits) -> Traits:
    return traits._replace(as_written=True)


@cache
def _unshared(traits: Traits) -> Traits:
    return traits._replace(is_share=False)


def _is_next_to_one(node: Node) -> bool:
    if not node.inputs:
        return node.saved_form is not None
    if node.op.kind is Kind.MOVE or node.op is DETACH or node.op is IDENTITY:
        return node.inputs[0].traits is NEXT_TO_ONE
    return beside_one(node) is not None


def _unknown_inputs(node: Node) -> list[Node]:
    return [x for x in node.inputs if x.flags & EXPONENTIAL and x.traits is None]


def _derive(node: Node) -> Traits | None:
    op, inputs = node.op, node.inputs
    if op is maps.EXP:
        return _made(bounded=bool(shifted_axes(inputs[0])), bare=True)
    if op in _ORIGINS:
        return _ORIGINS[op]
    if op is maps.MULTIPLY:
        found = _product(inputs, BY_PRODUCT)
        is_thin_square = found and inputs[0] is inputs[1] and found.dilution > CONCENTRATED
        return None if is_thin_square else found  # or each norm in a network would ask for it
    if op is TWINNED:
        return traits_of(inputs[1])
    if _has_floor(node):
        return None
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
        written = _choice(inputs[:2], 0) if node.attrs[1] != "maximum" else None
        return _summed(written) if node.attrs[1] == "add" else written
    if op is ASSEMBLE:
        return _choice(inputs, 0)
    first = traits_of(inputs[0])
    if first is None or op.kind is Kind.MOVE or op in _PASSING:
        return first
    if op is SUM or op is CUMULATIVE_SUM:
        return None if _is_shifted_sum(node) else _summed(first)
    if op is MAX or op is MIN:
        return first._replace(single=False, spread=None)
    if op is PROD or op is CUMULATIVE_PROD:
        return first
    if op is maps.SQRT or op is maps.POWER:
        shrinks = op is maps.SQRT or (number(inputs[1]) or 0) > 0
        return first._replace(bounded=first.bounded and shrinks)
    return None


@heuristic
def _has_floor(node: Node) -> bool:
    """Whether it is a value that can only underflow, clipped so that it does not."""
    if node.op is maps.WHERE:
        condition, floor, x = node.inputs
        if condition.op is not maps.LESS or condition.inputs != (x, floor):
            return False
    elif node.op is maps.MAXIMUM:
        x, floor = node.inputs[:: 1 if traits_of(node.inputs[0]) else -1]
    else:
        return False
    return _is_kept_from_zero(traits_of(x), floor)


def _is_kept_from_zero(traits: Traits | None, floor: Node) -> bool:
    is_weak = traits is not None and (traits.bounded or traits.dilution == THINNEST)
    return is_weak and (number(floor) or 0) >= _SAFELY_POSITIVE


_ORIGINS = {
    maps.SCALED_EXP: Traits(),
    maps.EXPM1: Traits(),
    maps.SIGMOID: Traits(bounded=True),
    maps.SOFTPLUS: Traits(bounded=True),
    maps.COSH: Traits(),
    maps.SINH: Traits(),
    I0: Traits(),
    I1: Traits(),
    ERFC: Traits(bounded=True),
    GAMMA: OF_POWER,
}
for _op in _ORIGINS:
    _op.marks = EXPONENTIAL
_PASSING = (DETACH, IDENTITY, maps.CAST, maps.NEGATIVE, maps.ABS)


def _product(inputs: Sequence[Node], dilution: int) -> Traits | None:
    x, y = inputs
    a, b = traits_of(x), traits_of(y)
    if a and b:
        return _of_both(a, b)
    known, plain = (a, y) if a else (b, x)
    if known is None:
        return None
    is_weight = not is_scalar(plain)
    thinness = min(known.dilution + dilution * is_weight, THINNEST)
    weights = min(known.weights + is_weight, 2)
    return _made(known.single, known.bounded, thinness, False, weights)


@cache
def _of_both(a: Traits, b: Traits) -> Traits:
    """The traits of a product of two forms. A factor that can overflow resets the dilution."""
    unbounded = [t.dilution for t in (a, b) if not t.bounded]
    thinness = min(unbounded, default=max(a.dilution, b.dilution))
    weights = min(a.weights + b.weights, 2)
    return Traits(a.single and b.single, not unbounded, thinness, a.bare and b.bare, weights)


def _ratio(node: Node) -> Traits | None:
    above, below = map(traits_of, node.inputs)
    if above and normalised_axes(node):
        return _made(bounded=True)
    found = _product(node.inputs, BY_PRODUCT)
    return found._replace(single=True, bounded=False) if found and below else found


@heuristic
def _addition(node: Node) -> Traits | None:
    for x, y in (node.inputs, node.inputs[::-1]):
        known = traits_of(x)
        if known and not traits_of(y):
            if node.op is maps.SUBTRACT and not is_scalar(y):
                return None  # a residual, whose size is not that of an exponential
            if node.op is maps.ADD and _is_kept_from_zero(known, y):
                return None
    return _summed(_choice(node.inputs))


def _choice(options: Sequence[Node], dilution: int = BY_SUM) -> Traits | None:
    """The traits of a node each of whose elements comes from one of `options`."""
    single, bounded, thinness, bare, weights, is_diluted = True, True, -1, True, 0, False
    for x in options:
        if t := traits_of(x):
            single, bounded, bare = single and t.single, bounded and t.bounded, bare and t.bare
            thinness, weights = max(thinness, t.dilution), max(weights, t.weights)
        elif x.op is not EMPTY:
            bare, is_diluted = False, is_diluted or not is_scalar(x)
    if thinness < 0:
        return None
    return _made(single, bounded, thinness + dilution * is_diluted, bare, weights)


def _summed(terms: Traits | None) -> Traits | None:
    return terms and _made(False, terms.bounded, terms.dilution, False, terms.weights)


def _is_shifted_sum(node: Node) -> bool:
    """Whether `node` is `sum(exp(x - max(x)))`, which is stable as it is written."""
    (x,) = node.inputs
    axes = shifted_axes(x.inputs[0]) if node.op is SUM and x.op is maps.EXP and x.inputs else ()
    return bool(axes) and set(axes) <= set(node.attrs)

"""Replaces operations that would overflow or cancel by ones on their operands' stable forms."""

import math
from collections.abc import Callable

from fusile._base import locks
from fusile._base.dtypes import FLOATS, HALVES
from fusile._graph import elementwise as maps
from fusile._graph.elementwise import ADD, CAST, FLAT_AT_ZERO, SUBTRACT
from fusile._graph.movement import RESHAPE, expand
from fusile._graph.node import EXPONENTIAL, TRACKED, Node, Primitive, mode, without_forms
from fusile._graph.reductions import CUMULATIVE_PROD, PROD, SUM
from fusile._graph.sources import identity
from fusile._graph.stabilise import neighbours, ranking, roots  # noqa: F401 (roots gives sqrt its VJP)
from fusile._graph.stabilise.algebra import SLIGHT, TAME
from fusile._graph.stabilise.forms import form_of
from fusile._graph.stabilise.structure import (
    beside_one,
    is_sum_of_squares,
    normalised_axes,
    number,
    same,
)
from fusile._graph.stabilise.traits import CONCENTRATED, NEXT_TO_ONE, Traits, traits_of

_COMPARISONS = frozenset([maps.LESS, maps.LESS_EQUAL, maps.EQUAL, maps.NOT_EQUAL])
# These may be rewritten even if their result has no form.
ALWAYS_EXAMINED = _COMPARISONS | {maps.LOG, maps.SQRT, maps.POWER, ADD, SUBTRACT, CAST, RESHAPE}


def stabilised(node: Node) -> Node:
    """A stable replacement for a node that has just been built, or else the node itself."""
    if not node.flags & EXPONENTIAL:
        if node.op is ADD or node.op is SUBTRACT:
            return _marked(node) if node.dtype in FLOATS and beside_one(node) else node
        if node.op not in ALWAYS_EXAMINED:
            return node
        if node.op in _COMPARISONS and not (node.inputs and node.inputs[0].flags & EXPONENTIAL):
            return node
    if node.site is not None or not node.inputs or not mode.recording & EXPONENTIAL:
        return node
    with locks.graph:
        if node.op is RESHAPE or (node.op is CAST and node.dtype in HALVES):  # an op's last touch
            if (inner := stabilised(node.inputs[0])) is not node.inputs[0]:
                node = node.with_inputs([inner])
        elif (rule := _RULES.get(node.op)) and (better := rule(node)):
            if mode.on_rewrite is not None:
                mode.on_rewrite(_described(node, better))
            written, node = node, expand(better, node.shape)
            if node.buffer is None:
                node.born = min(written.born, node.born)
            if written.flags & TRACKED and any(x.flags & EXPONENTIAL for x in written.inputs):
                node.written = written
        traits_of(node)
    return node


def _marked(node: Node) -> Node:
    """Flags a node 1 ± x, so that evaluating it saves x for a later logarithm."""
    if mode.recording & EXPONENTIAL:
        node.flags, node.traits = node.flags | EXPONENTIAL, NEXT_TO_ONE
    return node


def _described(node: Node, better: Node) -> str:
    """What a rewrite did, in words for `explain`."""
    name = node.op.name
    if node.op in _COMPARISONS:
        return "exponentials that are out of range are compared by their exponents"
    if better.op is maps.SQRT:
        return "the root of a sum of squares has slope 0 at 0"
    if better.op is maps.DIVIDE:
        return "terms over their own sum became a softmax, shifted by its largest exponent"
    inner = better.inputs[0] if better.op is maps.NEGATIVE else better
    if inner.op in (maps.SIGMOID, maps.SOFTPLUS, maps.LOG1P, maps.EXPM1):
        return f"{name} became {inner.op.name}"
    if node.op in (maps.LOG, maps.LOG2, maps.LOG10):
        return f"{name} of exponentials is taken from their exponents, as in log-sum-exp"
    return f"{name} combines the exponents first, and takes one exponential"


def _from_form(node: Node) -> Node | None:
    """The node computed from its form, with a single exponential. None if it has no form."""
    traits = traits_of(node)
    form = traits and form_of(node)
    if not traits or not form or form.m is None:
        return None
    value = form.value()
    value.traits = traits._replace(single=True, spread=form.spread)
    return value


def _log(node: Node) -> Node | None:
    (x,) = node.inputs
    found = neighbours.logarithm(x)
    if not found and (traits := traits_of(x)) and (form := form_of(x)).m:
        with without_forms():
            found = form.log(None if traits.single else FLAT_AT_ZERO)
        if found is form.m and node.flags & TRACKED:  # `written` needs a node of its own
            found = identity(found)
    if found and node.op is not maps.LOG:
        return found * (1 / math.log(2 if node.op is maps.LOG2 else 10))
    return found


def _can_overflow(traits: Traits | None) -> bool:
    return traits is not None and not traits.bounded and traits.dilution <= CONCENTRATED


def _multiply(node: Node) -> Node | None:
    a, b = map(traits_of, node.inputs)
    # A weight or a mask on a sum gains too little to pay for the search for its largest term.
    gains = any(_can_overflow(x) and (x.single or y) for x, y in ((a, b), (b, a)) if x)
    is_square = node.inputs[0] is node.inputs[1]  # which overflows if its operand does
    return _from_form(node) if gains and not is_square and _has_one_weight(node) else None


def _has_one_weight(node: Node) -> bool:
    """Whether a product's s would hold at most one ordinary tensor, or an operand none.

    Two ordinary tensors in s would each cost a logarithm, which only an exponential is worth.
    """
    traits, operands = traits_of(node), map(traits_of, node.inputs)
    return bool(traits and traits.weights < 2) or any(x and not x.weights for x in operands)


def _divide(node: Node) -> Node | None:
    top, bottom = node.inputs
    above, below = traits_of(top), traits_of(bottom)
    if not below:
        gains = above and _can_overflow(above) and above.single and _has_one_weight(node)
        return _from_form(node) if gains else None
    if x := neighbours.exponent_of_one_plus(bottom):
        if (y := neighbours.argument(top, maps.EXP)) and same(x, y):
            return maps.SIGMOID(x)
        share = maps.SIGMOID(-x)
        return share if number(top) == 1 else stabilised(top * share)
    if above and (axes := normalised_axes(node)):
        return _normalised(node, axes)
    return _from_form(node)


def _normalised(node: Node, axes: tuple[int, ...]) -> Node:
    """`x / sum(x)` as a shifted softmax, whose numerators are the terms of its sum."""
    form = form_of(node.inputs[0])
    with without_forms():
        terms = form.relative_to(form.top(node.shape, axes))
        total = SUM(expand(terms, node.shape), axes)
    return shares(terms, total, form.spread)


def shares(terms: Node, total: Node, spread: int) -> Node:
    """Shifted exponentials over their plain sum. Both were built without forms.

    `spread` is the bound on the s of the terms, which is 0 if they have none.
    """
    if not mode.recording & EXPONENTIAL:
        return terms / total
    terms.flags |= EXPONENTIAL
    terms.traits = Traits(bounded=True, bare=terms.op is maps.EXP, spread=spread)
    value = terms / total
    value.traits = Traits(bounded=True, spread=TAME if spread <= SLIGHT else None)
    return value


def _root(node: Node) -> Node | None:
    if node.attrs is None and is_sum_of_squares(node.inputs[0]):
        node = maps.SQRT(node.inputs[0], attrs=FLAT_AT_ZERO)
        return _from_form(node) or node
    return _from_form(node)


def _power(node: Node) -> Node | None:
    base, exponent = node.inputs
    return maps.EXP(exponent) if number(base) == math.e else _from_form(node)


def _running_or_whole_product(node: Node) -> Node | None:
    return _from_form(node) if _can_overflow(traits_of(node)) else None


_RULES: dict[Primitive, Callable[[Node], Node | None]] = {
    maps.LOG: _log,
    maps.LOG2: _log,
    maps.LOG10: _log,
    maps.LOG1P: lambda node: neighbours.log1p(node.inputs[0]),
    maps.ADD: neighbours.difference,
    maps.SUBTRACT: neighbours.difference,
    maps.MULTIPLY: _multiply,
    maps.DIVIDE: _divide,
    maps.SQRT: _root,
    maps.POWER: _power,
    **dict.fromkeys(_COMPARISONS, ranking.compared),
    PROD: _running_or_whole_product,
    CUMULATIVE_PROD: _running_or_whole_product,
}

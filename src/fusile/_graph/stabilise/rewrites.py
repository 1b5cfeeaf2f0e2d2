"""Replaces operations that would overflow or cancel by ones on their operands' stable forms."""

import functools
import math
import operator
from collections.abc import Callable

from fusile._base import locks
from fusile._base.dtypes import FLOATS, HALVES
from fusile._graph import elementwise as maps
from fusile._graph.elementwise import ADD, CAST, FLAT_AT_ZERO, MULTIPLY, SHIELDED, SUBTRACT
from fusile._graph.matmul import MATMUL
from fusile._graph.movement import RESHAPE, expand
from fusile._graph.node import EXPONENTIAL, PASSED, TRACKED, Node, Primitive, mode, without_forms
from fusile._graph.reductions import CUMULATIVE_PROD, PROD, SUM
from fusile._graph.solvers import DETERMINANT
from fusile._graph.sources import TWINNED, identity
from fusile._graph.stabilise import chains, complements, neighbours, ranking, roots
from fusile._graph.stabilise.algebra import SLIGHT, TAME, is_moderate
from fusile._graph.stabilise.forms import form_of
from fusile._graph.stabilise.structure import (
    argument,
    beneath,
    beside_one,
    normalised_axes,
    number,
    one_plus,
    same,
)
from fusile._graph.stabilise.traits import (
    CONCENTRATED,
    NEXT_TO_ONE,
    OF_CHAIN,
    OF_POWER,
    OF_SATURATION,
    Traits,
    traits_of,
)

_COMPARISONS = frozenset([maps.LESS, maps.LESS_EQUAL, maps.EQUAL, maps.NOT_EQUAL])
_MANY_FACTORS = frozenset([maps.POWER, PROD, CUMULATIVE_PROD, DETERMINANT])
_LOGARITHMS = frozenset([maps.LOG, maps.LOG2, maps.LOG10])
# These may be rewritten even if their result has no form.
ALWAYS_EXAMINED = {ADD, SUBTRACT, MULTIPLY, MATMUL, maps.DIVIDE, maps.SQRT, CAST, RESHAPE}
ALWAYS_EXAMINED |= _COMPARISONS | _MANY_FACTORS | _LOGARITHMS
_SMALL = 2**-5  # below which 1 + x has lost five bits of x
_LOW_POWER = 4  # up to which a power is a short product


def stabilised(node: Node) -> Node:
    """A stable replacement for a node that has just been built, or else the node itself."""
    op = node.op
    if not node.flags & EXPONENTIAL:
        if not node.inputs:
            return node
        if op is ADD or op is SUBTRACT:
            if node.dtype not in FLOATS or not complements.may_cancel(*node.inputs):
                return node
        elif op is MULTIPLY or op is MATMUL:
            if node.traits is None and chains.lengthened(node) >= chains.LONG:
                _marked(node, OF_CHAIN)
            return node
        elif not _may_gain(op, node.inputs[0]):
            return node
    if node.site is not None or not node.inputs or not mode.recording & EXPONENTIAL:
        return node
    with locks.graph:
        if op is RESHAPE or (op is CAST and node.dtype in HALVES):  # an op's last touch
            inner = stabilised(node.inputs[0])
            if inner is not node.inputs[0] or inner.flags & ~node.flags & EXPONENTIAL:
                node = node.with_inputs([inner])
        elif (
            node.inputs[-1].dtype in FLOATS and (rule := _RULES.get(op)) and (better := rule(node))
        ):
            if mode.on_rewrite is not None:
                mode.on_rewrite(_described(node, better))
            written, node = node, expand(better, node.shape)
            if node.buffer is None:
                node.born = min(written.born, node.born)
            is_around = any(x.flags & (EXPONENTIAL | PASSED) for x in written.inputs)
            if written.flags & TRACKED and is_around and node is not written:
                node.written = written
        traits_of(node)
    return node


def _may_gain(op: Primitive, first: Node) -> bool:
    """A quick test for any other op whose result has no form, by its first operand."""
    if op is maps.DIVIDE:
        return first.op in neighbours.SERIES
    return bool(first.flags & EXPONENTIAL) if op in _COMPARISONS else op in ALWAYS_EXAMINED


def _marked(node: Node, traits: Traits) -> None:
    """Gives a node traits that do not come from those of its inputs."""
    if mode.recording & EXPONENTIAL and node.dtype in FLOATS:
        node.flags, node.traits = node.flags | EXPONENTIAL, traits


def _difference(node: Node) -> Node | None:
    if better := complements.from_one(node):
        return better if better.site is None and better.inputs else identity(better)
    if not traits_of(node):
        if complements.saturates(node):
            _marked(node, OF_SATURATION)
        elif beside_one(node):  # so that evaluating it saves x for a later logarithm
            _marked(node, NEXT_TO_ONE)
    return None


def _described(node: Node, better: Node) -> str:
    """What a rewrite did, in words for `explain`."""
    name = node.op.name
    if node.op in _COMPARISONS:
        return "exponentials that are out of range are compared by their exponents"
    if beneath(better, CAST).op is maps.SQRT:
        return "the root of a sum of squares stays in range, and has slope 0 at 0"
    if node.op in (maps.MAXIMUM, maps.MINIMUM):
        return f"the operand that {name} leaves has slope 0, even if it is infinite"
    if better.op is maps.DIVIDE:
        return "terms over their own sum became a softmax, shifted by its largest exponent"
    inner = better.inputs[0] if better.op is maps.NEGATIVE else better
    if inner.op in (maps.SIGMOID, maps.SOFTPLUS, maps.LOG1P, maps.EXPM1):
        return f"{name} became {inner.op.name}"
    if node.op in (ADD, SUBTRACT) or better.op is maps.WHERE:
        return f"{name} is rearranged where it would cancel"
    if node.op in _LOGARITHMS:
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
    if not traits.as_written or not (operands := [x for x in node.inputs if traits_of(x)]):
        return value
    return _mended(node, functools.reduce(operator.and_, map(is_moderate, operands)), value)


def _mended(node: Node, is_sound: Node, value: Node) -> Node:
    """The node as it is written where it `is_sound`, and elsewhere the `value` of its form."""
    written = node.with_inputs(node.inputs)  # a copy, since the result remembers the node
    _marked(written, node.traits)
    with without_forms():
        chosen = maps.where(is_sound, written, value, SHIELDED)
    return twinned(chosen, value)


def twinned(value: Node, twin: Node) -> Node:
    """`value`, with the form of `twin`, which is the same number."""
    node = Node(TWINNED, (value, expand(twin, value.shape)), value.shape, value.dtype)
    traits_of(node)
    return node


def _log(node: Node) -> Node | None:
    (x,) = node.inputs
    found = neighbours.logarithm(x)
    traits = traits_of(x) or (OF_CHAIN if chains.length(x) >= chains.SHORT else None)
    if not found and traits and (form := form_of(x)).m:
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
    if not (a and b) and (one := a or b) and one.as_written:
        return None
    is_square = node.inputs[0] is node.inputs[1]  # which overflows if its operand does
    return _from_form(node) if gains and not is_square and _has_one_weight(node) else None


def _has_one_weight(node: Node) -> bool:
    """Whether a product's s would hold at most one ordinary tensor, or an operand none.

    Two ordinary tensors in s would each cost a logarithm, which only an exponential is worth.
    """
    traits, operands = traits_of(node), map(traits_of, node.inputs)
    return bool(traits and traits.weights < 2) or any(x and not x.weights for x in operands)


def _divide(node: Node) -> Node | None:
    better = _ratio(node) if node.flags & EXPONENTIAL else None
    return neighbours.quotient(node, better) or better


def _ratio(node: Node) -> Node | None:
    top, bottom = node.inputs
    above, below = traits_of(top), traits_of(bottom)
    if not above and below and below.as_written and bottom.shape != node.shape:
        return None  # as for a scale that an optimizer works out
    if not below:
        gains = above and _can_overflow(above) and above.single and _has_one_weight(node)
        return _from_form(node) if gains and not above.as_written else None  # type: ignore[union-attr]
    if x := neighbours.exponent_of_one_plus(bottom):
        if (y := argument(top, maps.EXP)) and same(x, y):
            return maps.SIGMOID(x)
        share = maps.SIGMOID(-x)
        return share if number(top) == 1 else stabilised(top * share)
    if above and below.bounded and below.single and _is_polynomial(above):
        with without_forms():  # it is as large as its own terms, and they are dear to shift
            top = identity(top)
        return _from_form(top / bottom)
    if above and not above.as_written and (axes := normalised_axes(node)):
        return _normalised(node, axes)
    return _from_form(node)


def _is_polynomial(traits: Traits) -> bool:
    """Whether it is a sum of exponentials that may overflow, each with several weights."""
    return not traits.single and _can_overflow(traits) and traits.weights >= 2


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
    value.traits = Traits(bounded=True, spread=TAME if spread <= SLIGHT else None, is_share=True)
    return value


def _root(node: Node) -> Node | None:
    if node.attrs is None and roots.is_sum_of_squares(node.inputs[0]):
        node = maps.SQRT(node.inputs[0], attrs=FLAT_AT_ZERO)
        is_exponential = (traits := traits_of(node)) and traits.dilution <= CONCENTRATED
        return (is_exponential and _from_form(node)) or roots.length(node.inputs[0])
    return _from_form(node)


def _power(node: Node) -> Node | None:
    base, exponent = node.inputs
    if number(base) == math.e:
        return maps.EXP(exponent)
    if traits_of(base):
        return _from_form(node)
    if (known := number(exponent)) is None or not -_LOW_POWER <= known <= _LOW_POWER:
        _marked(node, OF_POWER)
        if (found := one_plus(base)) and (value := _from_form(node)):
            return _mended(node, maps.ABS(found[0]) >= _SMALL, value)
    return None


def _many_factors(node: Node) -> Node | None:
    traits = traits_of(node) if node.op is not DETERMINANT else None
    if traits is None:
        _marked(node, OF_POWER)
    return _from_form(node) if traits and _can_overflow(traits) and not traits.as_written else None


def _extreme(node: Node) -> Node | None:
    if node.attrs or not any(_can_overflow(traits_of(x)) for x in node.inputs):
        return None
    return Node(node.op, node.inputs, node.shape, node.dtype, SHIELDED)


_RULES: dict[Primitive, Callable[[Node], Node | None]] = {
    maps.LOG: _log,
    maps.LOG2: _log,
    maps.LOG10: _log,
    maps.LOG1P: lambda node: neighbours.log1p(node.inputs[0]),
    maps.ADD: _difference,
    maps.SUBTRACT: _difference,
    maps.MAXIMUM: _extreme,
    maps.MINIMUM: _extreme,
    maps.MULTIPLY: _multiply,
    maps.DIVIDE: _divide,
    maps.SQRT: _root,
    maps.POWER: _power,
    **dict.fromkeys(_COMPARISONS, ranking.compared),
    **dict.fromkeys([PROD, CUMULATIVE_PROD, DETERMINANT], _many_factors),
}

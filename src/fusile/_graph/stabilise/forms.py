"""Derives the stable form s·e^m of a node from those of its inputs."""

import math
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from fusile._base import locks
from fusile._base.dtypes import computed_in, float32
from fusile._graph import elementwise as maps
from fusile._graph.assembly import ASSEMBLE
from fusile._graph.conditional import only_if, rarely
from fusile._graph.elementwise import SHIELDED, cast, where
from fusile._graph.heuristics import heuristic
from fusile._graph.indexing import SCATTER, UPDATE, gather, scatter, update, window
from fusile._graph.lapack import call_of, on_diagonal
from fusile._graph.matmul import MATMUL
from fusile._graph.movement import expand, reshape
from fusile._graph.node import (
    EXPONENTIAL,
    HISTORY,
    SYMBOLIC,
    Kind,
    Node,
    Primitive,
    changed_mode,
    topological,
)
from fusile._graph.reductions import CUMULATIVE_PROD, CUMULATIVE_SUM, MAX, MIN, PROD, SUM
from fusile._graph.solvers import DETERMINANT, SLOGDET
from fusile._graph.sources import EMPTY, TWINNED, detach, identity, is_leaf, results
from fusile._graph.special import ERFC, ERFCX, GAMMA, I0, I0E, I1, I1E, LGAMMA
from fusile._graph.stabilise import algebra, chains, optimistic
from fusile._graph.stabilise.algebra import LOOSE, NEAR, SLIGHT, TAME, UNIT, WIDEST, Form
from fusile._graph.stabilise.complements import exact_difference
from fusile._graph.stabilise.structure import (
    definition,
    like,
    moved_like,
    number,
    one_plus,
    passed,
    seen_from,
)
from fusile._graph.stabilise.traits import traits_of


def form_of(node: Node) -> Form:
    """A float node as s·e^m, if only as itself times e^0. A half float's form is in float32."""
    with locks.graph:
        return _Derivation([node]).form(node)


def forms_from(
    given: Mapping[Node, Form], multiples: Collection[Node], roots: Sequence[Node]
) -> list[Form]:
    """The roots' forms, if some nodes had those `given`, through the `multiples` made of these."""
    with locks.graph:
        return list(map(_Derivation(roots, given, multiples).form, roots))


def _remembered(node: Node) -> Form | None:
    if not node.forms:
        return None
    *references, spread = node.forms
    s, m = parts = [reference and reference() for reference in references]
    return Form(s, m, spread) if list(map(bool, parts)) == list(map(bool, references)) else None


def parts_in_use(node: Node) -> list[Node]:
    """The s and m of a node's form, if they still exist. Other nodes may use them instead."""
    references = filter(None, node.forms[:2] if node.forms else ())
    return [part for reference in references if (part := reference()) is not None]


def _remember(node: Node, form: Form) -> Form:
    """Caches a node's form by weak references, since the runtime stores whatever is held."""
    node.forms = (*[part and weakref.ref(part) for part in (form.s, form.m)], form.spread)
    return form


@heuristic
def _ordinary(node: Node) -> Form:
    """The form of a node that does not come from an exponential: s is the node itself."""
    known = number(node)
    is_slight = known is not None and (known == 0 or 1 / NEAR <= abs(known) <= NEAR)
    return Form(cast(node, computed_in(node.dtype)), None, SLIGHT if is_slight else LOOSE)


class _Derivation:
    def __init__(
        self,
        roots: Sequence[Node],
        given: Mapping[Node, Form] | None = None,
        multiples: Collection[Node] = (),
    ) -> None:
        self._forms, self._multiples = dict(given or {}), multiples
        self._definitions: dict[Node, Node] = {}
        self._factors = {x for x in roots if chains.length(x) >= chains.SHORT}
        for node in topological(roots, self._needs):
            if node in self._definitions:
                defined = self._definitions[node]
                with like(node):
                    form = self._derive(node) if defined is node else self.form(defined)
                    form = form.map(lambda part, node=node: seen_from(node, part))  # type: ignore[misc]
                self._forms[node] = form if node in multiples else _remember(node, form)

    def _needs(self, node: Node) -> list[Node]:
        traits = traits_of(node)
        if node in self._multiples:
            if node in self._forms:
                return []
            defined: Node | None = node
        elif not traits and not (node in self._factors and node.inputs and chains.length(node)):
            return []
        elif known := _remembered(node):
            self._forms[node] = known
            return []
        else:
            defined = _best_definition(node) if traits else passed(node)
        if defined is None:
            return []
        self._definitions[node] = defined
        operands = [node.inputs[k] for k in _operands(node)] if defined is node else [defined]
        if not traits or traits.as_written:
            self._factors.update(operands)
        return operands

    def form(self, node: Node) -> Form:
        return self._forms.get(node) or _ordinary(node)

    def _derive(self, node: Node) -> Form:
        op, inputs = node.op, node.inputs
        if op in _ORIGINS:
            return _ORIGINS[op](node, *inputs)
        forms = [self.form(inputs[k]) for k in _operands(node)]
        if op is TWINNED:
            return forms[0]
        if op.kind is Kind.MOVE or op.kind is Kind.ALIAS:
            return forms[0].map(lambda x: moved_like(node, expand(x, inputs[0].shape)))
        return _RULES[op](node, *forms)


def _best_definition(node: Node) -> Node | None:
    if node.inputs and (node.op is maps.ADD or node.op is maps.SUBTRACT):
        with changed_mode(recording=node.flags & HISTORY | SYMBOLIC | EXPONENTIAL):
            return exact_difference(node) or node
    return definition(node)


def _operands(node: Node) -> range:
    """The positions of the inputs from whose forms that of `node` is derived."""
    if node.op in _ORIGINS:
        return range(0)
    if node.op is maps.WHERE or node.op is TWINNED:
        return range(1, len(node.inputs))
    is_binary = node.op.kind in (Kind.MAP, Kind.WRITE, Kind.MATMUL) and node.op is not maps.POWER
    return range(min(len(node.inputs), 2) if is_binary else 1)


def _exp(node: Node, x: Node) -> Form:
    """The form of e^x. A leaf x is wrapped, so that releasing history can cut the form from it."""
    return Form(None, identity(x) if is_leaf(x) else x, UNIT)


def _scaled_exp(node: Node, s: Node, m: Node) -> Form:
    return Form(s, m, WIDEST if node.traits.spread is None else node.traits.spread)


def _expm1(node: Node, operand: Form) -> Form:
    (x,) = node.inputs
    rising = x > 0
    small = maps.EXPM1(where(rising, -x, x))
    form = Form(where(rising, -small, small), where(rising, x, 0), LOOSE)
    if operand.m is None:
        return form
    passed(node)
    return algebra.choose(maps.ABS(x) < 1e-20, operand, form, SHIELDED)  # there it is x


_SCALED: dict[Primitive, Callable[[Node], Any]] = {  # each function over e^|x|, far from 0
    maps.COSH: lambda x: 0.5,
    maps.SINH: lambda x: 0.5 * maps.sign(x),
    I0: I0E,
    I1: I1E,
}


def _growing(node: Node, x: Node) -> Form:
    size = maps.ABS(x)
    is_far = size > 20  # where e^-|x| no longer counts
    return Form(where(is_far, _SCALED[node.op](x), node, SHIELDED), where(is_far, size, 0), LOOSE)


def _erfc(node: Node, x: Node) -> Form:
    is_tail = x > 1
    scaled = where(is_tail, ERFCX(x), node, SHIELDED)
    return Form(scaled, where(is_tail, -(x * x), 0, SHIELDED), LOOSE)


def _gamma(node: Node, x: Node) -> Form:
    is_regular = (x > 0) | maps.NOT_EQUAL(x, maps.FLOOR(x))
    is_negative = (x < 0) & maps.NOT_EQUAL(maps.FLOOR(x * 0.5) * 2, maps.FLOOR(x))
    pole = where(maps.EQUAL(x, 0), 1 / detach(x), math.nan)
    s = where(is_regular, 1 - 2 * cast(is_negative, x.dtype), pole)
    return Form(s, where(is_regular, LGAMMA(x), 0, SHIELDED), UNIT)


def _determinant(node: Node, matrix: Node) -> Form:
    """A singular matrix keeps its own gradient, which its logarithm lacks."""
    op = call_of(node).op
    sign, _ = results(SLOGDET(op, [detach(matrix)]))
    is_regular = maps.EQUAL(maps.ABS(sign), 1)
    each = reshape(is_regular, (*node.shape, 1, 1))
    regular = where(each, matrix, cast(on_diagonal(matrix.shape), matrix.dtype), SHIELDED)
    _, size = results(SLOGDET(op, [regular]))
    is_singular, written = ~is_regular, node
    if _is_large(matrix):
        (written,) = only_if(is_singular := rarely(is_singular), [node], [matrix])
    return Form(where(is_singular, written, sign, SHIELDED), size, UNIT)


@heuristic
def _is_large(matrix: Node) -> bool:
    return matrix.shape[-1] > 16


def _sigmoid(node: Node, x: Node) -> Form:
    low = x < 0
    return Form(maps.SIGMOID(where(low, -x, x)), where(low, x, 0), SLIGHT)


def _softplus(node: Node, x: Node) -> Form:
    low = x < (-17 if x.dtype is float32 else -37)  # where it is e^x to the last digit
    return Form(where(low, 1, node), where(low, x, 0), TAME)


def _power(node: Node, x: Form) -> Form:
    base, exponent = node.inputs
    if x.m is None and (found := one_plus(base)):  # whose logarithm has more digits than it has
        small, x = -found[0] if found[1] else found[0], x.of_size_one()
        x = x._replace(m=where(maps.ABS(small) < 0.5, maps.LOG1P(small), x.m, SHIELDED))
    return x.power(exponent)


def _cast(node: Node, x: Form) -> Form:
    dtype = computed_in(node.dtype)
    return (x.tamed() if dtype.itemsize < x.dtype.itemsize else x).map(lambda y: cast(y, dtype))


def _ratio(node: Node, a: Form, b: Form) -> Form:
    if node.traits.spread is not None:  # a softmax, whose divisor is known to be near 1
        return a.over(b._replace(spread=node.traits.spread))
    if a.m is None and b.m and b.spread <= TAME:
        below = traits_of(node.inputs[1])
        if below and below.bounded:  # s is then nearer 1 than the ratio itself is
            return a.over(b._replace(spread=UNIT))._replace(spread=WIDEST)
    return a.over(b)


def _extreme(node: Node, a: Form, b: Form) -> Form:
    op: Any = node.op
    if a.s is None and b.s is None:
        return Form(None, op(a.m, b.m), UNIT)
    top = algebra.as_shift(maps.MAXIMUM(a.weight(), b.weight()))
    x, y = a.relative_to(top), b.relative_to(top)
    first = (x > y if op is maps.MAXIMUM else x < y) | maps.is_nan(x)
    chosen = algebra.choose(first, a, b, SHIELDED)
    shared = Form(op(x, y), top, chosen.spread)  # a tie splits the gradient
    return algebra.choose(maps.EQUAL(x, y), shared, chosen, SHIELDED)


def _reduced(node: Node, x: Form, of_s: Any, of_m: Any) -> Form:
    shape = node.inputs[0].shape
    s, m, spread = x.for_products().map(lambda part: expand(part, shape))
    return Form(s and of_s(s, node.attrs), m and of_m(m, node.attrs), spread)


def _extreme_along(node: Node, x: Form) -> Form:
    extreme: Any = node.op
    if x.m is None and x.s is node.inputs[0]:
        return _ordinary(node)
    return algebra.extreme_along(extreme, x, node.inputs[0].shape, node.attrs)


def _written(node: Node, old: Form, new: Form) -> Form:
    (axes, mode), (base, value, *places) = node.attrs, node.inputs

    def write(x: Node, part: Node, mode: str) -> Node:
        x, part = expand(x, base.shape), expand(part, value.shape)
        return (update if node.op is UPDATE else scatter)(x, part, axes, places, mode)

    if mode == "add" and node.op is UPDATE:
        there = old.map(lambda x: window(expand(x, base.shape), value.shape, axes, places))
        new, mode = algebra.add(there, new), "set"
    elif mode == "add":
        top = algebra.as_shift(write(old.weight(), new.weight(), "maximum"))
        terms = new.relative_to(gather(top, axes, places))
        return Form(write(old.relative_to(top), terms, "add"), top, algebra.spread_of_sum(old, new))
    if base.op is EMPTY:
        blank = Node(EMPTY, (), base.shape, new.dtype)
        return new.map(lambda part: write(blank, part, mode))
    (s, m), (t, n) = old.both(), new.both()
    return Form(
        (old.s or new.s) and write(s, t, mode),
        (old.m or new.m) and write(m, n, mode),
        max(old.spread, new.spread),
    )


_ORIGINS: dict[Primitive, Callable[..., Form]] = {
    maps.EXP: _exp,
    maps.SCALED_EXP: _scaled_exp,
    **dict.fromkeys(_SCALED, _growing),
    ERFC: _erfc,
    GAMMA: _gamma,
    DETERMINANT: _determinant,
    maps.SIGMOID: _sigmoid,
    maps.SOFTPLUS: _softplus,
}
_RULES: dict[Primitive, Callable[..., Form]] = {
    maps.EXPM1: _expm1,
    maps.CAST: _cast,
    maps.NEGATIVE: lambda node, x: x.negated(),
    maps.ABS: lambda node, x: x._replace(s=x.s and maps.ABS(x.s)),
    maps.MULTIPLY: lambda node, a, b: a.times(b),
    maps.DIVIDE: _ratio,
    maps.ADD: lambda node, a, b: algebra.add(a, b),
    maps.SUBTRACT: lambda node, a, b: algebra.add(a, b.negated()),
    maps.WHERE: lambda node, a, b: algebra.choose(node.inputs[0], a, b, node.attrs),
    maps.MAXIMUM: _extreme,
    maps.MINIMUM: _extreme,
    maps.SQRT: lambda node, x: x.root(node.attrs),
    maps.POWER: _power,
    SUM: lambda node, x: algebra.total(x, node.inputs[0].shape, node.attrs),
    CUMULATIVE_SUM: lambda node, x: optimistic.running_total(x, node.shape, node.attrs[0]),
    PROD: lambda node, x: _reduced(node, x, PROD, SUM),
    CUMULATIVE_PROD: lambda node, x: _reduced(node, x, CUMULATIVE_PROD, CUMULATIVE_SUM),
    MAX: _extreme_along,
    MIN: _extreme_along,
    MATMUL: lambda node, a, b: optimistic.product(a, b, *node.inputs),
    UPDATE: _written,
    SCATTER: _written,
    ASSEMBLE: lambda node, first: _ordinary(node),  # it is made only of values that are in range
}

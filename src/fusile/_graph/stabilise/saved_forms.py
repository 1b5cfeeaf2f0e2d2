"""Saves a node's stable form when it is evaluated, so that later ops can still be stabilised.

Evaluating a node drops its history, from which the form would be derived.

A short elementwise formula, such as a sigmoid or the last steps of a softmax, keeps its
operands, which are often in memory anyway. Any other value is checked as it is computed: if it
is well inside its dtype's range it has lost nothing, and otherwise s and m are computed too.
A sum 1 ± x also keeps x, whose digits its logarithm needs.
"""

from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

from fusile._base.devices import CPU
from fusile._base.dtypes import bfloat16, bool_, computed_in, float16, float32, float64
from fusile._graph import elementwise as maps
from fusile._graph.elementwise import cast
from fusile._graph.indexing import WINDOW
from fusile._graph.movement import EXPAND, PERMUTE, RESHAPE, expand, reshape
from fusile._graph.node import EXPONENTIAL, SYMBOLIC, Kind, Node, changed_mode, topological
from fusile._graph.reductions import MIN
from fusile._graph.sources import DETACH, IDENTITY, LITERAL, data, literal, placeholder
from fusile._graph.stabilise.complements import complement
from fusile._graph.stabilise.forms import form_of
from fusile._graph.stabilise.structure import argument, definition, number, one_plus
from fusile._graph.stabilise.traits import Traits, traits_of
from fusile._graph.template import Template

_SAFE = {float16: 1e4, bfloat16: 1e30, float32: 1e30, float64: 1e290}  # and their reciprocals
_RECIPE_NODES, _RECIPE_ARRAYS, _CHEAP = 16, 2, 6
_FREE = (RESHAPE, PERMUTE, EXPAND, DETACH, IDENTITY)


class SavedForm(NamedTuple):
    """A small graph, and its computed operands, that give an evaluated node's value again."""

    recipe: Template
    operands: list[Node]

    def recall(self) -> Node:
        """A node with the same value, whose form can be derived."""
        with changed_mode(recording=SYMBOLIC | EXPONENTIAL):
            return self.recipe(self.operands)[0]


class SavePlan(NamedTuple):
    """What to compute beside a node in order to save its form.

    That is the operands of `recipe`, or a flag `is_safe` for whether the value is in range, or
    both.
    """

    recipe: Template | None
    operands: list[Node]
    is_safe: Node | None = None

    @property
    def extras(self) -> list[Node]:
        return [*self.operands, self.is_safe] if self.is_safe else self.operands

    def without_graph(self) -> "SavePlan":
        """The same plan with placeholders for its nodes, so that a cache holds no graph."""
        operands = [placeholder(x.shape, x.dtype) for x in self.operands]
        return SavePlan(self.recipe, operands, self.is_safe and placeholder((), bool_))

    def saved_form(self, buffers: Iterator[Any]) -> SavedForm:
        """The saved form, with the next of `buffers` as the value of each operand."""
        assert self.recipe
        operands = [
            data(buffer, x.shape, x.dtype, _gpu_of(buffer))
            for x, buffer in zip(self.operands, buffers)
        ]
        return SavedForm(self.recipe, operands)


def _gpu_of(buffer: Any) -> str | None:
    return None if buffer.device is CPU else buffer.device


def save_plan(node: Node) -> SavePlan | None:
    """How to save the form of a node that is about to be evaluated, if it needs one."""
    traits = traits_of(node)
    if not node.flags & EXPONENTIAL or not node.size:
        return None
    with changed_mode(recording=SYMBOLIC | EXPONENTIAL):
        if traits and (not traits.dilution or complement(node)) and (found := _short_formula(node)):
            return found
        is_safe = _check(node) if traits else None
        if term := one_plus(node):
            x = placeholder(node.shape, node.dtype)
            return SavePlan(_sum_recipe([x], x, term[1], node), [term[0]], is_safe)
    return SavePlan(None, [], is_safe) if is_safe else None


def _short_formula(node: Node) -> SavePlan | None:
    found = _Recipe(node).save_plan()
    return found or (_picked_formula(node) if node.op.kind is Kind.MOVE else None)


def _picked_formula(node: Node) -> SavePlan | None:
    """For elements of exp(x), of 1 - exp(x) or of a sigmoid, a plan that saves those of x."""
    negated = argument(node, maps.NEGATIVE)
    for op in (maps.EXP, maps.EXPM1, maps.SIGMOID):
        if x := argument(negated or node, op):
            value = op(operand := placeholder(x.shape, x.dtype))
            value = -value if negated else value
            traits_of(value)
            return SavePlan(Template([operand], [value], bool), [x])
    return None


def fallback_plan(node: Node) -> SavePlan:
    """A plan that saves s and m themselves, for a value that came out of range."""
    term = one_plus(node)
    parts = form_of(term[0] if term else node).both()
    with changed_mode(recording=SYMBOLIC | EXPONENTIAL):
        s, m = (placeholder(x.shape, x.dtype) for x in parts)
        value = expand(joined(s, m, term[0] if term else node), node.shape)
        if term:
            return SavePlan(_sum_recipe([s, m], value, term[1], node), list(parts))
    return SavePlan(Template([s, m], [value], bool), list(parts))


def _sum_recipe(operands: list[Node], x: Node, is_difference: bool, like: Node) -> Template:
    """Builds 1 ± x, in place of a node that is such a sum."""
    value = 1 - x if is_difference else 1 + x
    value.flags, value.traits = value.flags | EXPONENTIAL, like.traits
    return Template(operands, [value], bool)


def joined(s: Node, m: Node, like: Node, traits: Traits | None = None) -> Node:
    """A node for s·e^m, with the dtype and the traits of `like`, which it stands for."""
    value = maps.SCALED_EXP(s, m)
    value.traits = (traits or traits_of(like) or Traits())._replace(
        bare=False, spread=None, is_share=False
    )
    return cast(value, like.dtype)


def _check(node: Node) -> Node | None:
    """A boolean node for whether all that is newly computed in `node` is well within range."""

    def is_passed_on(x: Node) -> bool:
        return x.buffer is None and (x.op.kind is Kind.WRITE or x.op in _FREE)

    def sources(x: Node) -> list[Node]:
        return [y for y in x.inputs if traits_of(y)] if is_passed_on(x) else []

    # Only what is new, so that writing a row does not cost a pass over the array.
    values = [x for x in topological([node], sources) if not is_passed_on(x)]
    values = [x for x in values if x.saved_form or (x.buffer is None and x.inputs)]
    if not values:
        return None
    with changed_mode(recording=SYMBOLIC):
        return reduce(maps.AND, map(_is_safe, values))


def _is_safe(x: Node) -> Node:
    size = maps.ABS(cast(x, computed_in(x.dtype)))
    return reshape(MIN((size >= 1 / _SAFE[x.dtype]) & (size <= _SAFE[x.dtype]), range(x.ndim)), ())


def is_safe_array(values: Any) -> bool:
    """Whether computed floats are so far inside their dtype's range that they need no form."""
    sizes, most = abs(values), _SAFE[values.dtype]
    return not values.size or bool(float(sizes.min()) >= 1 / most and float(sizes.max()) <= most)


class _TooLong(Exception):
    pass


class _Recipe:
    """Copies the short elementwise formula of a node, down to operands that are worth saving."""

    def __init__(self, node: Node) -> None:
        self._node, self._size = node, node.size
        self._copies: dict[Node, Node] = {}
        self._operands: dict[Node, Node] = {}
        self._steps = 0

    def save_plan(self) -> SavePlan | None:
        try:
            copy = self._copy(self._node)
        except _TooLong:
            return None
        sizes = [x.size for x in self._operands if x.shape]
        if max(sizes, default=0) > self._size or sizes.count(self._size) > _RECIPE_ARRAYS:
            return None
        return SavePlan(Template(list(self._operands.values()), [copy], bool), [*self._operands])

    def _copy(self, node: Node) -> Node:
        if node not in self._copies:
            self._copies[node] = self._fresh_copy(node)
        return self._copies[node]

    def _fresh_copy(self, node: Node) -> Node:
        if not node.shape and (node.op is LITERAL or number(node) in (1, -1)):
            return literal(number(node), node.dtype)  # the patterns next to 1 look for it
        if traits := traits_of(node):
            found = definition(node)
            is_light = found and (found.op.kind is Kind.MAP or found.op in (*_FREE, WINDOW))
            if not found or not is_light or self._steps >= _RECIPE_NODES:
                raise _TooLong
        elif self._is_cheap(node):
            found = node
        else:
            self._operands[node] = placeholder(node.shape, node.dtype)
            return self._operands[node]
        self._steps += 1
        is_origin = (
            found.op.marks and found.op is not maps.EXPM1
        )  # whatever form its operands have is not its own
        copy = found.with_inputs(map(self._operand if is_origin else self._copy, found.inputs))
        copy.flags = copy.flags & ~EXPONENTIAL | (EXPONENTIAL if traits else 0)
        copy.traits = traits
        return copy

    def _operand(self, node: Node) -> Node:
        if node.flags & EXPONENTIAL and node not in self._copies:
            self._copies[node] = self._operands[node] = placeholder(node.shape, node.dtype)
        return self._copy(node)

    def _is_cheap(self, node: Node) -> bool:
        """Whether computing it again beats storing it."""
        if node.buffer is not None or node.size < self._size or self._steps >= _RECIPE_NODES // 2:
            return False
        is_dear = node.op.cost > _CHEAP and node.op not in (maps.TANH, maps.ERF)  # see `complement`
        if node.op not in _FREE and (node.op.kind is not Kind.MAP or is_dear):
            return False
        arrays = {x for x in node.inputs if x.size == self._size}
        return len(arrays) <= 1 and not any(x.flags & EXPONENTIAL for x in node.inputs)

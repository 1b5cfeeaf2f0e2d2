"""Writes a primitive's formula in a target's own terms.

Besides other primitives, a formula may use `when`, `repeat` and `total`. These become branches and
loops inside the code for one element, and never appear in a program's graph.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from fusile._base.dtypes import DType, bool_, float64
from fusile._graph.elementwise import Map
from fusile._graph.node import PRIMITIVES, Kind, Node, Primitive, topological
from fusile._graph.sources import LITERAL, RESULT, literal, literal_value, placeholder

_T = TypeVar("_T")
Rows = Sequence[Sequence[float]]


class _Body(NamedTuple):
    """The attrs of a branch or a loop."""

    parameters: list[Node]
    results: list[Node]
    rows: Rows = ()


def _control(name: str) -> Primitive:
    return Primitive(name, Kind.COMPOSITE, NotImplemented)


_WHEN, _REPEAT, _TOTAL = _control("when"), _control("repeat"), _control("total")


def when(condition: Node, value: Node, otherwise: Node | float) -> Node:
    """`where`, but `value` is computed only if some element of a vector needs it."""
    otherwise = otherwise if isinstance(otherwise, Node) else literal(otherwise, value.dtype)
    return Node(_WHEN, (condition, otherwise), (), value.dtype, _Body([], [value]))


def repeat(
    condition: Callable[..., Node],
    step: Callable[..., Sequence[Node]],
    state: Sequence[Node],
    constants: Sequence[Node] = (),
) -> list[Node]:
    """`while condition(*state): state = step(*state)`. `constants` are computed beforehand."""
    given = [placeholder((), x.dtype) for x in state]
    body = _Body(given, [condition(*given), *step(*given)])
    loop = Node(_REPEAT, (*state, *constants), (), float64, body)
    return [Node(RESULT, (loop,), (), x.dtype, k) for k, x in enumerate(state)]


def total(term: Callable[..., Node], rows: Rows, constants: Sequence[Node] = ()) -> Node:
    """The sum of `term(*row)` over a table, in float64. `constants` are computed beforehand."""
    given = [placeholder((), float64) for _ in rows[0]]
    return Node(_TOTAL, tuple(constants), (), float64, _Body(given, [term(*given)], rows))


@cache
def _traced(op: Map, dtype: DType, arity: int) -> _Body:
    if op.formula is None:
        raise NotImplementedError(f"this target has no code for {op.name} of {dtype}")
    given = [placeholder((), dtype) for _ in range(arity)]
    return _Body(given, [op.formula(*given)])


def _inside(node: Node) -> Sequence[Node]:
    return node.attrs.results if type(node.attrs) is _Body else ()


class FormulaWriter(ABC, Generic[_T]):
    """What a target gives, so that formulas can be written with its values."""

    @abstractmethod
    def constant(self, number: Any, dtype: DType) -> _T: ...

    @abstractmethod
    def apply(self, name: str, operands: list[_T], given: DType, dtype: DType) -> _T:
        """Another primitive. `given` is the dtype of the last operand, `dtype` the result's."""

    @abstractmethod
    def branch(self, condition: _T, value: Callable[[], _T], otherwise: _T, dtype: DType) -> _T:
        """`value()` where the condition holds. It need not be called if that is nowhere."""

    @abstractmethod
    def loop(
        self,
        condition: Callable[[list[_T]], _T],
        step: Callable[[list[_T], _T], list[_T]],
        state: list[_T],
        dtypes: list[DType],
    ) -> list[_T]:
        """Repeats `step(state, condition(state))` while the condition holds for any element."""

    def sum(self, term: Callable[[list[_T]], _T], rows: Rows) -> _T:
        """Adds up `term(row)`, in order."""
        result = self.constant(0, float64)
        for row in rows:
            value = term([self.constant(x, float64) for x in row])
            result = self.apply("add", [result, value], float64, float64)
        return result

    def formula(self, op: Map, operands: Sequence[_T], dtype: DType) -> _T:
        """The value of `op.formula`, for operands of `dtype`."""
        body = _traced(op, dtype, len(operands))
        return self._values(body.results, dict(zip(body.parameters, operands)), None)[0]

    def _values(self, roots: list[Node], known: dict[Node, Any], active: _T | None) -> list[_T]:
        """`active` marks the elements that are wanted: no branch or loop runs for the others."""
        values = dict(known)
        certain = set(topological(roots, lambda x: () if x in known else x.inputs))

        def earlier(node: Node) -> Sequence[Node]:
            """What is needed both inside and outside a branch comes before it."""
            if node in known:
                return ()
            inner = topological(_inside(node), lambda x: (*x.inputs, *_inside(x)))
            return [*node.inputs, *[x for x in inner if x in certain]]

        for node in topological(roots, earlier):
            if node not in values:
                values[node] = self._value(node, values, active)
        return [values[x] for x in roots]

    def _value(self, node: Node, values: dict[Node, Any], active: _T | None) -> Any:
        operands, body = [values[x] for x in node.inputs], node.attrs

        def within(roots: list[Node], given: list[_T], mask: _T | None) -> list[_T]:
            return self._values(roots, values | dict(zip(body.parameters, given)), mask)

        def wanted(mask: _T) -> _T:
            return mask if active is None else self.apply("and", [active, mask], bool_, bool_)

        def step(state: list[_T], mask: _T) -> list[_T]:
            changes = zip(within(body.results[1:], state, mask), state, dtypes)
            return [self.apply("where", [mask, new, old], t, t) for new, old, t in changes]

        if node.op is LITERAL:
            return self.constant(literal_value(node), node.dtype)
        if node.op is RESULT:
            return operands[0][node.attrs]
        if node.op is _WHEN:
            mask, otherwise = wanted(operands[0]), operands[1]
            return self.branch(
                mask, lambda: within(body.results, [], mask)[0], otherwise, node.dtype
            )
        if node.op is _REPEAT:
            dtypes, test = [x.dtype for x in body.parameters], body.results[:1]
            state = operands[: len(dtypes)]
            return self.loop(lambda now: wanted(within(test, now, active)[0]), step, state, dtypes)
        if node.op is _TOTAL:
            return self.sum(lambda row: within(body.results, row, active)[0], body.rows)
        return self.apply(node.op.name, operands, node.inputs[-1].dtype, node.dtype)


class NumPyWriter(FormulaWriter[Any]):
    """Computes a formula on arrays, which makes it its primitive's reference."""

    def constant(self, number: Any, dtype: DType) -> Any:
        return np.asarray(number, dtype)

    def apply(self, name: str, operands: list[Any], given: DType, dtype: DType) -> Any:
        op = PRIMITIVES[name]
        return np.asarray(op.reference(Node(op, (), (), dtype), *operands), dtype)

    def branch(self, condition: Any, value: Callable[[], Any], otherwise: Any, dtype: DType) -> Any:
        return np.where(condition, value() if condition.any() else otherwise, otherwise)

    def loop(self, condition: Any, step: Any, state: list[Any], dtypes: list[DType]) -> list[Any]:
        while (going := condition(state)).any():
            state = step(state, going)
        return state

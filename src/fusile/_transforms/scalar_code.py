"""Writes a loop, and the loops inside it, as scalar code in which each element is a variable."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fusile._base.dtypes import DType, int64
from fusile._graph.conditional import CONDITIONAL
from fusile._graph.elementwise import CAST
from fusile._graph.indexing import CHECK_INDEX, GATHER, SCATTER, UPDATE, WINDOW
from fusile._graph.lapack import LapackOp, stack_shape
from fusile._graph.matmul import MATMUL
from fusile._graph.movement import RESHAPE
from fusile._graph.node import Kind, Node, Shape
from fusile._graph.reductions import Reduction
from fusile._graph.sources import DATA, SCALAR, Several
from fusile._kernels.builder import MOST_STATEMENTS, Builder, Place, Value
from fusile._kernels.errors import Refusal

if TYPE_CHECKING:
    from fusile._transforms.loop import Body

ENDLESS = 1 << 62  # a count of turns that no loop reaches


class Stored(NamedTuple):
    """A value in memory: the elements of one of the routine's arrays from `start` on."""

    array: int
    start: Value
    shape: Shape


def starts_of(node: Node) -> Sequence[Node]:
    """The operands that say where a window starts."""
    return node.inputs[1:] if node.op is WINDOW else node.inputs[2:] if node.op is UPDATE else ()


class Writer:
    """A value is either `Stored`, or a NumPy array of its elements' positions in `values`.

    The NumPy reference of an op that only moves elements can therefore be run on those positions.
    """

    def __init__(self) -> None:
        self.code, self.values = Builder(), list[Value]()

    def numbered(self, values: list[Value], shape: Shape) -> Any:
        self.values += values
        return np.arange(len(self.values) - len(values), len(self.values)).reshape(shape)

    # Memory

    def entry(self, x: Stored, index: Value, pace: Value | int) -> Stored:
        """The value of the same shape that is `index * pace` such values further on."""
        count = self.code.op("multiply", index, pace)
        offset = self.code.op("multiply", count, math.prod(x.shape))
        return x._replace(start=self.code.op("add", x.start, offset))

    def _places(self, x: Stored) -> list[Place]:
        if (size := math.prod(x.shape)) > MOST_STATEMENTS:
            raise Refusal("a value is too large to unroll")
        indices = [x.start, *[self.code.op("add", x.start, k) for k in range(1, size)]]
        return [Place(x.array, index, True) for index in indices]

    def elements(self, x: Any) -> Any:
        if type(x) is not Stored:
            return x
        return self.numbered(list(map(self.code.load, self._places(x))), x.shape)

    def store(self, target: Stored, x: Any) -> None:
        self._assign(self._places(target), self.elements(x))

    def _assign(self, places: list[Place], elements: Any) -> None:
        for place, k in zip(places, elements.flat, strict=True):
            self.code.store(place, self.values[k])

    def _local(self, shape: Shape, dtype: DType) -> Stored:
        return Stored(self.code.array(dtype, math.prod(shape)), self.code.zero, shape)

    def _copy(self, x: Any, dtype: DType) -> Stored:
        self.store(copy := self._local(x.shape, dtype), x)
        return copy

    def _in_memory(self, x: Any, dtype: DType) -> Stored:
        return x if type(x) is Stored else self._copy(x, dtype)

    def _variables(self, like: Sequence[Node]) -> list[list[Place]]:
        return [[self.code.variable(x.dtype) for _ in range(x.size)] for x in like]

    def _read(self, variables: list[list[Place]], like: Sequence[Node]) -> list[Any]:
        return [self.numbered([*map(self.code.load, v)], x.shape) for v, x in zip(variables, like)]

    def _write(self, variables: list[list[Place]], values: Sequence[Any]) -> None:
        for places, x in zip(variables, values):
            self._assign(places, self.elements(x))

    # Loops

    def loop(
        self,
        body: Body,
        operands: list[Any],
        stacks: list[Stored],
        steps: Sequence[Value],
        paces: Iterable[Value | int],
    ) -> list[Any]:
        """Gives the last carries. Each stack, and each array that is walked, is its first entry.

        `steps` has the first step, the stride and the count. A `while_loop` may stop sooner.
        `paces` says how many entries lie between two steps, in each walked array and each stack.
        """
        code, like = self.code, body.outputs[: body.carries]
        state, done = self._variables(like), code.variable(int64, code.zero)
        self._write(state, operands)
        (_, walked, constants), (first, stride, count) = body.split(operands), steps
        with code.block(repeats=True) as label:
            code.exit_unless(code.op("less", turn := code.load(done), count), label)
            if body.may_stop:
                code.exit_unless(code.op("not_equal", code.load(state[-1][0]), 0), label)
            code.store(done, code.op("add", turn, 1))
            step = code.op("add", first, code.op("multiply", turn, stride))
            entries = [self.entry(x, step, pace) for x, pace in zip(walked + stacks, paces)]
            given = [*self._read(state, like), *entries[: len(walked)], *constants]
            outputs = self._turn(body, given)
            self._write(state, outputs)
            for target, x in zip(entries[len(walked) :], outputs[body.carries :]):
                self.store(target, x)
        return self._read(state, like)

    def _inner_loop(self, body: Body, operands: list[Any]) -> list[Any]:
        for k in body.split(range(len(operands)))[1]:
            like = body.sources[k]
            operands[k] = self._in_memory(operands[k], like.dtype)._replace(shape=like.shape)
        steps, stacked = body.steps.positions, body.outputs[body.carries :]
        stacks = [self._local((len(steps), *x.shape), x.dtype) for x in stacked]
        numbers = steps.start, steps.step, ENDLESS if body.may_stop else len(steps)
        entries = [x._replace(shape=x.shape[1:]) for x in stacks]
        literals = [self.code.literal(n, int64) for n in numbers]
        return self.loop(body, operands, entries, literals, itertools.repeat(1)) + stacks

    def _conditional(self, body: Body, operands: list[Any]) -> list[Any]:
        is_needed, variables = self.elements(operands[0]), self._variables(body.outputs)
        with self.code.into([]) as then:
            self._write(variables, self._turn(body, operands[1:]))
        self.code.branch(self.values[is_needed], then)
        return self._read(variables, body.outputs)

    def _turn(self, body: Body, operands: list[Any]) -> list[Any]:
        """The body's outputs. A stored value is loaded when its elements are first needed."""
        known, loaded = dict(zip(body.sources, operands)), dict[Node, Any]()

        def elements(x: Node) -> Any:
            if x not in loaded:
                loaded[x] = self.elements(known[x])
            return loaded[x]

        for node in body.order:
            op, given = node.op, [known[x] for x in node.inputs]
            if op is DATA or op is SCALAR:
                continue
            if op.kind is Kind.RESULT:
                known[node] = given[0][node.attrs]
            elif (inner := body.inside(node)) is not None:
                write = self._conditional if op is CONDITIONAL else self._inner_loop
                known[node] = write(inner, given)
            elif op is RESHAPE and type(given[0]) is Stored:
                known[node] = given[0]._replace(shape=node.shape)
            elif op is GATHER:
                known[node] = self._gather(node, given[0], [*map(elements, node.inputs[1:])])
            elif op is SCATTER:
                known[node] = self._scatter(node, *map(elements, node.inputs))
            elif isinstance(op, LapackOp):
                found = self._factorised(node, op, [*map(elements, node.inputs)])
                known[node] = found if type(node.attrs) is Several else found[0]
            else:
                known[node] = np.asarray(self._computed(node, [*map(elements, node.inputs)]))
        return [elements(x) for x in body.program.outputs]

    # Ops

    def _each(self, function: Any, *operands: Any) -> Any:
        points = np.broadcast(*operands)
        return self.numbered([function(*[self.values[k] for k in x]) for x in points], points.shape)

    def _mapped(self, name: str, dtype: DType, *operands: Any) -> Any:
        return self._each(functools.partial(self.code.op, name, dtype=dtype), *operands)

    def _folded(self, name: str, dtype: DType, terms: Any) -> Any:
        """By halves, so that the processor need not wait for each operation in turn."""
        if len(terms) == 1:
            return terms[0]
        halves = terms[: len(terms) // 2], terms[len(terms) // 2 :]
        return self._mapped(name, dtype, *[self._folded(name, dtype, x) for x in halves])

    def _computed(self, node: Node, operands: list[Any]) -> Any:
        op, dtype = node.op, node.dtype
        if op.kind is Kind.SOURCE:
            constants = np.ravel(op.reference(node))
            return self.numbered([self.code.literal(x, dtype) for x in constants], node.shape)
        if op is CHECK_INDEX:
            return self._each(self._checked, *operands)
        if op.kind is Kind.MAP:
            is_copy = op is CAST and node.inputs[0].dtype is dtype
            return operands[0] if is_copy else self._mapped(op.name, dtype, *operands)
        if isinstance(op, Reduction):
            return self._reduced(node, op, operands[0])
        if op is MATMUL:
            a, b = operands
            factors = [(a[..., k : k + 1], b[..., k : k + 1, :]) for k in range(a.shape[-1])]
            products = [self._mapped("multiply", dtype, *x) for x in factors]
            return self._folded("add", dtype, products)
        return self._moved(node, operands)

    def _reduced(self, node: Node, op: Reduction, x: Any) -> Any:
        terms = np.moveaxis(x, node.attrs, range(len(node.attrs)))
        if not op.running:
            return self._folded(op.combine.name, node.dtype, terms.reshape(-1, *node.shape))
        totals = [terms[0]]
        for term in terms[1:]:
            totals.append(self._mapped(op.combine.name, node.dtype, totals[-1], term))
        return np.stack(totals, node.attrs[0])

    def _moved(self, node: Node, operands: list[Any]) -> Any:
        starts = [self.values[k].constant for k in operands[len(operands) - len(starts_of(node)) :]]
        if any(x is None for x in starts):
            raise Refusal("a window's start is not a constant")
        if node.op is not UPDATE:
            return node.op.reference(node, operands[0], *starts)
        (steps, how), (x, new) = node.attrs, operands[:2]
        if how == "add":
            old = WINDOW.reference(Node(WINDOW, (), new.shape, node.dtype, steps), x, *starts)
            new = self._mapped("add", node.dtype, old, new)
        return UPDATE.reference(
            Node(UPDATE, (), x.shape, node.dtype, (steps, "set")), x, new, *starts
        )

    def _checked(self, index: Value, length: Value, turn: Value) -> Value:
        code = self.code
        counted = code.op("where", code.op("less", index, 0), code.op("add", index, turn), index)
        return code.checked(counted, length)

    def _picked(self, x: Stored, axes: Sequence[int], indices: list[Any]) -> list[Place]:
        """The places that a gather reads, or a scatter writes, in order."""
        code, strides = self.code, [math.prod(x.shape[a + 1 :]) for a in range(len(x.shape))]
        others = [a for a in range(len(x.shape)) if a not in axes]
        offsets = [
            sum(k * strides[a] for k, a in zip(rest, others))
            for rest in np.ndindex(*[x.shape[a] for a in others])
        ]
        places = []
        for picks in np.broadcast(*indices):
            start = x.start
            for k, a in zip(picks, axes):
                index = code.cast(self.values[k], int64)
                start = code.op("add", start, code.op("multiply", index, strides[a]))
            places += [Place(x.array, code.op("add", start, n), True) for n in offsets]
        return places

    def _gather(self, node: Node, x: Any, indices: list[Any]) -> Any:
        places = self._picked(self._in_memory(x, node.dtype), node.attrs, indices)
        return self.numbered(list(map(self.code.load, places)), node.shape)

    def _scatter(self, node: Node, x: Any, new: Any, *indices: Any) -> Stored:
        (axes, how), code, copy = node.attrs, self.code, self._copy(x, node.dtype)
        for place, k in zip(self._picked(copy, axes, list(indices)), new.flat, strict=True):
            value = self.values[k]
            code.store(
                place, value if how in ("set", "fill") else code.op(how, code.load(place), value)
            )
        return copy

    def _factorised(self, node: Node, op: LapackOp, operands: list[Any]) -> list[Any]:
        """Each node of the formula stands for one element of every matrix of the stack."""
        formula = op.unrolled(tuple([x.shape[-2:] for x in operands]), node.inputs[0].dtype)
        known = {
            element: x[..., i, j]
            for matrix, x in zip(formula.operands, operands)
            for (i, j), element in np.ndenumerate(matrix)
        }
        for x in formula.order:
            if x not in known:
                known[x] = self._computed(x, [known[y] for y in x.inputs])
        code, stack = self.code, stack_shape(node)
        if formula.is_accepted is not None:  # a bad index, if not
            self._each(
                lambda x: code.checked(code.zero, code.cast(x, int64)), known[formula.is_accepted]
            )
        return [
            np.stack([np.broadcast_to(known[x], stack) for x in y.flat], -1).reshape(
                stack + y.shape
            )
            for y in formula.results
        ]

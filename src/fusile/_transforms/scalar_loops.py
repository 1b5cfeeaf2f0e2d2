"""A loop over a few numbers as one routine, in which each element is a variable.

Going from one kernel call to the next takes far longer than such a body's own arithmetic.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fusile._base.dtypes import COMPLEXES, HALVES, int64
from fusile._graph.capture import Capture
from fusile._graph.elementwise import TRANSFER
from fusile._graph.graph import Graph, Program
from fusile._graph.indexing import CHECK_INDEX, UPDATE, WINDOW
from fusile._graph.matmul import MATMUL
from fusile._graph.movement import EXPAND, PERMUTE, RESHAPE
from fusile._graph.node import Kind, Node, changed_mode, topological
from fusile._graph.reductions import MAX, MIN, PROD, SUM
from fusile._graph.routine import ROUTINE, Launch, Routine
from fusile._graph.sources import (
    DATA,
    EMPTY,
    IOTA,
    LITERAL,
    SCALAR,
    empty,
    literal_value,
    placeholder,
    results,
    scalar,
    several,
)
from fusile._kernels.builder import Builder, Place, Value

MOST_WORK = 1000  # in additions: beyond it, vectors repay the calls
MOST_OPS = 400  # which bounds the time to compile

Starts = tuple[tuple[int, int], ...]  # the value of each of `start_numbers`

_FOLDS: dict[Any, str] = {SUM: "add", PROD: "multiply", MAX: "maximum", MIN: "minimum"}
_FREE = Kind.SOURCE, Kind.MOVE


def _starts(node: Node) -> Sequence[Node]:
    return node.inputs[1:] if node.op is WINDOW else node.inputs[2:] if node.op is UPDATE else ()


@functools.lru_cache(256)
def start_numbers(body: Graph) -> frozenset[int]:
    """Which of a body's numbers say where a window starts. They choose variables, so are code."""
    program = Program.of(body)
    starts = {x for node in topological(program.outputs, lambda x: x.inputs) for x in _starts(node)}
    return frozenset(k for k, x in enumerate(program.scalars) if x in starts)


def _is_scalar_code(node: Node) -> bool:
    op = node.op
    if node.dtype in HALVES or node.dtype in COMPLEXES or not node.size:
        return False
    if op is WINDOW or op is UPDATE:
        return all(x.op in (LITERAL, SCALAR) for x in _starts(node))
    if op.kind is Kind.MAP:
        return op is not CHECK_INDEX and op is not TRANSFER
    return op in (DATA, SCALAR, LITERAL, IOTA, EMPTY, RESHAPE, PERMUTE, EXPAND, MATMUL, *_FOLDS)


def _operations(node: Node) -> int:
    if node.op is MATMUL:
        return 2 * node.size * node.inputs[0].shape[-1]
    return node.inputs[0].size if node.op in _FOLDS else node.size


def _is_small(body: list[Node]) -> bool:
    if not all(_is_scalar_code(x) and x.size <= MOST_OPS for x in body):
        return False
    counts = [(_operations(x), x.op.cost or 1) for x in body if x.op.kind not in _FREE]
    loads = sum(x.size for x in body if x.op.kind is Kind.SOURCE)
    work = sum(count * cost for count, cost in counts)
    return loads + sum(count for count, _ in counts) <= MOST_OPS and work <= MOST_WORK


class _Elements:
    """Writes the scalar code of some nodes. Each is known as an array of positions in `values`."""

    def __init__(self, code: Builder) -> None:
        self.code, self.values = code, list[Value]()

    def numbered(self, values: list[Value], shape: tuple[int, ...]) -> Any:
        self.values += values
        return np.arange(len(self.values) - len(values), len(self.values)).reshape(shape)

    def _mapped(self, name: str, dtype: Any, *operands: Any) -> Any:
        points = np.broadcast(*operands)
        values = [self.code.op(name, *[self.values[k] for k in x], dtype=dtype) for x in points]
        return self.numbered(values, points.shape)

    def _folded(self, name: str, dtype: Any, terms: Any) -> Any:
        return functools.reduce(functools.partial(self._mapped, name, dtype), terms)

    def of(self, node: Node, operands: list[Any]) -> Any:
        op, dtype = node.op, node.dtype
        starts = [literal_value(x) if x.op is LITERAL else x.attrs for x in _starts(node)]
        if op.kind is Kind.SOURCE:
            constants = np.ravel(op.reference(node))
            return self.numbered([self.code.literal(x, dtype) for x in constants], node.shape)
        if op.kind is Kind.MAP:
            is_copy = op.name == "cast" and node.inputs[0].dtype is dtype
            return operands[0] if is_copy else self._mapped(op.name, dtype, *operands)
        if op in _FOLDS:
            terms = np.moveaxis(operands[0], node.attrs, range(len(node.attrs)))
            return self._folded(_FOLDS[op], dtype, terms.reshape(-1, *node.shape))
        if op is MATMUL:
            a, b = operands
            factors = [(a[..., k : k + 1], b[..., k : k + 1, :]) for k in range(a.shape[-1])]
            return self._folded(
                "add", dtype, [self._mapped("multiply", dtype, *x) for x in factors]
            )
        if op is UPDATE:
            steps, how = node.attrs
            if how == "add":
                window = Node(WINDOW, (), operands[1].shape, dtype, steps)
                old = WINDOW.reference(window, operands[0], *starts)
                operands[1] = self._mapped("add", dtype, old, operands[1])
            written = Node(UPDATE, (), node.shape, dtype, (steps, "set"))
            return UPDATE.reference(written, *operands[:2], *starts)
        return op.reference(node, operands[0], *starts)


@functools.lru_cache(256)
def _routine(
    body: Graph, starts: Starts, carries: int, arrays: int, may_stop: bool
) -> Routine | None:
    """Its given values are the body's numbers, then the first step, the stride and the count."""
    program = Program.of(body)
    order = topological([*program.inputs, *program.outputs], lambda x: x.inputs)
    if not _is_small(order):
        return None
    for k, start in starts:
        program.scalars[k].attrs = start
    code = Builder()
    elements, known = _Elements(code), dict[Node, Any]()

    def places(array: int, x: Node, step: Value | None = None) -> list[Place]:
        start = code.zero if step is None else code.op("multiply", step, x.size)
        return [Place(array, code.op("add", start, k), True) for k in range(x.size)]

    def load(x: Node, sources: list[Place]) -> None:
        known[x] = elements.numbered(list(map(code.load, sources)), x.shape)

    for k, x in enumerate(program.scalars):
        known[x] = elements.numbered([code.given(k, x.dtype)], ())
    first, stride, count = [code.given(len(program.scalars) + k, int64) for k in range(3)]
    inputs = [(code.array(x.dtype, key=("in", k)), x) for k, x in enumerate(program.inputs)]
    outputs = [(code.array(x.dtype, key=("out", k)), x) for k, x in enumerate(program.outputs)]
    state = [
        [code.variable(x.dtype, code.load(place)) for place in places(array, x)]
        for array, x in inputs[:carries]
    ]
    for array, x in inputs[carries + arrays :]:
        load(x, places(array, x))
    done = code.variable(int64, code.zero)
    with code.block(repeats=True) as label:
        code.exit_unless(code.op("less", turn := code.load(done), count), label)
        if may_stop:
            code.exit_unless(code.op("not_equal", code.load(state[-1][0]), 0), label)
        step = code.op("add", first, code.op("multiply", turn, stride))
        for x, variables in zip(program.inputs, state):
            load(x, variables)
        for array, x in inputs[carries : carries + arrays]:
            load(x, places(array, x, step))
        for node in order:
            if node not in known:
                known[node] = np.asarray(elements.of(node, [known[x] for x in node.inputs]))
        stacks = [places(array, x, step) for array, x in outputs[carries:]]
        for x, targets in zip(program.outputs, state + stacks):
            for target, k in zip(targets, np.broadcast_to(known[x], x.shape).flat):
                code.store(target, elements.values[k])
        code.store(done, code.op("add", turn, 1))
    for (array, x), variables in zip(outputs, state):
        for target, variable in zip(places(array, x), variables):
            code.store(target, code.load(variable))
    return code.finish("loop", [])


def as_one_kernel(
    body: Graph, starts: Starts, carries: int, arrays: int, length: int, may_stop: bool
) -> tuple[Capture, Graph] | None:
    """The graph of up to `length` turns of a loop, if its body is small enough.

    It has the body's inputs and outputs, but whole arrays for those that are
    walked along or stacked. Three more numbers give the first step, the stride and the count.
    """
    if (routine := _routine(body, starts, carries, arrays, may_stop)) is None:
        return None
    program = Program.of(body)
    with changed_mode(recording=0):
        numbers = [scalar(0, x.dtype) for x in program.scalars] + [scalar(0, int64) for _ in "abc"]
        inputs = [
            placeholder((x.size * (length if carries <= k < carries + arrays else 1),), x.dtype)
            for k, x in enumerate(program.inputs)
        ]
        blanks = [
            empty((1, x.size * (1 if k < carries else length)), x.dtype)
            for k, x in enumerate(program.outputs)
        ]
        operands = [*[numbers[k] for k in routine.givens], *inputs, *blanks]
        types = [(x.shape, x.dtype) for x in blanks]
        outputs = results(several(ROUTINE, operands, types, Launch(routine, (), 1, length)))
    capture = Capture([*inputs, *numbers, *outputs])
    return capture, capture.graph(outputs)

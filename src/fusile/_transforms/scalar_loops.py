"""A loop over a few numbers as one kernel, with the loops and factorisations inside it.

Going from one kernel call to the next takes far longer than such a body's own arithmetic. Under
`vmap`, each example runs the loop for itself, so it takes only its own turns and branches.
"""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any, NamedTuple

from fusile._base.dtypes import COMPLEXES, HALVES, int64
from fusile._graph.capture import Capture
from fusile._graph.conditional import CONDITIONAL
from fusile._graph.elementwise import TRANSFER
from fusile._graph.graph import Graph
from fusile._graph.indexing import GATHER, SCATTER, UPDATE, WINDOW
from fusile._graph.lapack import LapackOp, stack_shape
from fusile._graph.matmul import MATMUL
from fusile._graph.movement import EXPAND, PERMUTE, RESHAPE
from fusile._graph.node import Kind, Node, changed_mode
from fusile._graph.reductions import Reduction
from fusile._graph.routine import INDEX, ROUTINE, Launch, Routine
from fusile._graph.sources import SCALAR, empty, placeholder, results, scalar, several
from fusile._kernels.errors import Refusal
from fusile._transforms.scalar_code import Stored, Writer, starts_of

if TYPE_CHECKING:
    from fusile._transforms.loop import Body

MOST_OPS = 6000  # which bounds the time to compile

# What a turn costs if it is not scalar code, in additions
LEAST_WORK = 1000  # whatever it does
OP_WORK = 60  # for each op, towards the call of a pass
ROW_WORK = 8  # for each op and example, unless the example is a single number
LOOP_WORK = 1000  # for each inner loop
LANES = 8  # the elements that one addition then serves
EXAMPLE_LANES = 4  # the same, for examples side by side
WAITING = 2  # what a batched `while_loop` loses, since all its examples take the most turns
GUESSED_TURNS = 16  # of a `while_loop`
TASK_WORK = 100_000  # the least that is worth a thread
WIDEST_VECTOR = 16  # in examples

Starts = tuple[tuple[int, int], ...]  # the value of each of `start_numbers`
Marks = tuple[bool, ...]  # which inputs of a loop have an axis of examples


class Cost(NamedTuple):
    """Of one turn."""

    ops: float = 0  # in its scalar code, which has each inner loop's body once
    work: float = 0  # of that code
    vector_work: float = 0  # of ordinary kernels, for each example
    overhead: float = 0  # of those, for any number of examples


def cost_of(body: Body) -> Cost:
    costs = [_cost(body, x) for x in body.order if x.op.kind is not Kind.RESULT]
    total = Cost(*map(sum, zip(*costs)))
    return total._replace(vector_work=total.vector_work * (WAITING if body.may_stop else 1))


def _cost(body: Body, node: Node) -> Cost:
    op, impossible = node.op, Cost(math.inf)
    if node.dtype in HALVES or node.dtype in COMPLEXES or not node.size or op is TRANSFER:
        return impossible
    if (inner := body.inside(node)) is not None:
        turns = GUESSED_TURNS if inner.may_stop else inner.steps.number
        ops, work, vector_work, overhead = inner.cost
        cost = Cost(ops, turns * work, turns * vector_work, turns * overhead + LOOP_WORK)
        return cost if turns else impossible
    if isinstance(op, LapackOp) and op.is_small(node):
        formula = op.unrolled(tuple([x.shape[-2:] for x in node.inputs]), node.inputs[0].dtype)
        count = math.prod(stack_shape(node)) * sum(bool(x.inputs) for x in formula.order)
        return Cost(count, count, count, OP_WORK)
    if op.kind is Kind.SOURCE or op in (RESHAPE, PERMUTE, EXPAND, WINDOW):
        is_left_in_memory = op is RESHAPE or node in body.sources
        return Cost() if is_left_in_memory or node.size <= MOST_OPS else impossible
    if op is MATMUL:
        count = 2 * node.size * node.inputs[0].shape[-1]
    elif isinstance(op, Reduction):
        count = node.inputs[0].size
    elif op is UPDATE or op is SCATTER:
        count = node.inputs[1].size + (node.size if op is SCATTER else 0)
    elif op.kind is Kind.MAP or op is GATHER:
        count = node.size
    else:
        return impossible
    work = count * (op.cost if op.kind is Kind.MAP else 1)
    return Cost(count, work, work / LANES + ROW_WORK * (count > 1), OP_WORK)


def _is_worth_it(body: Body, examples: int, in_lanes: bool) -> bool:
    cost, entries = body.cost, body.split(body.stand_ins)[1] + body.outputs[body.carries :]
    work = cost.work / (EXAMPLE_LANES if in_lanes else 1) + sum(x.size for x in entries)
    loss = examples * (work - cost.vector_work)
    return cost.ops <= MOST_OPS and loss <= max(cost.overhead, LEAST_WORK)


@functools.lru_cache(256)
def start_numbers(body: Body) -> list[int]:
    """Which of a body's inputs say where a window starts. They choose variables, so are code."""
    starts: set[Node] = set()
    for node in body.order:
        starts.update(starts_of(node))
        if (inner := body.inside(node)) is not None:
            operands = node.inputs[node.op is CONDITIONAL :]
            starts.update(operands[k] for k in start_numbers(inner))
    return [k for k, x in enumerate(body.sources) if x.op is SCALAR and x in starts]


@functools.lru_cache(256)
def control_in(body: Body) -> set[str]:
    """The names of the loops and conditionals inside it, at any depth."""
    found = [(x, inner) for x in body.order if (inner := body.inside(x))]
    return {name for x, inner in found for name in (x.op.name, *control_in(inner))}


@functools.lru_cache(256)
def _routine(body: Body, starts: Starts, marks: Marks, in_lanes: bool) -> Routine | None:
    """Each point is an example. Arrays and given values have their positions as keys."""
    writer, constants = Writer(), dict(starts)
    code, point = writer.code, writer.code.given(INDEX, int64)
    *steps, examples = [code.given(len(body.sources) + k, int64) for k in range(4)]

    def operand(k: int, x: Node) -> Any:
        if x.op is not SCALAR:
            return own(("in", k), x, marks[k])
        number = code.literal(constants[k], x.dtype) if k in constants else code.given(k, x.dtype)
        return writer.numbered([number], ())

    def own(key: Any, x: Node, is_marked: bool) -> Stored:
        whole = Stored(code.array(x.dtype, key=key), code.zero, x.shape)
        return writer.entry(whole, point, 1) if is_marked else whole

    try:
        operands = [operand(k, x) for k, x in enumerate(body.sources)]
        outputs = [own(("out", k), x, True) for k, x in enumerate(body.outputs)]
        stacks = outputs[body.carries :]
        paces = [examples if x else 1 for x in [*body.split(marks)[1], *[True] * len(stacks)]]
        for target, x in zip(outputs, writer.loop(body, operands, stacks, steps, paces)):
            writer.store(target, x)
    except Refusal:
        return None
    return code.finish("loop", [], in_lanes)


@functools.lru_cache(256)
def as_one_kernel(
    body: Body, starts: Starts, marks: Marks, examples: int, turns: int | None
) -> tuple[Capture, Graph] | None:
    """The graph of a whole loop, or of up to so many turns, if its body is small enough.

    It has the body's inputs and outputs, but whole arrays for those that are walked along or
    stacked. The examples' axis comes after that of the steps. Four more numbers give the first
    step, the stride, the count, and how many examples there are.
    """
    control = control_in(body)
    in_lanes = examples > 1 and not body.may_stop and control <= {"scan"}
    if not (examples and _is_worth_it(body, examples, in_lanes)):
        return None
    if (routine := _routine(body, starts, marks, in_lanes)) is None:
        return None
    steps, walked = body.steps.number, body.split(range(len(marks)))[1]
    work = int(body.cost.work + 1) * (turns or GUESSED_TURNS)
    task = min(examples, (TASK_WORK // work + 1) * (WIDEST_VECTOR if in_lanes else 1))
    is_bounded = turns is not None and "while_loop" not in control
    launch = Launch(routine, (examples,), task, work // routine.cost + 1 if is_bounded else None)
    with changed_mode(recording=0):
        numbers = {k: scalar(0, x.dtype) for k, x in enumerate(body.sources) if x.op is SCALAR}
        numbers |= {len(marks) + k: scalar(0, int64) for k in range(4)}
        inputs = [
            placeholder((x.size * (steps if k in walked else 1) * examples ** marks[k],), x.dtype)
            for k, x in enumerate(body.sources)
            if x.op is not SCALAR
        ]
        blanks = [
            empty((1, x.size * (1 if k < body.carries else steps) * examples), x.dtype)
            for k, x in enumerate(body.outputs)
        ]
        operands = [*[numbers[k] for k in routine.givens], *inputs, *blanks]
        outputs = results(several(ROUTINE, operands, [(x.shape, x.dtype) for x in blanks], launch))
    capture = Capture([*inputs, *numbers.values(), *outputs])
    return capture, capture.graph(outputs)

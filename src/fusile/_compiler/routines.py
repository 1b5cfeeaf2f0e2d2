"""Makes a kernel of a user's routine, which runs as it is written."""

import itertools
import math

from fusile._compiler import ir
from fusile._compiler.ir import Argument
from fusile._compiler.stage import LogicalBuffer
from fusile._graph.node import Node, Shape

_UNBOUNDED = 1 << 40  # the work of a loop, which may never end


def routine_kernel(
    node: Node, reads: list[LogicalBuffer], writes: list[LogicalBuffer], status: LogicalBuffer
) -> ir.Kernel:
    routine, shape, task, turns = node.attrs[1]
    points, given = math.prod(shape), len(routine.givens)
    arguments = [Argument(0, None, ((start, 1),)) for start in (ir.START, ir.EXTENT)]
    arguments += [Argument(0, status), Argument(node.site)]
    runs = [_runs(x.shape, shape) for x in node.inputs[:given]]
    for buffer, own in zip(reads, runs):
        arguments += [Argument(0, buffer), *map(Argument, itertools.chain(*own or ()))]
    for buffer, x in zip(reads[given:], node.inputs[given:]):
        arguments += [Argument(0, buffer), Argument(x.size)]
    results = len(routine.results)
    for buffer, ((copies, length), dtype) in zip(writes[results:], node.attrs[0][results:]):
        own_copy = ((ir.TASK, length * dtype.itemsize),) if copies > 1 else ()
        arguments += [Argument(0, buffer, own_copy), Argument(length)]
    arguments += [Argument(0, buffer) for buffer in writes[:results]]
    code = ir.Points(routine, tuple(None if own is None else len(own) for own in runs))
    work = _UNBOUNDED if routine.loops and not turns else points * routine.cost * (turns or 1)
    passes = [ir.Pass(code, arguments, shape, [node])]
    return ir.Kernel(
        [ir.GridAxis(points, task, 1, -(-points // task))], passes, work, reads, writes
    )


def _runs(own: Shape, shape: Shape) -> list[tuple[int, int, int]] | None:
    """For each run of axes that an operand has: the points in a step, the steps, and the stride."""
    if math.prod(own) == math.prod(shape) > 1:
        return None
    padded = (1,) * (len(shape) - len(own)) + own
    runs, points, stride = [], 1, 1
    axes = [pair for pair in zip(padded[::-1], shape[::-1]) if pair[1] > 1]
    for has, run in itertools.groupby(axes, lambda pair: pair[0] > 1):
        steps = math.prod(n for _, n in run)
        if has:
            runs.append((points, steps, stride))
            stride *= steps
        points *= steps
    return runs

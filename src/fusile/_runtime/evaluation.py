"""Computes pending nodes: when they are read, and when too much work has piled up."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from fusile._backends.memory import Buffer
from fusile._base.devices import CPU, in_use
from fusile._base.dtypes import DType
from fusile._base.errors import TraceError, error
from fusile._graph.growth import SMALLEST_STREAMED, kept_outputs
from fusile._graph.movement import RESHAPE
from fusile._graph.node import EXPONENTIAL, NEVER, SPENT, SYMBOLIC, TRACKED, Kind, Node, mode
from fusile._graph.program import Outline, Program
from fusile._graph.sources import SCALAR, Several, data, is_leaf, results
from fusile._graph.stabilise.traits import traits_of
from fusile._runtime import plans
from fusile._runtime.devices import device_for, moved
from fusile._runtime.liveness import survey
from fusile._runtime.safekeeping import Precautions

# The clock ticks once for each op, and once for this many bytes of new arrays.
BYTES_PER_TICK = 1 << 17
# Work that has been pending for this many ticks is evaluated. It depends on the program alone, and
# a step that starts from evaluated tensors starts afresh, so each step is cut in the same places.
BUDGET = 2048
# Writes are evaluated sooner: a loop of them then repeats one small plan.
WRITE_BUDGET = 128
WORTH_DONATING = 1 << 20  # in bytes, where a write in place costs a plan of its own


def from_array(array: Any, dtype: DType) -> Node:
    """A snapshot."""
    mode.clock += array.nbytes // BYTES_PER_TICK
    return data(Buffer.copy_of(array, dtype), array.shape, dtype)


def to_array(node: Node) -> Any:
    """The value, as a read-only NumPy array that will never change."""
    if node.buffer is None:
        evaluate([node])
    return node.buffer.array(node.shape, node.dtype)


def account(node: Node, budget: int = BUDGET) -> None:
    """Count an op that the user asked for, and evaluate it if its work is overdue."""
    mode.clock = now = mode.clock + 1
    if node.born > now:
        node.born = now
    elif now - node.born > budget and not node.flags & SYMBOLIC:
        _evaluate([], [node])


def evaluate(nodes: Iterable[Node]) -> None:
    required = [node for node in nodes if node.buffer is None and not _borrow_buffer(node)]
    if any(node.flags & SYMBOLIC for node in required):
        raise error(
            TraceError,
            "read",
            "this tensor has no value while jit, vmap or scan is tracing, so Python cannot print "
            "it, branch on it or take a shape from it; use fs.where, or return it",
        )
    if in_use:  # each device's results are computed there
        for device in dict.fromkeys(node.device or CPU for node in required):
            _evaluate([x for x in required if (x.device or CPU) is device and x.buffer is None], [])
    elif required:
        _evaluate(required, [])


def _borrow_buffer(node: Node) -> bool:
    """Give a node its value without a plan, if it is a number or has an evaluated node's bytes."""
    source = node
    while source.op is RESHAPE or source.op.kind is Kind.ALIAS:
        inputs = source.inputs
        if source.buffer is not None:
            break
        source = inputs[0]
    buffer = source.buffer
    if buffer is None and source.op is SCALAR and not node.flags & SYMBOLIC:
        buffer = Buffer.copy_of(np.asarray(source.attrs, source.dtype), source.dtype)
    if buffer is None or (node.flags & EXPONENTIAL and (source.inputs or source.keepsake)):
        return False
    traits_of(node)
    settle(node, buffer)
    return True


def _evaluate(required: Sequence[Node], optional: Sequence[Node]) -> None:
    outline = Outline([*required, *optional])
    held, donated = survey(outline)
    asked = set(required)
    kept = [node for node in held if node not in asked and type(node.attrs) is not Several]
    groups = [node for node in held if type(node.attrs) is Several]
    precautions, keepsakes = Precautions([*required, *_losing_inputs(outline, kept)]), {}
    if precautions.extras and sum(node.nbytes for node in donated) >= WORTH_DONATING:
        # A rescue needs the old inputs, so it has to come first.
        keepsakes = precautions.keepsakes(iter(plans.compute(precautions.extras)))
        precautions = Precautions([])
        needed = {x.buffer for keepsake in keepsakes.values() for x in keepsake.operands}
        donated = [node for node in donated if node.buffer not in needed]
    elif precautions.extras:
        donated = []
    parts = [part for group in groups for part in results(group)]
    structure = outline.structure([*required, *precautions.extras], kept + parts, donated)
    plan = plans.plan_for(structure, device_for(outline))
    stored = [*required, *compress(kept, plan.kept)]
    outputs: list[Buffer] = []
    try:
        plans.run(plan, outline, outputs)
    finally:
        if outputs or not stored:
            extras = slice(len(required), len(required) + len(precautions.extras))
            if precautions.extras:
                keepsakes = precautions.keepsakes(iter(outputs[extras]))
                del outputs[extras]
            for node, keepsake in keepsakes.items():
                node.keepsake = keepsake
            _age(outline)
            buffers = iter(outputs)
            for node in stored:
                settle(node, next(buffers))
                mode.clock += node.nbytes // BYTES_PER_TICK
            for group in groups if outputs else ():
                settle(group, tuple([next(buffers) for _ in group.attrs[0]]))


def _losing_inputs(outline: Outline, kept: list[Node]) -> list[Node]:
    """The exponentials among `kept` that will be stored, and then have no history."""
    history = TRACKED | mode.watching
    found = [node for node in kept if node.flags & EXPONENTIAL and not node.flags & history]
    if all(node.size < SMALLEST_STREAMED for node in found):
        return found
    return list(compress(found, kept_outputs(Program.of(outline.structure([], found)))))


def _age(outline: Outline) -> None:
    """Restart the budget, and notice what no longer leads to a tensor that wants a gradient."""
    for node in outline.position:
        node.born = NEVER
        if node.flags & TRACKED and not is_leaf(node):
            behind = 0
            for source in node.inputs:
                behind |= source.flags
            if not behind & TRACKED:
                spend(node, behind & SPENT)


def spend(node: Node, mark: int = SPENT) -> None:
    """Release a node's history, as far as its value allows. Without the mark it is a constant."""
    node.flags = node.flags & ~(TRACKED | SPENT) | mark
    if node.buffer is not None and not node.flags & mode.watching:
        node.inputs = ()


def settle(node: Node, buffer: Any) -> None:
    node.buffer = moved(buffer, node) if in_use else buffer
    node.born = NEVER
    watched = node.flags & mode.watching
    if not watched and (is_leaf(node) or not node.flags & TRACKED):
        node.inputs = ()

"""Computes pending nodes: when they are read, and when too much work has piled up."""

from collections.abc import Iterable, Sequence
from typing import Any

from fusile._backends.memory import Buffer
from fusile._base.dtypes import DType
from fusile._base.errors import TraceError, error
from fusile._graph.movement import RESHAPE
from fusile._graph.node import NEVER, SPENT, SYMBOLIC, TRACKED, Kind, Node, mode
from fusile._graph.program import Outline, Structure
from fusile._graph.sources import VARIABLE, Several, data, results
from fusile._runtime import plans
from fusile._runtime.liveness import survey

# The clock ticks once for each op, and once for this many bytes of new arrays.
BYTES_PER_TICK = 1 << 17
# Work that has been pending for this many ticks is evaluated. It depends on the program alone, and
# a step that starts from evaluated tensors starts afresh, so each step is cut in the same places.
BUDGET = 2048
# Writes are evaluated sooner: a loop of them then repeats one small plan.
WRITE_BUDGET = 128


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
    if required:
        _evaluate(required, [])


def _borrow_buffer(node: Node) -> bool:
    """Give a node the buffer of an evaluated one that has the same bytes, if there is one."""
    source = node
    while source.op is RESHAPE or source.op.kind is Kind.ALIAS:
        inputs = source.inputs
        if source.buffer is not None:
            break
        source = inputs[0]
    if source.buffer is not None:
        settle(node, source.buffer)
    return source.buffer is not None


def _evaluate(required: Sequence[Node], optional: Sequence[Node]) -> None:
    outline = Outline([*required, *optional])
    kept, donated = survey(outline)
    position = outline.position
    entries, wanted = outline.entries, tuple([position[node] for node in required])
    kept = [node for node in kept if position[node] not in wanted]
    groups = [node for node in kept if type(node.attrs) is Several]
    kept = [node for node in kept if type(node.attrs) is not Several]
    extra = [position[node] for node in kept]
    for group in groups:
        for result in results(group):
            extra.append(len(entries))
            entries.append((result.op, result.shape, result.dtype, result.attrs, position[group]))
    structure = Structure(
        tuple(entries), wanted, tuple(extra), tuple([position[node] for node in donated])
    )
    plan = plans.plan_for(structure)
    outputs: list[Buffer] = []
    try:
        inputs = [node.buffer for node in outline.inputs]
        plans.run(plan, outline, inputs, [node.attrs for node in outline.scalars], outputs)
    finally:
        if outputs or not (required or any(plan.kept)):
            _age(outline)
            buffers = iter(outputs)
            for node in [*required, *(node for node, flag in zip(kept, plan.kept) if flag)]:
                settle(node, next(buffers))
                mode.clock += node.nbytes // BYTES_PER_TICK
            for group in groups:
                settle(group, tuple([next(buffers) for _ in group.attrs[0]]))


def _age(outline: Outline) -> None:
    """Restart the budget, and notice what no longer leads to a tensor that wants a gradient."""
    for node in outline.position:
        node.born = NEVER
        if node.flags & TRACKED and node.op is not VARIABLE:
            for source in node.inputs:
                if source.flags & TRACKED:
                    break
            else:
                spend(node)


def spend(node: Node) -> None:
    """Release a node's history, as far as its value allows."""
    node.flags = node.flags & ~TRACKED | SPENT
    if node.buffer is not None and not node.flags & mode.watching:
        node.inputs = ()


def settle(node: Node, buffer: Any) -> None:
    node.buffer = buffer
    node.born = NEVER
    watched = node.flags & mode.watching
    if not watched and (node.op is VARIABLE or not node.flags & TRACKED):
        node.inputs = ()

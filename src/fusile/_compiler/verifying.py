"""What must hold after each stage of compiling. `FUSILE_DEBUG` and the fuzzer check it."""

import itertools
from collections.abc import Sequence

from fusile._compiler import ir
from fusile._compiler.stage import LogicalBuffer, Role, Stage
from fusile._graph.dims import value_of
from fusile._graph.elementwise import broadcast_shapes
from fusile._graph.movement import EXPAND, PERMUTE, RESHAPE
from fusile._graph.node import Kind, Node, Shape, topological
from fusile._graph.sources import EMPTY


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise AssertionError(f"fusile's compiler went wrong: {problem}")


def graph(outputs: Sequence[Node]) -> None:
    """Each node has the shape that its operands give, for all sizes."""
    for node in topological(outputs, lambda node: node.inputs):
        _require(node.op.kind is not Kind.ALIAS, f"{node} matters only to gradients")
        _require(_shape_of(node) == node.shape, f"{node} does not follow from {node.inputs}")


def _shape_of(node: Node) -> Shape | None:
    op, shapes = node.op, [x.shape for x in node.inputs]
    if op.kind is Kind.MAP or op is EXPAND:
        return broadcast_shapes(op.name, *shapes, *[node.shape] * (op is EXPAND))
    if op.kind is Kind.WRITE or getattr(op, "running", False):
        return shapes[0]
    if op.kind is Kind.REDUCE:
        return tuple([1 if a in node.attrs else n for a, n in enumerate(shapes[0])])
    if op.kind is Kind.MATMUL:
        a, b = shapes
        return (
            (*broadcast_shapes(op.name, a[:-2], b[:-2]), a[-2], b[-1]) if a[-1] == b[-2] else None
        )
    if op is PERMUTE:
        return tuple([shapes[0][a] for a in node.attrs])
    return None if op is RESHAPE and node.size and node.size != node.inputs[0].size else node.shape


def stages(nests: Sequence[Stage]) -> None:
    """Each reads only what has been written before it."""
    written: set[LogicalBuffer] = set()
    for stage in nests:
        for buffer in stage.reads:
            is_given = buffer.role in (Role.INPUT, Role.SCALAR) or (
                buffer.node and buffer.node.op is EMPTY
            )
            _require(
                is_given or buffer in written or not buffer.most_bytes, f"{buffer} is read too soon"
            )
        written.update(stage.writes)


def kernels(schedule: ir.Schedule) -> None:
    """Temporaries that are needed at the same time lie apart, and tasks cover their axes."""
    spans: dict[LogicalBuffer, list[int]] = {}
    for k, step in enumerate(schedule.steps):
        for buffer in step.reads + step.writes:
            if buffer.role is Role.TEMPORARY:
                spans.setdefault(buffer, [k, k])[1] = k
        for axis in step.grid if isinstance(step, ir.Kernel) else ():
            extent, tile, tiles, tasks = map(value_of, axis)
            _require(0 <= tasks * tiles * tile - extent < tiles * tile, f"{axis} is not covered")
    for k in range(len(schedule.steps)):
        live = [x for x, (first, last) in spans.items() if first <= k <= last]
        extents = sorted((value_of(x.offset), value_of(x.offset) + x.most_bytes) for x in live)
        for (_, end), (start, _) in itertools.pairwise([*extents, (schedule.temporary_bytes, 0)]):
            _require(end <= start, f"temporaries overlap at step {k}")

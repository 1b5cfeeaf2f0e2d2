"""Finds the results that can take the place of an input, as an optimizer's updates can.

Whether an input is still wanted is known only when a plan runs, so this lists what is possible.
After the first overwriting step, nothing may fail or be cancelled: see `point_of_no_return`.
"""

from collections import Counter
from collections.abc import Sequence

from fusile._compiler import thresholds
from fusile._compiler.ir import HostCall, Kernel, Write
from fusile._compiler.stage import LogicalBuffer, Role, Stage
from fusile._graph.dims import value_of
from fusile._graph.node import topological

Step = Kernel | HostCall


def first_safe_step(stages: Sequence[Sequence[Stage]]) -> int:
    """The one after the last that can fail. A host step and a user's kernel have no stages."""
    failing = [k for k, own in enumerate(stages) if not own or any(x.can_fail for x in own)]
    return failing[-1] + 1 if failing else 0


def reusable_inputs(
    steps: Sequence[Step], stages: Sequence[Sequence[Stage]], outputs: Sequence[LogicalBuffer]
) -> tuple[dict[LogicalBuffer, LogicalBuffer], int]:
    """For some inputs, the output that may be written over each; and the first step to do so."""
    last_reader = {buffer: k for k, step in enumerate(steps) for buffer in step.reads}
    writers = Counter([buffer for step in steps for buffer in step.writes])
    pairs: dict[LogicalBuffer, LogicalBuffer] = {}
    first, work = len(steps), 0
    for k in reversed(range(first_safe_step(stages), len(steps))):
        work += value_of(steps[k].work)  # type: ignore[union-attr]
        if work > thresholds.UNCANCELLED_WORK:
            break
        uses = Counter([buffer for stage in stages[k] for buffer in stage.reads + stage.writes])
        for stage in stages[k]:
            inputs = [x for x in stage.reads if x.role is Role.INPUT and not writers[x]]
            inputs = [
                x for x in inputs if uses[x] == 1 and last_reader[x] == k and x not in outputs
            ]
            for source, result in _point_by_point(stage, inputs):
                if writers[result] == 1:
                    pairs[source], first = result, k
    return pairs, first


def _point_by_point(
    stage: Stage, inputs: list[LogicalBuffer]
) -> list[tuple[LogicalBuffer, LogicalBuffer]]:
    """Pairs that the stage reaches at the same place. It reads a point before it writes one."""
    found: list[tuple[LogicalBuffer, LogicalBuffer]] = []
    if stage.alone:
        return found
    places: dict[LogicalBuffer | None, set] = {}
    for access in stage.loads + [effect.target for effect in stage.effects]:
        places.setdefault(access.buffer, set()).add(access.flat())
    stored = {e.target.buffer: e.value for e in stage.effects[::-1] if e.write is Write.STORE}
    for result, value in stored.items():
        if result and result.role is Role.OUTPUT and result.nbytes >= thresholds.REUSED_BYTES:
            # The leftmost operand is the likeliest to be dead, as in `x -= step`.
            own = [x.attr.buffer for x in topological([value], lambda x: x.args) if x.op == "load"]
            for x in [*filter(inputs.__contains__, own), *inputs]:
                is_alike = (x.nbytes, x.dtype) == (result.nbytes, result.dtype)
                if is_alike and places[x] == places[result]:
                    found.append((x, result))
                    inputs.remove(x)
                    break
    return found

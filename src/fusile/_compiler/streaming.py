"""Keeps huge values inside kernels, by computing them again in each kernel that needs them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from fusile._compiler.grouping import Group, group_passes
from fusile._compiler.passes import merge_stages
from fusile._compiler.stage import Expressions, LogicalBuffer, Role, Stage
from fusile._compiler.thresholds import Machine
from fusile._graph.node import Node, topological


def fuse(
    stages: Sequence[Stage], streamed: set[Node], expressions: Expressions, machine: Machine
) -> tuple[list[Group], set[LogicalBuffer]]:
    """The kernels, and the buffers of streamed nodes that still pass from one to another."""
    makers = _repeatable(stages, streamed)

    def attempt(stages: Sequence[Stage]) -> tuple[list[Group], set[LogicalBuffer]]:
        huge = set(_repeatable(stages, streamed))
        groups = group_passes(merge_stages(stages, expressions), huge, machine)
        kernels = Counter(buffer for group in groups for buffer in group.buffers & huge)
        return groups, {buffer for buffer, count in kernels.items() if count > 1}

    best = groups, spilled = attempt(stages)
    if not spilled:
        return best
    kernel = {x: k for k, group in enumerate(groups) for s in group.stages for x in s.nodes}
    # Readers that found each other can share a copy. Failing that, each gets its own.
    for team in (lambda k: kernel.get(stages[k].nodes[0], -1), lambda k: k):
        result = attempt(_with_copies(stages, makers, team, expressions))
        if _bytes(result[1]) < _bytes(best[1]):
            best = result
        if not best[1]:
            break
    return best


def _bytes(buffers: set[LogicalBuffer]) -> int:
    return sum(buffer.most_bytes for buffer in buffers)


def _repeatable(stages: Sequence[Stage], streamed: set[Node]) -> dict[LogicalBuffer, Stage]:
    """The streamed buffers whose stages would give the same result later."""
    last_write = {buffer: k for k, stage in enumerate(stages) for buffer in stage.writes}
    needed_whole = {
        buffer for stage in stages if stage.host for buffer in stage.reads + stage.writes
    }
    makers = {}
    for k, stage in enumerate(stages):
        buffer = stage.writes[0]
        unchanged = all(last_write.get(x, 0) <= k for x in [buffer, *stage.reads])
        if stage.nodes[0] in streamed and buffer.role is Role.TEMPORARY and unchanged:
            makers[buffer] = stage
    return {buffer: stage for buffer, stage in makers.items() if buffer not in needed_whole}


def _with_copies(
    stages: Sequence[Stage],
    makers: dict[LogicalBuffer, Stage],
    team: Callable[[int], int],
    expressions: Expressions,
) -> list[Stage]:
    copies: dict[int, dict[LogicalBuffer, LogicalBuffer]] = {}
    result = []
    for k, stage in enumerate(stages):
        if stage.writes[0] in makers:
            continue
        if not any(buffer in makers for buffer in stage.reads):
            result.append(stage)
            continue
        own = copies.setdefault(team(k), {})

        def missing(stage: Stage, own: dict[LogicalBuffer, LogicalBuffer] = own) -> list[Stage]:
            return [
                makers[buffer] for buffer in stage.reads if buffer in makers and buffer not in own
            ]

        for needed in topological([stage], missing):
            if needed is not stage:
                own[needed.writes[0]] = replace(needed.writes[0])
            result.append(replace(needed.rewritten(expressions, buffers=own), group=team(k)))
    return result

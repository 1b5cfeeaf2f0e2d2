"""Keeps huge values inside kernels, by computing them again in each kernel that needs them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from fusile._compiler.grouping import Group, group_passes
from fusile._compiler.passes import merge_stages
from fusile._compiler.stage import Expressions, Role, Slab, Stage
from fusile._compiler.thresholds import Machine
from fusile._graph.node import Node, topological


def fuse(
    stages: Sequence[Stage], streamed: set[Node], expressions: Expressions, machine: Machine
) -> tuple[list[Group], set[Slab]]:
    """The kernels, and the slabs of streamed nodes that still pass from one to another."""
    makers = _repeatable(stages, streamed)

    def attempt(stages: Sequence[Stage]) -> tuple[list[Group], set[Slab]]:
        huge = set(_repeatable(stages, streamed))
        groups = group_passes(merge_stages(stages, expressions), huge, machine)
        kernels = Counter(slab for group in groups for slab in group.slabs & huge)
        return groups, {slab for slab, count in kernels.items() if count > 1}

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


def _bytes(slabs: set[Slab]) -> int:
    return sum(slab.most_bytes for slab in slabs)


def _repeatable(stages: Sequence[Stage], streamed: set[Node]) -> dict[Slab, Stage]:
    """The streamed slabs whose stages would give the same result later."""
    last_write = {slab: k for k, stage in enumerate(stages) for slab in stage.writes}
    needed_whole = {slab for stage in stages if stage.host for slab in stage.reads + stage.writes}
    makers = {}
    for k, stage in enumerate(stages):
        slab = stage.writes[0]
        unchanged = all(last_write.get(x, 0) <= k for x in [slab, *stage.reads])
        if stage.nodes[0] in streamed and slab.role is Role.TEMPORARY and unchanged:
            makers[slab] = stage
    return {slab: stage for slab, stage in makers.items() if slab not in needed_whole}


def _with_copies(
    stages: Sequence[Stage],
    makers: dict[Slab, Stage],
    team: Callable[[int], int],
    expressions: Expressions,
) -> list[Stage]:
    copies: dict[int, dict[Slab, Slab]] = {}
    result = []
    for k, stage in enumerate(stages):
        if stage.writes[0] in makers:
            continue
        if not any(slab in makers for slab in stage.reads):
            result.append(stage)
            continue
        own = copies.setdefault(team(k), {})

        def missing(stage: Stage, own: dict[Slab, Slab] = own) -> list[Stage]:
            return [makers[slab] for slab in stage.reads if slab in makers and slab not in own]

        for needed in topological([stage], missing):
            if needed is not stage:
                own[needed.writes[0]] = replace(needed.writes[0])
            result.append(replace(needed.rewritten(expressions, slabs=own), group=team(k)))
    return result

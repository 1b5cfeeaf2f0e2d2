"""Merges stages over the same domain into passes, where they share values in registers."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fusile._compiler import thresholds
from fusile._compiler.clusters import Clusters
from fusile._compiler.ir import Write
from fusile._compiler.stage import (
    Access,
    Expr,
    Expressions,
    LogicalBuffer,
    Role,
    Stage,
    dependencies,
)
from fusile._graph.movement import inverse

_SIBLINGS = 8  # how many earlier readers of an array are tried for each reader


@dataclass
class _Draft:
    """Stages with their axes numbered alike."""

    stages: dict[int, Stage]
    values: set[Expr]
    loads: dict[LogicalBuffer, set[Access]]
    stores: dict[
        LogicalBuffer, set[Access]
    ]  # empty for a reduction, whose values cannot be forwarded
    group: int | None

    @classmethod
    def of(cls, stages: dict[int, Stage], group: int | None) -> "_Draft":
        draft = cls(stages, set(), {}, {}, group)
        for stage in stages.values():
            draft.values.update(stage.values)
            for load in stage.loads:
                if load.buffer and load.indices:
                    draft.loads.setdefault(load.buffer, set()).add(load)
                elif load.buffer and load.buffer.role is not Role.SCALAR:
                    draft.loads[load.buffer] = {load}
            for effect in stage.effects:
                assert effect.target.buffer
                targets = draft.stores.setdefault(effect.target.buffer, set())
                if effect.write is Write.STORE:
                    targets.add(effect.target)
        return draft

    @property
    def extents(self) -> tuple[int, ...]:
        return next(iter(self.stages.values())).extents

    def accesses(self, buffer: LogicalBuffer) -> set[Access]:
        return self.stores.get(buffer) or self.loads.get(buffer, set())

    def can_read(self, other: "_Draft") -> bool:
        """Whether each element that it reads from `other` is written at the same point."""
        common = self.loads.keys() & other.stores.keys()
        return all(self.loads[buffer] <= other.stores[buffer] for buffer in common)

    def absorb(self, other: "_Draft") -> None:
        self.stages |= other.stages
        self.values |= other.values
        self.stores |= other.stores
        for buffer, loads in other.loads.items():
            self.loads.setdefault(buffer, set()).update(loads)
        self.group = other.group if self.group is None else self.group


def merge_stages(stages: Sequence[Stage], expressions: Expressions) -> list[Stage]:
    clusters = Clusters(dependencies(stages))
    drafts = {k: _Draft.of({k: s}, s.group) for k, s in enumerate(stages) if not s.alone}
    for first, second, buffer in _candidates(stages):
        a, b = clusters.find(first), clusters.find(second)
        if a == b or not _may_share_a_loop(drafts[a], drafts[b]) or not clusters.can_merge(a, b):
            continue
        if aligned := _aligned(drafts[a], drafts[b], buffer, expressions):
            drafts[a].absorb(aligned)
            clusters.merge(a, b)
    order = clusters.in_order()
    users = Counter(
        buffer
        for k in order
        for stage_buffers in [drafts[k].stages.values() if k in drafts else [stages[k]]]
        for buffer in {buffer for stage in stage_buffers for buffer in stage.reads + stage.writes}
    )
    passes = [_joined(drafts[k], users, expressions) if k in drafts else stages[k] for k in order]
    return [_in_memory_order(x, expressions) for x in passes if x.effects or x.host]


def _in_memory_order(stage: Stage, expressions: Expressions) -> Stage:
    """With its axes ordered as in its full-sized arrays, if those agree, as `x @ w.T` needs."""
    rank, orders = len(stage.extents), set()
    if stage.alone or rank < 2:
        return stage
    for access in stage.loads + [effect.target for effect in stage.effects]:
        steps = sorted([(abs(stride), axis) for axis, stride in access.flat().axes])
        if len(steps) == rank:
            pairs = itertools.pairwise(steps)
            overlaps = any(stride * stage.extents[a] > wider for (stride, a), (wider, _) in pairs)
            orders.add(() if overlaps else tuple([axis for _, axis in reversed(steps)]))
    if len(orders) != 1 or list(order := orders.pop()) == sorted(order):
        return stage
    return stage.rewritten(expressions, inverse(order))


def _candidates(stages: Sequence[Stage]) -> Iterator[tuple[int, int, LogicalBuffer]]:
    """Pairs that touch one array: producers with consumers, then fellow readers.

    Consumers go first, so that a value which only the backward pass needs is computed there.
    """
    writer: dict[LogicalBuffer, int] = {}
    readers: dict[LogicalBuffer, list[int]] = defaultdict(list)
    edges, siblings = [], []
    for k, stage in enumerate(stages):
        if stage.alone:
            continue
        size = math.prod(stage.extents)
        for buffer in stage.reads:
            if buffer in writer:
                edges.append((writer[buffer], k, buffer))
            if buffer.shape and (
                math.prod(buffer.shape) >= size or 2 <= len(buffer.shape) == len(stage.extents) - 1
            ):
                siblings += [(other, k, buffer) for other in readers[buffer][-_SIBLINGS:]]
                readers[buffer].append(k)
        writer.update((buffer, k) for buffer in stage.writes)
    yield from sorted(edges, key=lambda edge: (-edge[0], edge[1]))
    yield from siblings


def _may_share_a_loop(a: _Draft, b: _Draft) -> bool:
    if a.extents != b.extents and Counter(a.extents) != Counter(b.extents):
        return False
    if a.group is not None and b.group is not None and a.group != b.group:
        return False
    arrays = (a.loads.keys() | b.loads.keys()) - a.stores.keys() - b.stores.keys()
    nodes = len(a.values) + len(b.values - a.values)
    return nodes <= thresholds.PASS_NODES and len(arrays) <= thresholds.PASS_ARRAYS


def _aligned(
    a: _Draft, b: _Draft, buffer: LogicalBuffer, expressions: Expressions
) -> _Draft | None:
    """`b` with its axes numbered so that it meets `a` on `buffer`, if they can then be merged."""
    same = list(range(len(a.extents)))
    options = {_matching(x, y, len(same)) for x in a.accesses(buffer) for y in b.accesses(buffer)}
    for axes in sorted(option for option in options if option is not None):
        moved = b
        if list(axes) != same:
            stages = {k: stage.rewritten(expressions, axes) for k, stage in b.stages.items()}
            moved = _Draft.of(stages, b.group)
        if moved.extents == a.extents and moved.can_read(a) and a.can_read(moved):
            return moved
    return None


def _matching(a: Access, b: Access, rank: int) -> tuple[int, ...] | None:
    """For each axis of `b`, the axis of `a` that takes the same steps through the buffer."""
    if a == b:
        return tuple(range(rank))
    by_stride = {stride: axis for axis, stride in a.flat().axes}
    axes = tuple(by_stride.get(stride, -1) for _, stride in b.flat().axes)
    return axes if sorted(axes) == list(range(rank)) else None


def _joined(draft: _Draft, users: Counter[LogicalBuffer], expressions: Expressions) -> Stage:
    """One stage, without the stores that only it would read."""
    stages = [draft.stages[k] for k in sorted(draft.stages)]
    if len(stages) == 1:
        return stages[0]
    forwarded: dict[Access, Expr] = {}
    effects, nodes = [], []
    for stage in stages:
        nodes += stage.nodes
        for effect in stage.rewritten(expressions, forwarded=forwarded).effects:
            buffer = effect.target.buffer
            if effect.write is Write.STORE:
                forwarded[effect.target] = effect.value
            if buffer and (buffer.role is not Role.TEMPORARY or users[buffer] > 1):
                effects.append(effect)
    return Stage(nodes, draft.extents, effects, group=draft.group)

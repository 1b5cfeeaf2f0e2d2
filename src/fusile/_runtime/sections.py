"""Cuts a long graph into sections, so that those which repeat are planned once.

A long graph is nearly always an unrolled loop, and its length may differ each time. Each cut
depends only on the nodes around it, so every turn of the loop is cut in the same way.
"""

import functools
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fusile._backends.memory import Buffer
from fusile._backends.plan import Plan
from fusile._graph.failures import Failure
from fusile._graph.indexing import WINDOW
from fusile._graph.movement import EXPAND, PERMUTE, RESHAPE
from fusile._graph.node import Kind, Primitive, topological
from fusile._graph.program import Call, Entries, Structure
from fusile._graph.sources import DATA, SCALAR

_VIEWS = (EXPAND, PERMUTE, RESHAPE, WINDOW)
_NEAR = 24  # a cut spoils the fusion of nodes that are no further apart than this
_MIXERS = np.array([pow(6364136223846793005, k + 1, 1 << 64) for k in range(_NEAR)], np.uint64)


class Section(NamedTuple):
    """Its lists are of positions in the whole graph."""

    structure: Structure  # without its sizes
    positions: list[int]
    calls: list[int]
    inputs: list[int]
    scalars: list[int]
    outputs: list[int]
    donated: list[int]
    finished: list[int]  # the values that no later section reads


def sections_of(whole: Structure, shortest: int, streamed: Collection[int] = ()) -> list[Section]:
    """Views and `streamed` values are never stored: each section that needs one has a copy."""
    entries = whole.entries
    own = [k for k, x in enumerate(entries) if x[3:] and x[0] not in _VIEWS and k not in streamed]
    members = _members(entries, own, _cuts(entries, own, shortest))
    home = {k: number for number, some in enumerate(members) for k in some}
    members.append([k for k in dict.fromkeys(whole.outputs) if k not in home])
    wanted, found, known = set(whole.outputs), [], dict[Entries, Entries]()
    for number, some in reversed(list(enumerate(members))):
        if outputs := [k for k in some if k in wanted]:
            found.append(section := _section(entries, outputs, home, number, wanted))
            wanted.update(section.inputs)
            own_entries = known.setdefault(section.structure.entries, section.structure.entries)
            found[-1] = section._replace(structure=section.structure._replace(entries=own_entries))
    return found[::-1]


def repeats_much(sections: list[Section]) -> bool:
    """Whether planning them is far less work than planning the whole."""
    each = [x.structure for x in sections]
    return 3 * sum(len(x.entries) for x in set(each)) <= sum(len(x.entries) for x in each)


def _cuts(entries: Entries, own: list[int], shortest: int) -> list[int]:
    """Places in `own` that fewer values cross than any nearby. A hash settles ties."""
    rank = {k: at for at, k in enumerate(own)}
    for k, entry in enumerate(entries):
        if entry[0] in _VIEWS and entry[3] in rank:
            rank[k] = rank[entry[3]]
    edges = [(rank[x], rank[k]) for k in own for x in entries[k][3:] if x in rank]
    made, used = np.array(edges, np.int64).reshape(-1, 2).T
    is_near, count = used - made <= _NEAR, len(own) + 1
    crossing = np.bincount(made[is_near] + 1, minlength=count).cumsum()
    crossing -= np.bincount(used[is_near] + 1, minlength=count + 1).cumsum()[:count]
    codes = np.array([0, *[_code(entries[k][0]) for k in own]], np.uint64)
    scores = crossing.astype(np.uint64) << 40 | np.convolve(codes, _MIXERS)[:count] >> 24
    if count <= 2 * shortest:
        return []
    lowest = sliding_window_view(scores, 2 * shortest + 1).min(axis=1)
    cuts = [0]
    for at in (np.flatnonzero(scores[shortest:-shortest] == lowest) + shortest).tolist():
        cuts += [at] * (at - cuts[-1] >= shortest)
    return cuts[1:]


@functools.cache
def _code(op: Primitive) -> int:
    return zlib.crc32(op.name.encode())  # which, unlike `hash`, is the same in every process


def _members(entries: Entries, own: list[int], cuts: list[int]) -> list[list[int]]:
    """The nodes of each section. The results of a call stay with it."""
    members: list[list[int]] = []
    calls: dict[int, list[int]] = {}
    for start, stop in zip([0, *cuts], [*cuts, len(own)]):
        members.append([])
        for k in own[start:stop]:
            if (kind := entries[k][0].kind) is Kind.HOST:
                calls[k] = members[-1]
            (calls[entries[k][3]] if kind is Kind.RESULT else members[-1]).append(k)
    return members


def _section(
    entries: Entries, outputs: list[int], home: dict[int, int], number: int, later: set[int]
) -> Section:
    """`later` has the values that later sections read, and the outputs of the whole."""
    positions = topological(outputs, lambda k: entries[k][3:] if home.get(k, number) == number else ())
    place = {k: at for at, k in enumerate(positions)}.__getitem__
    own, inputs, scalars, calls, written = [], [], [], dict[int, int](), set()
    for k in positions:
        op, dtype, attrs, *sources = entries[k]
        if op is DATA or home.get(k, number) != number:
            op, attrs, sources = DATA, None, []
            inputs.append(k)
        elif op is SCALAR:
            scalars.append(k)
        elif type(attrs) is Call:
            attrs = attrs._replace(number=calls.setdefault(attrs.number, len(calls)))
        elif op.kind is Kind.WRITE:
            written.add(_under_reshapes(entries, sources[0]))
        own.append((op, dtype, attrs, *map(place, sources)))
    finished = [k for k in inputs if k not in later]
    donated = [k for k in finished if k in written and k in home]
    structure = Structure(Entries(own), tuple(map(place, outputs)), tuple(map(place, donated)), (), ())
    return Section(structure, positions, [*calls], inputs, scalars, outputs, donated, finished)


def _under_reshapes(entries: Entries, position: int) -> int:
    while entries[position][0] is RESHAPE:
        position = entries[position][3]
    return position


class SectionedPlan(Plan):
    def __init__(
        self, whole: Structure, sections: list[Section], plan_for: Callable[[Structure], Plan]
    ) -> None:
        self.structure, self._sections, self._plan_for = whole, sections, plan_for
        self._plans = []
        for section in sections:
            shapes = tuple(map(whole.shapes.__getitem__, section.positions))
            calls = tuple(map(whole.calls.__getitem__, section.calls))
            self._plans.append(plan_for(Structure(*section.structure[:3], shapes, calls)))
        ops = list(enumerate([entry[0] for entry in whole.entries]))
        self._inputs, self._scalars = ([k for k, op in ops if op is x] for x in (DATA, SCALAR))

    def schedules(self) -> Iterator[tuple[Any, Sequence[int]]]:
        for section, plan in zip(self._sections, self._plans):
            for schedule, _ in plan.schedules():
                yield schedule, section.positions

    def run(
        self,
        inputs: Sequence[Buffer],
        scalars: Sequence[Any],
        outputs: list[Buffer],
        around: Any = None,
        dead: Sequence[int] = (),
    ) -> None:
        values = dict(zip(self._inputs + self._scalars, [*inputs, *scalars]))
        names = Counter([*inputs, *inputs])  # a plan may give one buffer for several values
        for section, plan in zip(self._sections, self._plans):
            found: list[Buffer] = []
            if section.donated and any(names[values[k]] > 1 for k in section.donated):
                plan = self._plan_for(plan.structure._replace(donated=()))
            arrays = list(map(values.__getitem__, section.inputs))
            try:
                plan.run(arrays, list(map(values.__getitem__, section.scalars)), found, around)
            except Failure as failure:
                failure.position = section.positions[failure.position]
                raise
            for buffer in map(values.pop, section.finished):
                if (count := names.pop(buffer)) > 1:
                    names[buffer] = count - 1
            values.update(zip(section.outputs, found))
            names.update(found)
        outputs += [values[k] for k in self.structure.outputs]

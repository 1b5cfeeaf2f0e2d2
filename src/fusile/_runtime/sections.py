"""Cuts a long graph into sections, so that those which repeat are planned once.

A long graph is nearly always an unrolled loop, whose length may differ each time.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np

from fusile._backends.memory import Buffer
from fusile._backends.plan import Plan
from fusile._graph.failures import Failure
from fusile._graph.graph import Call, Entries, Graph
from fusile._graph.growth import SMALLEST_STREAMED, STREAMED_KINDS, streamed_nodes
from fusile._graph.indexing import WINDOW
from fusile._graph.movement import EXPAND, PERMUTE, RESHAPE
from fusile._graph.node import Kind, Node, changed_mode, topological
from fusile._graph.sources import DATA, SCALAR
from fusile._runtime import repeats

_VIEWS = (EXPAND, PERMUTE, RESHAPE, WINDOW)
_NEAR = 24  # a cut spoils the fusion of nodes that are no further apart than this


class Section(NamedTuple):
    """Its lists are of positions in the whole graph."""

    graph: Graph  # without its sizes
    positions: list[int]
    calls: list[int]
    inputs: list[int]
    scalars: list[int]
    outputs: list[int]
    donated: list[int]
    finished: list[int]  # the values that no later section reads


def sections_of(whole: Graph, shortest: int, streamed: Collection[int] = ()) -> list[Section]:
    """Views and `streamed` values are stored only as outputs. Other sections have their own."""
    entries, own = whole.entries, _stored(whole, streamed)
    members = _members(entries, own, _cuts(entries, own, shortest))
    home = {k: number for number, some in enumerate(members) for k in some}
    members.append([k for k in dict.fromkeys(whole.outputs) if k not in home])
    wanted, found, known = set(whole.outputs), [], dict[Entries, Entries]()
    for number, some in reversed(list(enumerate(members))):
        if outputs := [k for k in some if k in wanted]:
            found.append(section := _section(entries, outputs, home, number, wanted))
            wanted.update(section.inputs)
            own_entries = known.setdefault(section.graph.entries, section.graph.entries)
            found[-1] = section._replace(graph=section.graph._replace(entries=own_entries))
    return found[::-1]


def is_unrolled(whole: Graph) -> bool:
    """Whether it is mostly the turns of loops."""
    return repeats.is_mostly_loops(_spelt(whole.entries, _stored(whole, ())))


def _stored(whole: Graph, streamed: Collection[int]) -> list[int]:
    """The operations that belong to one section."""
    outputs, entries = set(whole.outputs), enumerate(whole.entries)
    return [
        k
        for k, x in entries
        if x[3:] and (k in outputs or (x[0] not in _VIEWS and k not in streamed))
    ]


def _spelt(entries: Entries, positions: list[int]) -> bytes:
    """A letter for each operation. It tells the start of a chain of writes from the rest."""
    codes: dict[Any, int] = {}
    pairs = [(entries[k][0], entries[entries[k][3]][0].kind is Kind.WRITE) for k in positions]
    return bytes([codes.setdefault(pair, len(codes) % 256) for pair in pairs])


def _cuts(entries: Entries, own: list[int], shortest: int) -> list[int]:
    """Places in `own`. Within a turn of a loop, the cut is where the fewest values cross."""
    rank = {k: at for at, k in enumerate(own)}
    for k, entry in enumerate(entries):
        if entry[0] in _VIEWS and entry[3] in rank:
            rank.setdefault(k, rank[entry[3]])
    edges = [(rank[x], rank[k]) for k in own for x in entries[k][3:] if x in rank]
    made, used = np.array(edges, np.int64).reshape(-1, 2).T
    is_near, count = used - made <= _NEAR, len(own) + 1
    crossing = np.bincount(made[is_near] + 1, minlength=count).cumsum()
    crossing -= np.bincount(used[is_near] + 1, minlength=count + 1).cumsum()[:count]
    text = _spelt(entries, own)
    return repeats.cuts(text, shortest, lambda low, high: low + int(crossing[low:high].argmin()))


def large_in(whole: Graph) -> list[int]:
    """The positions of the values that are large enough to be streamed."""
    large = {shape for shape in set(whole.shapes) if math.prod(shape) >= SMALLEST_STREAMED}
    return list(compress(range(len(whole.shapes)), map(large.__contains__, whole.shapes)))


def streamed_in(whole: Graph, large: list[int]) -> frozenset[int]:
    nodes: dict[int, Node] = {}
    with changed_mode(recording=0):
        for k in large:
            if (entry := whole.entries[k])[0].kind in STREAMED_KINDS:
                nodes[k] = whole.node(k, [nodes.get(x) or whole.node(x, ()) for x in entry[3:]])
    return frozenset([node.site for node in streamed_nodes(list(nodes.values()))])


def _members(entries: Entries, own: list[int], cuts: list[int]) -> list[list[int]]:
    """The nodes of each section. The results of a call stay with it."""
    members: list[list[int]] = []
    calls: dict[int, list[int]] = {}
    for start, stop in pairwise(cuts):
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
    positions = topological(
        outputs, lambda k: entries[k][3:] if home.get(k, number) == number else ()
    )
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
    graph = Graph(Entries(own), tuple(map(place, outputs)), tuple(map(place, donated)))
    return Section(graph, positions, [*calls], inputs, scalars, outputs, donated, finished)


def _under_reshapes(entries: Entries, position: int) -> int:
    while entries[position][0] is RESHAPE:
        position = entries[position][3]
    return position


class SectionedPlan(Plan):
    def __init__(
        self, whole: Graph, sections: list[Section], plan_for: Callable[[Graph], Plan]
    ) -> None:
        self.graph, self._sections, self._plan_for = whole, sections, plan_for
        self._plans = []
        for section in sections:
            shapes = tuple(map(whole.shapes.__getitem__, section.positions))
            calls = tuple(map(whole.calls.__getitem__, section.calls))
            self._plans.append(plan_for(Graph(*section.graph[:3], shapes, calls)))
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
                plan = self._plan_for(plan.graph._replace(donated=()))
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
        outputs += [values[k] for k in self.graph.outputs]

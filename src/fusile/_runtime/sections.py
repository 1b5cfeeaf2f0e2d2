"""Cuts a very long program into sections, so that those which repeat are planned once.

A long program is nearly always an unrolled loop. Where to cut is decided by the nodes just before
each place, so each turn of the loop is cut in the same way.
"""

import zlib
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from fusile._backends.memory import Buffer
from fusile._backends.plan import Plan
from fusile._graph.failures import Failure
from fusile._graph.growth import streamed_nodes
from fusile._graph.movement import EXPAND
from fusile._graph.node import Kind, Node, topological
from fusile._graph.program import Outline, Program, Structure

LONGEST_WHOLE = 6000  # in nodes, as are these
_SHORTEST, _LONGEST, _REMEMBERED = 500, 2000, 300
_BASE, _PRIME = 1_000_003, 2**61 - 1


class _Section(NamedTuple):
    plan: Plan
    inputs: list[Node]
    scalars: list[Node]
    outputs: list[Node]
    finished: list[Node]  # the values that no later section reads
    positions: list[int]  # of its nodes, in the whole program


class SectionedPlan(Plan):
    def __init__(self, structure: Structure, plan_for: Callable[[Structure], Plan]) -> None:
        self.structure, self._program = structure, Program.of(structure)
        self._outputs = self._program.outputs
        order = topological(self._outputs, lambda node: node.inputs)
        home = _homes(order, streamed_nodes(order))
        count = max(home.values(), default=0) + 2  # the last has results that have no home
        last_reader = dict.fromkeys(self._outputs, count)
        for node in reversed(order):
            reader = home.get(node, last_reader[node])
            for x in node.inputs:
                last_reader[x] = max(last_reader.get(x, 0), reader)
        results: list[list[Node]] = [[] for _ in range(count)]
        for node, k in home.items():
            if last_reader[node] > k:
                results[k].append(node)
        results[-1] = [node for node in dict.fromkeys(self._outputs) if node not in home]
        self._sections = []
        for k, outputs in filter(itemgetter(1), enumerate(results)):
            outline = Outline(outputs)
            finished = [x for x in outline.inputs if last_reader[x] == k]
            positions = [node.site for node in outline.position]
            plan = plan_for(outline.structure(outputs))
            self._sections.append(
                _Section(plan, outline.inputs, outline.scalars, outputs, finished, positions)
            )
            for node in outputs:
                node.buffer = NotImplemented  # so that later outlines stop here

    def schedules(self) -> Iterator[tuple[Any, Sequence[int]]]:
        for section in self._sections:
            for schedule, _ in section.plan.schedules():
                yield schedule, section.positions

    def run(
        self,
        inputs: Sequence[Buffer],
        scalars: Sequence[Any],
        outputs: list[Buffer],
        around: Any = None,
        dead: Sequence[int] = (),
    ) -> None:
        values = dict(zip([*self._program.inputs, *self._program.scalars], [*inputs, *scalars]))
        for section in self._sections:
            found: list[Buffer] = []
            arrays, numbers = ([values[x] for x in xs] for xs in (section.inputs, section.scalars))
            try:
                section.plan.run(arrays, numbers, found, around)
            except Failure as failure:
                failure.position = section.positions[failure.position]
                raise
            values.update(zip(section.outputs, found))
            for node in section.finished:
                del values[node]
        outputs += [values[node] for node in self._outputs]


def _homes(order: list[Node], streamed: set[Node]) -> dict[Node, int]:
    """Each node's section. One that has none is made again in each section that needs it."""
    own = [x for x in order if x.inputs and x.op is not EXPAND and x not in streamed]
    fingerprints, homes = _fingerprints(own), dict[Node, int]()
    start = section = 0
    while start < len(own):
        stop = len(own)
        if stop - start > _LONGEST:
            stop = min(range(start + _SHORTEST, start + _LONGEST), key=fingerprints.__getitem__)
        for node in own[start:stop]:
            homes[node] = homes[node.inputs[0]] if node.op.kind is Kind.RESULT else section
        start, section = stop, section + 1
    return homes


def _fingerprints(nodes: list[Node]) -> list[int]:
    """A rolling hash, which is the same in every process."""
    own = [zlib.crc32(node.op.name.encode(), node.size % 2**32) for node in nodes]
    faded, value, found = pow(_BASE, _REMEMBERED, _PRIME), 0, []
    for new, old in zip(own, [0] * _REMEMBERED + own):
        found.append(value := (value * _BASE + new - old * faded) % _PRIME)
    return found

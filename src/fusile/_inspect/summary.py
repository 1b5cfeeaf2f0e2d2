"""Describes the steps of a schedule in the user's terms: lines, ops and arrays."""

import linecache
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fusile._base.errors import Site, locate
from fusile._compiler import ir
from fusile._compiler.stage import LogicalBuffer, Role
from fusile._graph.dims import value_of
from fusile._graph.node import Kind, Node, topological


class Line(NamedTuple):
    """A line of the user's program, or its gradient."""

    file: str
    number: int
    is_gradient: bool = False

    @classmethod
    def at(cls, site: Site | None) -> "Line":
        return cls("unknown", 0) if site is None else cls(*locate(site), len(site) > 2)

    @property
    def place(self) -> str:
        return f"{os.path.basename(self.file)}:{self.number}"

    def __str__(self) -> str:
        source = linecache.getline(self.file, self.number).strip()
        return f"{self.place}{' (gradient)' * self.is_gradient}  {source}".rstrip()


@dataclass(frozen=True)
class Kernel:
    """One launch, or one call of a library."""

    ops: tuple[str, ...]
    lines: dict[Line, float]  # each with its estimated share of the work
    passes: int  # loops over each tile; 0 for a library call
    tasks: int  # pieces that threads can share
    stores: tuple[str, ...]  # the arrays that it writes to memory
    stored_bytes: int


def summarise(schedule: ir.Schedule, sites: Sequence[Site | None]) -> list[Kernel]:
    stored = {node for step in schedule.steps for node in _results(step)}
    return [_summary(step, stored, sites) for step in schedule.steps]


def _results(step: ir.Kernel | ir.HostCall) -> list[Node]:
    return (
        [step.origin or step.node]
        if isinstance(step, ir.HostCall)
        else [x for p in step.passes for x in p.nodes]
    )


def _summary(
    step: ir.Kernel | ir.HostCall, stored: set[Node], sites: Sequence[Site | None]
) -> Kernel:
    nodes = topological(_results(step), lambda node: [x for x in node.inputs if x not in stored])
    nodes = [x for x in nodes if x.op.kind not in (Kind.SOURCE, Kind.MOVE)] or _results(step)
    work: Counter[Line] = Counter()
    for node in nodes:
        work[_line(node, sites)] += value_of(_work(node))
    lines = {line: work[line] / work.total() for line in sorted(work)}
    passes, tasks = (0, 1) if isinstance(step, ir.HostCall) else (len(step.passes), step.tasks)
    ops = tuple(dict.fromkeys(node.op.name for node in nodes))
    stores = tuple(_array(buffer, sites) for buffer in step.writes)
    return Kernel(ops, lines, passes, tasks, stores, sum(x.nbytes for x in step.writes))


def _line(node: Node | None, sites: Sequence[Site | None]) -> Line:
    """In a program, a node's `site` is its position."""
    return Line.at(None if node is None or node.site is None else sites[node.site])


def _work(node: Node) -> int:
    if node.op.kind is Kind.MATMUL:
        return node.size * node.inputs[0].shape[-1]
    size = node.inputs[0].size if node.op.kind is Kind.REDUCE else node.size
    return max(1, size * node.op.cost)


def _array(buffer: LogicalBuffer, sites: Sequence[Site | None]) -> str:
    why = {Role.OUTPUT: "a result", Role.INPUT: "in place"}.get(buffer.role, "for a later kernel")
    return f"{buffer.dtype}{list(buffer.shape)} from {_line(buffer.node, sites).place}, {why}"


def in_units(nbytes: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if nbytes < 999.5 or unit == "GB":
            break
        nbytes /= 1000
    return f"{nbytes:.3g} {unit}"

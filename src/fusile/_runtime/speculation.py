"""Runs a graph as if its `rarely` conditions were all false, and again with care if one is not.

Neither plan has the conditionals that those conditions guard, so both fuse across them.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fusile._backends.memory import Buffer
from fusile._backends.plan import Plan
from fusile._base.dtypes import bool_
from fusile._graph.capture import Capture
from fusile._graph.conditional import CONDITIONAL, RARELY
from fusile._graph.elementwise import ADD, CAST, WHERE, where
from fusile._graph.failures import Failure
from fusile._graph.graph import Entries, Graph, Program
from fusile._graph.lapack import LapackOp
from fusile._graph.movement import EXPAND, expand, reshape, zeros_like
from fusile._graph.node import Kind, Node, changed_mode, topological
from fusile._graph.reductions import MAX
from fusile._graph.sources import LITERAL, RESULT, literal


@functools.lru_cache(1024)
def is_worth_speculating(entries: Entries) -> bool:
    """Not beside a step that has effects, or that a wrong value could keep from ending."""
    steps = [entry[0] for entry in entries if entry[0].kind is Kind.HOST]
    is_safe = all(op is CONDITIONAL or isinstance(op, LapackOp) for op in steps)
    return CONDITIONAL in steps and is_safe and any(x[2] == RARELY for x in entries if x[0] is CAST)


def variant_of(graph: Graph, is_hopeful: bool, may_stop: bool = False) -> tuple[Graph, list[int]]:
    """The graph with no rare branch or with every one, and where each of its nodes came from.

    A hopeful one has one more output, which says whether it was wrong. If it `may_stop`, that
    comes before the last output, which is then 0.
    """
    with changed_mode(recording=0):
        outputs, conditions = _rewritten(program := Program.of(graph), is_hopeful)
        if is_hopeful:
            each = [reshape(MAX(x, range(x.ndim)), ()) for x in conditions]
            is_wrong = functools.reduce(operator.or_, each, literal(False, bool_))
            last = [where(is_wrong, 0, outputs.pop())] if may_stop else []
            outputs += [Node(CAST, (is_wrong,), (), bool_), *last]
        capture = Capture([*program.inputs, *program.scalars, *outputs])
    near = conditions[0].site if conditions else 0
    positions = [x.site if type(x.site) is int else near for x in capture.originals]
    return capture.graph(outputs), positions


def _rewritten(program: Program, is_hopeful: bool) -> tuple[list[Node], list[Node]]:
    """The outputs, and then the rare conditions."""
    new: dict[Node, Any] = {}
    conditions, rare = [], set[Node]()
    for old in topological(program.outputs, lambda x: x.inputs):
        op, inputs = old.op, [new[x] for x in old.inputs]
        is_rare = bool(inputs) and old.inputs[0] in rare
        if op is CONDITIONAL and is_rare:
            new[old] = [None] * len(old.attrs[0]) if is_hopeful else old.attrs[1](inputs[1:])
        elif op is RESULT and type(inputs[0]) is list:
            new[old] = inputs[0][old.attrs] or zeros_like(old)
        elif op is WHERE and is_rare and is_hopeful:
            new[old] = expand(inputs[2], old.shape)
        elif op is ADD and sum(map(_is_zero, inputs)) > sum(map(_is_zero, old.inputs)):
            new[old] = expand(inputs[_is_zero(inputs[0])], old.shape)  # a rare branch's gradient
        else:
            new[old] = old.with_inputs(inputs) if inputs else old
        if op is CAST and old.attrs == RARELY:
            conditions.append(new[old])
            rare.add(old)
        elif is_rare and (op is MAX or op.kind is Kind.MOVE):
            rare.add(old)
    return [new[x] for x in program.outputs], conditions


def _is_zero(node: Node) -> bool:
    while node.op is EXPAND:
        node = node.inputs[0]
    return node.op is LITERAL and not any(node.attrs)


class _Variant(NamedTuple):
    plan: Plan
    positions: list[int]  # in the original graph, for each of its own

    @contextlib.contextmanager
    def blaming(self) -> Iterator[Plan]:
        try:
            yield self.plan
        except Failure as failure:
            failure.position = self.positions[failure.position]
            raise


class SpeculativePlan(Plan):
    def __init__(self, graph: Graph, plan_for: Callable[[Graph], Plan]) -> None:
        self.graph, self._plan_for = graph, plan_for
        self._variants: dict[tuple[bool, bool], _Variant] = {}

    def _variant(self, is_hopeful: bool, may_stop: bool = False) -> _Variant:
        if (key := (is_hopeful, may_stop)) not in self._variants:
            graph, positions = variant_of(self.graph, *key)
            self._variants[key] = _Variant(self._plan_for(graph), positions)
        return self._variants[key]

    def schedules(self) -> Iterator[tuple[Any, Sequence[int]]]:
        """Those of the hopeful plan."""
        plan, positions = self._variant(True)
        for schedule, own in plan.schedules():
            yield schedule, [positions[k] for k in own[: len(positions)]]

    def run(
        self,
        inputs: Sequence[Buffer],
        scalars: Sequence[Any],
        outputs: list[Buffer],
        around: Any = None,
        dead: Sequence[int] = (),
    ) -> None:
        found: list[Buffer] = []
        with contextlib.suppress(Failure):  # which may be only for want of a rare branch
            self._variant(True).plan.run(inputs, scalars, found, around)
            if not found.pop().item(bool_):
                return outputs.extend(found)
        found.clear()
        with self._variant(False).blaming() as plan:
            plan.run(inputs, scalars, outputs)

    def repeat_by(self, repeat: Callable[[Plan, Any], int], turns: Any, may_stop: bool) -> int:
        """As `plans.repeat`, in the host's memory. `repeat(plan, turns)` does that for a variant.

        A turn must leave its own inputs as they are, and unless it `may_stop`, those of the first.
        """
        is_wrong, done = np.zeros(len(turns), bool), 0
        flags = is_wrong.ctypes.data + np.arange(len(turns))
        rows = np.insert(turns, turns.shape[1] - may_stop, flags, axis=1)
        if not may_stop:
            with contextlib.suppress(Failure):
                if repeat(self._variant(True).plan, rows) and not is_wrong.any():
                    return len(turns)
        elif not any(isinstance(entry[0], LapackOp) for entry in self.graph.entries):
            with self._variant(True, True).blaming() as plan:  # it stops where it is wrong
                done = repeat(plan, rows) - 1
            if not is_wrong.any():
                return done + 1
        with self._variant(False).blaming() as plan:
            return done + repeat(plan, turns[done:])

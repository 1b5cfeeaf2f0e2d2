"""The cache of plans, by graph structure, and the one place where plans are run."""

import functools
import gc
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fusile._backends.memory import Buffer
from fusile._backends.plan import Plan
from fusile._backends.reference import ReferencePlan
from fusile._base import locks, settings
from fusile._base.devices import CPU
from fusile._base.dtypes import int64
from fusile._base.errors import Site
from fusile._graph.failures import Failure
from fusile._graph.node import Node, mode
from fusile._graph.program import Outline, Program, Structure
from fusile._runtime.devices import device_for
from fusile._runtime.sections import LONGEST_WHOLE, SectionedPlan

CACHED_NODES = 200_000  # the plans that were used least recently go when there are more
CACHED_PLANS = 1024

_plans: OrderedDict[tuple[str, Structure, str], Plan] = OrderedDict()


def plan_for(structure: Structure, device: str, whole: bool = False) -> Plan:
    key = (settings.backend, structure, device)
    with locks.graph:
        plan = _plans.get(key)
        if plan is not None:
            _plans.move_to_end(key)
            return plan
        settings.log(f"planning a new graph of {len(structure.entries)} nodes")
        with _without_collecting():
            program, is_long = Program.of(structure), len(structure.entries) > LONGEST_WHOLE
            _plans[key] = plan = (
                SectionedPlan(program, functools.partial(plan_for, device=device, whole=True))
                if is_long and not whole
                else _make_plan(program, device)
            )
        nodes = sum([len(cached[1].entries) for cached in dict.keys(_plans)])  # with no hashing
        while len(_plans) > 1 and (nodes > CACHED_NODES or len(_plans) > CACHED_PLANS):
            nodes -= len(_plans.popitem(last=False)[0][1].entries)
        return plan


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Planning makes many lasting objects, which the collector would keep visiting."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _make_plan(program: Program, device: str) -> Plan:
    if settings.backend == "reference":
        return ReferencePlan(program)
    if device is not CPU:
        from fusile._backends.cuda.plan import CudaPlan

        return CudaPlan(program, device)
    from fusile._backends.cpu.plan import CpuPlan  # keeps the compiler out of `import fusile`

    return CpuPlan(program)


def sites(outline: Outline) -> list[Site | None]:
    """The user's line for each position. A node inside an op takes that of its consumer."""
    found: list[Site | None] = [None] * len(outline.entries)
    for node, position in outline.position.items():
        found[position] = found[position] or node.site
    for position in reversed(range(len(found))):
        for source in outline.entries[position][4:]:
            found[source] = found[source] or found[position]
    for position, entry in enumerate(outline.entries):
        found[position] = next(filter(None, [found[k] for k in (position, *entry[4:])]), None)
    return found


def run(
    plan: Plan,
    outline: Outline,
    outputs: list[Buffer],
    inputs: Sequence[Buffer] | None = None,
    scalars: Sequence[Any] | None = None,
    dead: Sequence[int] = (),
) -> None:
    """The inputs and the scalars are the outline's own, unless others are given."""
    inputs = [node.buffer for node in outline.inputs] if inputs is None else inputs
    scalars = [node.attrs for node in outline.scalars] if scalars is None else scalars
    try:
        if mode.observer is None:
            plan.run(inputs, scalars, outputs, None, dead)
        else:
            mode.observer(plan, outline, inputs, scalars, outputs)
    except Failure as failure:
        raise failure.at(sites(outline)[failure.position]) from None


def compute(nodes: Sequence[Node]) -> list[Buffer]:
    """The values alone: no node is changed."""
    outputs: list[Buffer] = []
    if nodes:
        outline = Outline(nodes)
        run(plan_for(outline.structure(nodes), device_for(outline)), outline, outputs)
    return outputs


def repeat(
    plan: Plan, outline: Outline, memory: Any, turns: Any, scalars: Any, may_stop: bool = False
) -> int:
    """Run a plan for each row of addresses in `memory`: of its inputs, then of its outputs.

    If it `may_stop`, it does once the last output, an int64, is zero. Gives the number of turns.
    """
    if mode.observer is None and hasattr(plan, "repeat"):
        try:
            return plan.repeat(turns, scalars, may_stop)
        except Failure as failure:
            raise failure.at(sites(outline)[failure.position]) from None
    count = len(plan.program.inputs)
    for done, addresses in enumerate(turns.tolist(), 1):
        found: list[Buffer] = []
        run(plan, outline, found, [memory.within(None, at) for at in addresses[:count]], scalars)
        for at, buffer, node in zip(addresses[count:], found, plan.program.required):
            memory.copy(at, buffer.address, node.nbytes)
        if may_stop and not found[-1].item(int64):
            return done
    return len(turns)

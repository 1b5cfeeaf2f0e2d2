"""The caches of plans, and the one place where plans are run."""

from collections.abc import Callable, Sequence
from typing import Any

from fusile._backends.memory import Buffer, Host
from fusile._backends.plan import GenericPlan, Plan
from fusile._backends.reference import ReferencePlan
from fusile._base import locks, settings
from fusile._base.caches import RecentCache
from fusile._base.collector import paused_collector
from fusile._base.devices import CPU
from fusile._base.dtypes import int64
from fusile._base.errors import Site
from fusile._graph.capture import Capture
from fusile._graph.failures import Failure
from fusile._graph.graph import Graph
from fusile._graph.node import Node, mode
from fusile._runtime.devices import device_for
from fusile._runtime.sections import (
    Section,
    SectionedPlan,
    is_unrolled,
    large_in,
    sections_of,
    streamed_in,
)
from fusile._runtime.speculation import SpeculativePlan, is_worth_speculating

# The most nodes that the caches hold: of graphs without their sizes, and of graphs with them.
CACHED_NODES, CACHED_SIZED_NODES = 200_000, 50_000
CLASSES_PER_GRAPH = 64
# In nodes. A graph of a length between these is cut into sections if they repeat.
SHORTEST_CUT, LONGEST_WHOLE = 400, 6000
SECTION, HOT_SECTION = 24, 300  # the fewest operations in one

_plans = RecentCache(CACHED_SIZED_NODES)
_cuts = RecentCache(CACHED_NODES)
_classes = RecentCache(CACHED_NODES)  # each class of sizes, with its generic plan


def plan_for(graph: Graph, device: str, is_hot: bool = False) -> Plan:
    """A graph that `is_hot` will run many times, so it is worth fusing whole, or nearly."""
    if not graph.calls or not is_worth_speculating(graph.entries):
        return _certain_plan(graph, device, is_hot)
    key = (settings.backend, graph, device, is_hot, SpeculativePlan)
    with locks.graph:
        if (plan := _plans.get(key)) is None:
            plan = SpeculativePlan(graph, lambda part: _certain_plan(part, device, is_hot))
            _plans.put(key, plan, len(graph.entries))
        return plan


def _certain_plan(graph: Graph, device: str, is_hot: bool) -> Plan:
    if len(graph.entries) <= (LONGEST_WHOLE if is_hot or graph.donated else SHORTEST_CUT):
        return _whole_plan(graph, device)
    key = (settings.backend, graph, device, is_hot)
    with locks.graph, paused_collector():
        if (plan := _plans.get(key)) is None:
            sections = _sections(graph, HOT_SECTION if is_hot else SECTION)
            if len(sections) < 2:
                return _whole_plan(graph, device)
            plan = SectionedPlan(graph, sections, lambda part: _whole_plan(part, device))
            _plans.put(key, plan, len(graph.entries))
        return plan


def _sections(graph: Graph, shortest: int) -> list[Section]:
    """None at all, if it is better planned whole. Large values gain most from that."""
    count, key = len(graph.entries), graph[:2]
    if count <= LONGEST_WHOLE and not _cached(key, count, lambda: is_unrolled(graph)):
        return []
    if 4 * len(large := large_in(graph)) > count:
        if count <= LONGEST_WHOLE:
            return []
        shortest = HOT_SECTION
    options = shortest, streamed_in(graph, large)
    return _cached((*key, *options), count, lambda: sections_of(graph, *options))


def _cached(key: Any, nodes: int, make: Callable[[], Any]) -> Any:
    if (found := _cuts.get(key)) is None:
        _cuts.put(key, found := make(), nodes)
    return found


def _whole_plan(graph: Graph, device: str) -> Plan:
    key = (settings.backend, graph, device)
    with locks.graph:
        if (plan := _plans.get(key)) is None:
            is_compiled = settings.backend != "reference"
            plan = _bound(graph, device) if is_compiled else ReferencePlan(graph)
            _plans.put(key, plan, len(graph.entries))
        return plan


def forget() -> None:
    _plans.clear()
    _cuts.clear()
    _classes.clear()


def _bound(graph: Graph, device: str) -> Plan:
    shapes = graph.all_shapes()
    key = (*graph[:3], tuple(map(len, shapes)), device)
    classes = _classes.get(key) or []
    for sizes, generic in classes:
        if (symbols := sizes.symbols(shapes)) is not None:
            return generic.bind(graph, symbols)
    settings.log(f"planning a new graph of {len(graph.entries)} nodes")
    with paused_collector():
        sizes, generic = _generic_plan(graph, device)
    classes = [(sizes, generic), *classes[: CLASSES_PER_GRAPH - 1]]
    _classes.put(key, classes, len(classes) * len(graph.entries))
    symbols = sizes.symbols(shapes)
    assert symbols is not None, "a graph is not in its own class of sizes"
    return generic.bind(graph, symbols)


def _generic_plan(graph: Graph, device: str) -> tuple[Any, GenericPlan]:
    # These imports keep the compiler out of `import fusile`.
    from fusile._compiler import thresholds
    from fusile._compiler.sizes import SizeClass, Symbolic

    symbolic = Symbolic(graph, thresholds.CPU if device is CPU else thresholds.GPU)
    if device is not CPU:
        from fusile._backends.cuda.plan import CudaGenericPlan

        return SizeClass(symbolic), CudaGenericPlan(symbolic, device)
    from fusile._backends.cpu.plan import CpuGenericPlan

    return SizeClass(symbolic), CpuGenericPlan(symbolic)


def sites(capture: Capture) -> list[Site | None]:
    """The user's line for each position. A node inside an op takes that of its consumer."""
    found: list[Site | None] = [None] * len(capture.entries)
    for node, position in capture.position.items():
        found[position] = found[position] or node.site
    for position in reversed(range(len(found))):
        for source in capture.entries[position][3:]:
            found[source] = found[source] or found[position]
    for position, entry in enumerate(capture.entries):
        found[position] = next(filter(None, [found[k] for k in (position, *entry[3:])]), None)
    return found


def run(
    plan: Plan,
    capture: Capture,
    outputs: list[Buffer],
    inputs: Sequence[Buffer] | None = None,
    scalars: Sequence[Any] | None = None,
    dead: Sequence[int] = (),
) -> None:
    """The inputs and the scalars are the capture's own, unless others are given."""
    inputs = [node.buffer for node in capture.inputs] if inputs is None else inputs
    scalars = [node.attrs for node in capture.scalars] if scalars is None else scalars
    try:
        if mode.observer is None:
            plan.run(inputs, scalars, outputs, None, dead)
        else:
            mode.observer(plan, capture, inputs, scalars, outputs)
    except Failure as failure:
        raise failure.at(sites(capture)[failure.position]) from None


def compute(nodes: Sequence[Node]) -> list[Buffer]:
    """The values alone: no node is changed."""
    outputs: list[Buffer] = []
    if nodes:
        capture = Capture(nodes)
        run(plan_for(capture.graph(nodes), device_for(capture)), capture, outputs)
    return outputs


def repeat(
    plan: Plan, capture: Capture, memory: Any, turns: Any, scalars: Any, may_stop: bool = False
) -> int:
    """Run a plan for each row of addresses in `memory`: of its inputs, then of its outputs.

    If it `may_stop`, it does once the last output, an int64, is zero. Gives the number of turns.
    """

    def repeated(plan: Plan, turns: Any) -> int:
        if isinstance(plan, SpeculativePlan) and memory is Host:
            return plan.repeat_by(repeated, turns, may_stop)
        if hasattr(plan, "repeat"):
            return plan.repeat(turns, scalars, may_stop)
        return _in_turn(plan, lambda x, found: plan.run(x, scalars, found), memory, turns, may_stop)

    def observed(inputs: list[Buffer], found: list[Buffer]) -> None:
        run(plan, capture, found, inputs, scalars)

    if mode.observer is not None:
        return _in_turn(plan, observed, memory, turns, may_stop)
    try:
        return repeated(plan, turns)
    except Failure as failure:
        raise failure.at(sites(capture)[failure.position]) from None


def _in_turn(plan: Plan, once: Callable[..., None], memory: Any, turns: Any, may_stop: bool) -> int:
    """`repeat` in Python, by `once(inputs, outputs)`."""
    count = len(plan.program.inputs)
    for done, addresses in enumerate(turns.tolist(), 1):
        found: list[Buffer] = []
        once([memory.within(None, at) for at in addresses[:count]], found)
        for at, buffer, node in zip(addresses[count:], found, plan.program.outputs):
            memory.copy(at, buffer.address, node.nbytes)
        if may_stop and not found[-1].item(int64):
            return done
    return len(turns)

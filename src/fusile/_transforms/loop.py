"""The primitive behind `scan`: a body that is planned once and run for each step."""

import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fusile._backends.memory import Host
from fusile._base import settings
from fusile._base.devices import CPU
from fusile._base.dtypes import INEXACT, DType, bool_, computed_in, int64
from fusile._graph.batching import batch_all, example, is_example, symbolic_order
from fusile._graph.capture import Capture
from fusile._graph.conditional import CONDITIONAL
from fusile._graph.elementwise import CAST, cast
from fusile._graph.graph import Program
from fusile._graph.growth import SMALLEST_STREAMED, streamed_nodes
from fusile._graph.heuristics import heuristic
from fusile._graph.matmul import MATMUL, as_rows, matmul
from fusile._graph.movement import (
    EXPAND,
    RESHAPE,
    batch_size,
    expand,
    move_axis,
    transpose,
    zeros_like,
)
from fusile._graph.node import (
    SYMBOLIC,
    TRACKED,
    Kind,
    Node,
    Primitive,
    Shape,
    changed_mode,
    mode,
    topological,
)
from fusile._graph.shared_weights import factors, terms_of
from fusile._graph.sources import (
    EMPTY,
    IOTA,
    LITERAL,
    SCALAR,
    Several,
    bundle,
    placeholder,
    results,
    scalar,
    several,
    unaliased,
)
from fusile._graph.template import Template
from fusile._runtime import plans
from fusile._transforms.linearisation import Linearisation
from fusile._transforms.native_loops import ran_natively
from fusile._transforms.scalar_loops import Marks, cost_of

# From the carries, and a way to pick this step's entry of an array, to new carries and entries.
Turn: TypeAlias = Callable[[list[Node], Callable[[Node], Node]], list[Node]]

_NEVER_HOISTED = (LITERAL, IOTA, EMPTY, EXPAND, RESHAPE)  # a kernel gets these for nothing
_FIRST_TURNS, _MOST_TURNS = 16, 1024  # of a `while_loop`, that are made ready at a time


class Steps(NamedTuple):
    """The steps of a loop. Their number may be symbolic while `jit` traces."""

    number: int
    is_reversed: bool = False
    may_stop: bool = False  # a `while_loop` has no number, and ends when its last carry is zero

    @property
    def positions(self) -> range:
        return range(self.number)[:: -1 if self.is_reversed else 1]


class Origin(NamedTuple):
    """The loop of one example, of which `vmap` made another. That has the same first inputs."""

    body: "Body"
    marks: Marks


class Body:
    """The attrs of a loop. Its inputs are the carries, the arrays it walks along, and constants.

    Its results are the last carries and the stacked entries. Those that are `saved` for the
    gradient are the carries that each step began with, and then its costly values.
    """

    def __init__(
        self,
        graph: Template,
        inputs: tuple[tuple[Shape, DType, bool], ...],
        counts: tuple[int, int],
        steps: Steps,
        saved: tuple[int, ...] | None,
        origin: Origin | None = None,
    ) -> None:
        """Each input is a shape, a dtype, and whether it is a Python number."""
        self.graph, self.steps, self.saved, self.origin = graph, steps, saved, origin
        self.may_stop = steps.may_stop
        self.carries, self.arrays = counts
        self._arguments = graph, inputs, counts, steps, saved, origin
        with changed_mode(recording=SYMBOLIC):
            self.stand_ins = [
                scalar(0, dtype) if is_number else placeholder(shape, dtype)
                for shape, dtype, is_number in inputs
            ]
            self.outputs = graph(self.stand_ins)
            # Each is written straight to its own place, even if it is an input or is repeated.
            apart = [Node(CAST, (x,), x.shape, x.dtype, k) for k, x in enumerate(self.outputs)]
        self.numbers = {k: x for k, x in enumerate(self.stand_ins) if x.op is SCALAR}
        self._capture = Capture([*self.stand_ins, *apart])
        self.structure = self._capture.graph(apart)
        self._key = (self.structure, counts, steps, origin)
        self._hash = hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Body) and self._key == other._key

    def __hash__(self) -> int:
        return self._hash

    def taken_apart(self) -> tuple[Callable[..., "Body"], tuple[Any, ...]]:
        """A function and its arguments, which build it again. `jit` changes the sizes in those."""
        return Body, self._arguments

    def split(self, items: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        first, second = self.carries, self.carries + self.arrays
        return list(items[:first]), list(items[first:second]), list(items[second:])

    @staticmethod
    def inside(node: Node) -> "Body | None":
        """The body of a loop or a conditional. That of a conditional has only constants."""
        if node.op is CONDITIONAL:
            kinds = tuple([(x.shape, x.dtype, x.op is SCALAR) for x in node.inputs[1:]])
            return _remembered_body(node.attrs[1], kinds, (0, 0), Steps(1), None)
        return (
            node.attrs[1] if type(node.attrs) is Several and type(node.attrs[1]) is Body else None
        )

    @functools.cached_property
    def program(self) -> Program:
        return Program.of(self.structure)

    @functools.cached_property
    def sources(self) -> list[Node]:
        """The program's node for each input."""
        arrays, numbers = iter(self.program.inputs), iter(self.program.scalars)
        return [next(numbers if x.op is SCALAR else arrays) for x in self.stand_ins]

    @functools.cached_property
    def order(self) -> list[Node]:
        return topological([*self.sources, *self.program.outputs], lambda x: x.inputs)

    cost = functools.cached_property(cost_of)

    def run(self, memory: Any, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        """On addresses in the memory of one device."""
        if _is_native(memory) and ran_natively(self, inputs, outputs):
            return
        (scalars, state, walked, constants), count = self._given(memory, inputs), self.carries
        if not (steps := self.steps.positions):
            for target, (at, x) in zip(outputs, state):
                memory.copy(target, at, x.nbytes)
            return
        # The carries go back and forth between their results and a spare set.
        spare = [memory.allocate(x.nbytes) for _, x in state]
        pair = np.array([outputs[:count], [buffer.address for buffer in spare]], np.int64)
        new = pair[np.arange(len(steps))[::-1] % 2]
        old = np.concatenate([np.array([[at for at, _ in state]], np.int64), new[:-1]])
        stacks = list(zip(outputs, self.outputs))[count:]
        columns = old, self._along(walked), self._along(constants, 0), new, self._along(stacks)
        plan = plans.plan_for(self.structure, memory.device, is_hot=True)
        plans.repeat(plan, self._capture, memory, np.hstack(columns), scalars)

    def run_while(self, memory: Any, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        """Like `run`, for as long as the last carry is not zero."""
        if _is_native(memory) and ran_natively(self, inputs, outputs):
            return
        scalars, state, _, constants = self._given(memory, inputs)
        for target, (at, x) in zip(outputs, state):
            memory.copy(target, at, x.nbytes)
        spare = [memory.allocate(x.nbytes) for _, x in state]
        others, fixed = [buffer.address for buffer in spare], [at for at, _ in constants]
        turns = np.array([[*outputs, *fixed, *others], [*others, *fixed, *outputs]], np.int64)
        plan, pairs = plans.plan_for(self.structure, memory.device, is_hot=True), _FIRST_TURNS // 2
        while memory.within(None, outputs[-1]).item(int64):
            rows = np.tile(turns, (pairs, 1))
            if plans.repeat(plan, self._capture, memory, rows, scalars, may_stop=True) % 2:
                for target, at, (_, x) in zip(outputs, others, state):
                    memory.copy(target, at, x.nbytes)
            pairs = min(4 * pairs, _MOST_TURNS // 2)

    def _given(self, memory: Any, inputs: Sequence[int]) -> tuple[Any, ...]:
        """The numbers, and then the address and the stand-in of each carry, array and constant."""
        given = list(zip(inputs, self.stand_ins))
        scalars = [memory.within(None, at).item(x.dtype) for at, x in given if x.op is SCALAR]
        return scalars, *self.split([(at, x) for at, x in given if x.op is not SCALAR])

    def _along(self, arrays: list[tuple[int, Node]], pace: int = 1) -> Any:
        """The address of each array's entry, for each step."""
        sizes = np.array([pace * x.nbytes for _, x in arrays], np.int64)
        return np.array([at for at, _ in arrays], np.int64) + np.outer(self.steps.positions, sizes)


_remembered_body = functools.lru_cache(256)(Body)


def _is_native(memory: Any) -> bool:
    """The inspection tools look at a body's own ops, so they get those."""
    return memory.device is CPU and settings.backend == "cpu" and mode.observer is None


def on_arrays(node: Node, *values: Any) -> list[Any]:
    inputs = list(map(np.ascontiguousarray, values))
    outputs = [np.zeros(shape, dtype) for shape, dtype in node.attrs[0]]
    assert node.op.in_place
    node.op.in_place(node, Host, *[[x.ctypes.data for x in some] for some in (inputs, outputs)])
    return outputs


def _run_conditional(node: Node, memory: Any, inputs: list[int], outputs: list[int]) -> None:
    """One step of a loop that has only constants, if the first input says so."""
    if memory.within(None, inputs[0]).item(bool_):
        body = Body.inside(node)
        assert body
        body.run(memory, inputs[1:], outputs)


def stand_ins(carries: Sequence[Node]) -> list[Node]:
    """They have a history, since later steps may though the first does not."""
    history = mode.recording & (TRACKED | mode.watching)
    return [
        placeholder(x.shape, x.dtype, history if x.dtype in INEXACT else 0, x.device)
        for x in carries
    ]


def varying_nodes(
    sources: list[Node], outputs: list[Node], owner: Any
) -> tuple[set[Node], Callable[[Node], bool]]:
    """What has to be computed again at each step, and a test for all that belongs in the body."""
    varying = set(sources)
    for node in symbolic_order(outputs, owner):
        if any(x in varying for x in node.inputs):
            varying.add(node)
    varying |= _too_large_to_hoist([*outputs, *[x for n in varying for x in n.inputs]], varying)
    return varying, lambda x: x in varying or (x.op in _NEVER_HOISTED and x.buffer is None)


def body_for(
    graph: Template,
    inputs: list[Node],
    counts: tuple[int, int],
    steps: Steps,
    saved: tuple[int, ...] | None,
    varying: set[Node],
    origin: Origin | None = None,
) -> Body:
    kinds = tuple([(x.shape, x.dtype, x.op is SCALAR) for x in inputs])
    # Bodies are equal if their values are, so one that has another inside cannot be looked up.
    is_own = mode.needs_lines or any(x.op.kind is Kind.HOST for x in varying)
    make = Body if is_own else _remembered_body
    return make(graph, kinds, counts, steps, saved, origin)


def close_loop(
    initial: Sequence[Node], carries: list[Node], outputs: list[Node], owner: Any, steps: Steps
) -> list[Node]:
    """Repeat the graph that leads from `carries` and the examples of `owner` to `outputs`."""
    order = symbolic_order(outputs, owner)
    picks = [x for x in order if is_example(x, owner)]
    varying, is_inside = varying_nodes([*carries, *picks], outputs, owner)
    # An entry is stacked once, and one that is only picked from an array is that array.
    count, history = len(carries), mode.recording & (TRACKED | mode.watching)
    entries = [*outputs[:count], *map(unaliased, outputs[count:])]
    stacked = [x for x in dict.fromkeys(entries[count:]) if not is_example(x, owner)]
    graph = Template([*carries, *picks], entries[:count] + stacked, is_inside)
    inputs, saved = [*initial, *[x.inputs[0] for x in picks], *graph.captured], None
    if any(x.flags & history for x in inputs):
        costly = [x for x in order if x in varying and x.flags & history and _is_worth_saving(x)]
        stacked = list(dict.fromkeys(stacked + carries + costly))
        saved = tuple([count + stacked.index(x) for x in carries + costly])
        graph = Template([*carries, *picks], entries[:count] + stacked, is_inside)
        inputs[count + len(picks) :] = graph.captured
    body = body_for(
        graph, carries + picks + graph.captured, (count, len(picks)), steps, saved, varying
    )
    types = [(x.shape, x.dtype) for x in carries]
    types += [((steps.number, *x.shape), x.dtype) for x in stacked]
    found = results(several(LOOP, inputs, types, body))
    stacks = dict(zip(stacked, found[count:]))
    return found[:count] + [stacks.get(x) or x.inputs[0] for x in entries[count:]]


@heuristic
def _is_worth_saving(node: Node) -> bool:
    """A product that is no larger than its operands costs less to keep than to compute again."""
    is_product = node.op is MATMUL or node.op.kind is Kind.COMPOSITE
    return is_product and node.size <= sum(x.size for x in node.inputs)


@heuristic
def _too_large_to_hoist(nodes: list[Node], varying: set[Node]) -> set[Node]:
    def is_large(node: Node) -> bool:
        return node.buffer is None and node.size >= SMALLEST_STREAMED and node not in varying

    return streamed_nodes(
        topological(filter(is_large, nodes), lambda x: filter(is_large, x.inputs))
    )


def looped(step: Turn, initial: Sequence[Node], steps: Steps) -> list[Node]:
    owner, carries = object(), stand_ins(initial)
    outputs = step(carries, functools.partial(example, owner=owner))
    return close_loop(initial, carries, outputs, owner, steps)


def _saved(node: Node, inputs: Sequence[Node]) -> tuple[list[Node], dict[int, Node]]:
    """The carries that each step began with, and some of the body's outputs by position."""
    body = node.attrs[1]
    initial, arrays, constants = body.split(inputs)
    if body.saved is not None:
        found, count = results(node), body.carries
        return [found[k] for k in body.saved[:count]], {k: found[k] for k in body.saved[count:]}

    def step(carries: list[Node], pick: Callable[[Node], Node]) -> list[Node]:
        return body.graph([*carries, *map(pick, arrays), *constants])[: body.carries] + carries

    return looped(step, initial, body.steps)[body.carries :], {}


def _pullback(g: dict[int, Node], node: Node, inputs: Sequence[Node], wanted: Any) -> Any:
    """A loop the other way, which carries the cotangents and sums those of the constants."""
    body, owner = node.attrs[1], object()
    initial, arrays, constants = body.split(inputs)
    began, costly = _saved(node, inputs)
    watched = [x.dtype in INEXACT for x in initial] + list(wanted[body.carries :])
    of_carries, of_arrays, of_constants = (
        list(compress(*pair)) for pair in zip(body.split(range(len(inputs))), body.split(watched))
    )
    places = of_carries + of_arrays + of_constants
    operands = [example(x, owner) for x in began + arrays] + constants

    def forward(variables: list[Node]) -> list[Node]:
        replaced = dict(zip(places, variables))
        known = {k: example(x, owner) for k, x in costly.items()}
        return body.graph([replaced.get(k, x) for k, x in enumerate(operands)], known)

    linear = Linearisation(forward, [operands[k] for k in places])
    start = [g.get(k) or zeros_like(inputs[k]) for k in of_carries]
    carries = stand_ins(start)
    seeds = {k: example(x, owner) for k, x in g.items() if k >= body.carries}
    seeds |= zip(of_carries, carries)
    parts = dict(zip(places, linear.pull([seeds.get(k) for k in range(len(linear.outputs))])))

    # A weight's gradient is one product over all steps, so the loop only stacks its factors.
    products = {k: pairs for k in of_constants if (pairs := _as_products(parts[k]))}
    summed = [k for k in of_constants if k not in products]
    start += [cast(zeros_like(inputs[k]), computed_in(inputs[k].dtype)) for k in summed]
    carries += (totals := stand_ins(start[len(carries) :]))
    outputs = [parts[k] for k in of_carries]
    outputs += [x + cast(parts[k], x.dtype) for x, k in zip(totals, summed)]
    outputs += [parts[k] for k in of_arrays]
    outputs += [x for pairs in products.values() for pair in pairs for x in pair]
    backwards = Steps(body.steps.number, not body.steps.is_reversed)
    each = iter(close_loop(start, carries, outputs, owner, backwards))
    found = dict(zip(of_carries + summed + of_arrays, each))
    found |= {k: cast(found[k], inputs[k].dtype) for k in summed}
    for k, pairs in products.items():
        first, *rest = [matmul(transpose(as_rows(next(each))), as_rows(next(each))) for _ in pairs]
        found[k] = sum(rest, first)
    return [found.get(k) for k in range(len(inputs))]


def _as_products(node: Node) -> list[tuple[Node, Node]]:
    """Pairs of matrices (a, b), if `node` is the sum of their `a.T @ b`."""
    found = [*map(factors, terms_of(node))]
    return [*filter(None, found)] if all(found) else []


def origin_of(
    body: Body, inputs: Sequence[Node], batched: Sequence[bool], varying: set[Node]
) -> Origin | None:
    """What a batched loop remembers, unless one of its constants is too large to store."""
    constants = body.split(inputs)[2]
    marks = (True,) * body.carries + tuple(batched[body.carries :])
    has_numbers = not any(marked and x.op is SCALAR for x, marked in zip(body.stand_ins, marks))
    return Origin(body, marks) if has_numbers and varying.isdisjoint(constants) else None


def _batch(node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
    """The new loop has the inputs and results of the old one, in the same order."""
    body, size, turn, owner = node.attrs[1], batch_size(inputs, batched), object(), object()
    initial, arrays, constants = body.split(list(zip(inputs, batched)))
    start = [x if marked else expand(x, (size, *x.shape)) for x, marked in initial]
    walked = [move_axis(x, 0, 1) if marked else x for x, marked in arrays]
    sources = stand_ins(start) + [example(x, turn) for x in walked]
    marks = [True] * len(start) + [marked for _, marked in arrays]
    operands = [
        example(x, owner) if marked else x for x, marked in [*zip(sources, marks), *constants]
    ]
    outputs = batch_all(body.graph(operands), owner, size)
    varying, is_inside = varying_nodes(sources, outputs, turn)
    origin = origin_of(body, inputs, batched, varying)
    fixed = [x for x, _ in constants if origin]
    graph = Template(sources + fixed, outputs, is_inside)
    fixed += graph.captured
    counts = body.carries, body.arrays
    new = body_for(graph, sources + fixed, counts, body.steps, body.saved, varying, origin)
    types = [(x.shape, x.dtype) for x in start]
    types += [((body.steps.number, *x.shape), x.dtype) for x in outputs[body.carries :]]
    found = results(several(LOOP, start + walked + fixed, types, new))
    return bundle(found[: body.carries] + [move_axis(x, 1, 0) for x in found[body.carries :]])


LOOP = Primitive("scan", Kind.HOST, on_arrays, _pullback, _batch)
LOOP.in_place = lambda node, *places: node.attrs[1].run(*places)
CONDITIONAL.reference, CONDITIONAL.in_place = on_arrays, _run_conditional

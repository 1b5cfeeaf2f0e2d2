"""The primitive behind `scan`: a body that is planned once and run for each step."""

import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, TypeAlias

import numpy as np

from fusile._backends.memory import Host
from fusile._base.dtypes import FLOATS
from fusile._graph.batching import batch_all, example, is_example, symbolic_order
from fusile._graph.growth import SMALLEST_STREAMED, streamed_nodes
from fusile._graph.movement import EXPAND, RESHAPE, batch_size, expand, move_axis, zeros_like
from fusile._graph.node import (
    SYMBOLIC,
    TRACKED,
    Kind,
    Node,
    Primitive,
    changed_mode,
    mode,
    topological,
)
from fusile._graph.program import Outline
from fusile._graph.sources import (
    EMPTY,
    IOTA,
    LITERAL,
    SCALAR,
    bundle,
    placeholder,
    results,
    scalar,
    several,
)
from fusile._graph.template import Template
from fusile._runtime import plans
from fusile._transforms.linearisation import Linearisation

# From the carries, and a way to pick this step's entry of an array, to new carries and entries.
Step: TypeAlias = Callable[[list[Node], Callable[[Node], Node]], list[Node]]

_NEVER_HOISTED = (LITERAL, IOTA, EMPTY, EXPAND, RESHAPE)  # a kernel gets these for nothing


class Body:
    """The attrs of a loop. Its inputs are the carries, the arrays it walks along, and constants.

    Its results are the last carries and the stacked entries. If it `saves`, the carries that each
    step began with follow, for the gradient.
    """

    def __init__(
        self,
        graph: Template,
        inputs: list[Node],
        counts: tuple[int, int],
        steps: range,
        saves: bool,
    ) -> None:
        self.graph, self.steps, self.saves = graph, steps, saves
        self.carries, self.arrays = counts
        with changed_mode(recording=SYMBOLIC):
            self._inputs = [
                scalar(0, x.dtype) if x.op is SCALAR else placeholder(x.shape, x.dtype)
                for x in inputs
            ]
            self.outputs = graph(self._inputs)
        self._outline = Outline([*self._inputs, *self.outputs])
        self._structure = self._outline.structure(self.outputs)
        self._key = (self._structure, counts, steps)
        self._hash = hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Body) and self._key == other._key

    def __hash__(self) -> int:
        return self._hash

    def split(self, items: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        first, second = self.carries, self.carries + self.arrays
        return list(items[:first]), list(items[first:second]), list(items[second:])

    def run(self, memory: Any, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        """On addresses in the memory of one device."""
        plan, count = plans.plan_for(self._structure, memory.device), self.carries
        given = [(memory.within(None, at), x) for at, x in zip(inputs, self._inputs)]
        scalars = [buffer.item(x.dtype) for buffer, x in given if x.op is SCALAR]
        state, walked, constants = self.split([buffer for buffer, x in given if x.op is not SCALAR])
        sources = [(buffer.address, x.nbytes) for buffer, x in zip(walked, self._inputs[count:])]
        targets = [(at, x.nbytes) for at, x in zip(outputs, self.outputs)]
        for t in self.steps:
            entries = [memory.within(None, start + t * size) for start, size in sources]
            found: list[Any] = []
            plans.run(plan, self._outline, found, [*state, *entries, *constants], scalars)
            state = found[:count]
            for (start, size), entry in zip(targets[count:], found[count:]):
                memory.copy(start + t * size, entry.address, size)
        for (start, size), last in zip(targets, state):
            memory.copy(start, last.address, size)


def _on_arrays(node: Node, *values: Any) -> list[Any]:
    inputs = list(map(np.ascontiguousarray, values))
    outputs = [np.empty(shape, dtype) for shape, dtype in node.attrs[0]]
    node.attrs[1].run(Host, *[[x.ctypes.data for x in arrays] for arrays in (inputs, outputs)])
    return outputs


def stand_ins(carries: Sequence[Node]) -> list[Node]:
    """They have a history, since later steps may though the first does not."""
    history = mode.recording & (TRACKED | mode.watching)
    return [
        placeholder(x.shape, x.dtype, history if x.dtype in FLOATS else 0, x.device)
        for x in carries
    ]


def close_loop(
    initial: Sequence[Node], carries: list[Node], outputs: list[Node], owner: Any, steps: range
) -> list[Node]:
    """Repeat the graph that leads from `carries` and the examples of `owner` to `outputs`."""
    varying = set(carries)
    order = symbolic_order(outputs, owner)
    picks = [x for x in order if is_example(x, owner)]
    varying.update(picks)
    for node in order:
        if any(x in varying for x in node.inputs):
            varying.add(node)
    varying |= _too_large_to_hoist([*outputs, *[x for n in varying for x in n.inputs]], varying)

    def is_inside(node: Node) -> bool:
        return node in varying or (node.op in _NEVER_HOISTED and node.buffer is None)

    graph = Template([*carries, *picks], outputs, is_inside)
    inputs = [*initial, *[x.inputs[0] for x in picks], *graph.captured]
    saves = any(x.flags & mode.recording & (TRACKED | mode.watching) for x in inputs)
    if saves and outputs[len(outputs) - len(carries) :] != carries:
        graph = Template([*carries, *picks], outputs + carries, is_inside)
    counts = len(carries), len(picks)
    body = Body(graph, [*carries, *picks, *graph.captured], counts, steps, saves)
    shapes = [x.shape for x in carries] + [
        (len(steps), *x.shape) for x in body.outputs[counts[0] :]
    ]
    types = [(shape, x.dtype) for shape, x in zip(shapes, body.outputs)]
    return results(several(LOOP, inputs, types, body))[: len(outputs)]


def _too_large_to_hoist(nodes: list[Node], varying: set[Node]) -> set[Node]:
    def is_large(node: Node) -> bool:
        return node.buffer is None and node.size >= SMALLEST_STREAMED and node not in varying

    return streamed_nodes(
        topological(filter(is_large, nodes), lambda x: filter(is_large, x.inputs))
    )


def _loop(step: Step, initial: Sequence[Node], steps: range) -> list[Node]:
    owner, carries = object(), stand_ins(initial)
    outputs = step(carries, functools.partial(example, owner=owner))
    return close_loop(initial, carries, outputs, owner, steps)


def _saved_carries(node: Node, inputs: Sequence[Node]) -> list[Node]:
    body = node.attrs[1]
    initial, arrays, constants = body.split(inputs)

    def step(carries: list[Node], pick: Callable[[Node], Node]) -> list[Node]:
        return body.graph([*carries, *map(pick, arrays), *constants])[: body.carries] + carries

    found = results(node) if body.saves else _loop(step, initial, body.steps)
    return found[len(found) - body.carries :]


def _pullback(g: dict[int, Node], node: Node, inputs: Sequence[Node], wanted: Any) -> Any:
    """A loop the other way, which carries the cotangents and sums those of the constants."""
    body = node.attrs[1]
    initial, arrays, constants = body.split(inputs)
    saved = _saved_carries(node, inputs)
    watched = [x.dtype in FLOATS for x in initial] + list(wanted[body.carries :])
    of_carries, of_arrays, of_constants = (
        list(compress(*pair)) for pair in zip(body.split(range(len(inputs))), body.split(watched))
    )
    places = of_carries + of_constants + of_arrays

    def step(carries: list[Node], pick: Callable[[Node], Node]) -> list[Node]:
        operands = [*map(pick, saved), *map(pick, arrays), *constants]

        def forward(variables: list[Node]) -> list[Node]:
            replaced = dict(zip(places, variables))
            return body.graph([replaced.get(k, x) for k, x in enumerate(operands)])

        linear = Linearisation(forward, [operands[k] for k in places])
        seeds = {k: pick(x) for k, x in g.items() if k >= body.carries}
        seeds |= zip(of_carries, carries)
        parts = linear.pull([seeds.get(k) for k in range(len(linear.outputs))])
        for k in range(len(of_carries), len(carries)):
            parts[k] = carries[k] + parts[k]
        return parts

    start = [g.get(k) or zeros_like(inputs[k]) for k in of_carries]
    start += [zeros_like(inputs[k]) for k in of_constants]
    found = dict(zip(places, _loop(step, start, body.steps[::-1])))
    return [found.get(k) for k in range(len(inputs))]


def _batch(node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
    body, size = node.attrs[1], batch_size(inputs, batched)
    initial, arrays, constants = body.split(list(zip(inputs, batched)))

    def step(carries: list[Node], pick: Callable[[Node], Node]) -> list[Node]:
        owner = object()
        entries = [(pick(move_axis(x, 0, 1) if marked else x), marked) for x, marked in arrays]
        operands = [*[(x, True) for x in carries], *entries, *constants]
        outputs = body.graph([example(x, owner) if marked else x for x, marked in operands])
        return batch_all(outputs, owner, size)

    start = [x if marked else expand(x, (size, *x.shape)) for x, marked in initial]
    found = _loop(step, start, body.steps)
    return bundle(found[: body.carries] + [move_axis(x, 1, 0) for x in found[body.carries :]])


LOOP = Primitive("scan", Kind.HOST, _on_arrays, _pullback, _batch)
LOOP.in_place = lambda node, *places: node.attrs[1].run(*places)

"""A host step whose graph is built as it runs, for a count that is known only then.

The gradient of a `while_loop` is one: it is a scan over the turns that the loop took.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from fusile._base.dtypes import INEXACT, int64
from fusile._graph.movement import batch_size
from fusile._graph.node import Kind, Node, Primitive
from fusile._graph.sources import bundle, results, several
from fusile._interop.jax.executable import Executable
from fusile._interop.jax.function import Traced, Type, linearisation, tracing, types_of
from fusile._transforms.loop import Steps, looped, on_arrays

Build: TypeAlias = Callable[[int, Sequence[Node]], list[Node]]

COUNTS_REMEMBERED = 32  # by each step


class _Step:
    def __init__(self, build: Build, types: list[Type]) -> None:
        @functools.lru_cache(COUNTS_REMEMBERED)
        def executable(count: int) -> Executable:
            with tracing(types) as inputs:
                return Executable(Traced(inputs, build(count, inputs)))

        self.build, self.executable = build, executable


def deferred(count: Node, build: Build, operands: Sequence[Node], types: list[Type]) -> list[Node]:
    """`build(count, operands)`, whose results have these types whatever the count is."""
    return results(several(DEFERRED, [count, *operands], types, _Step(build, types_of(operands))))


def _run(node: Node, memory: Any, inputs: list[int], outputs: list[int]) -> None:
    executable = node.attrs[1].executable(memory.within(None, inputs[0]).item(int64))
    executable([inputs[1 + k] for k in executable.reads], outputs)


def _pullback(g: dict[int, Node], node: Node, inputs: Sequence[Node], wanted: Any) -> Any:
    (count, *operands), build, seeded = inputs, node.attrs[1].build, list(g)
    places = [k for k, x in enumerate(operands) if wanted[1 + k] and x.dtype in INEXACT]

    def gradients(count: int, given: Sequence[Node]) -> list[Node]:
        linear = linearisation(functools.partial(build, count), given[: -len(seeded)], places)
        seeds = dict(zip(seeded, given[-len(seeded) :]))
        return linear.pull([seeds.get(k) for k in range(len(linear.outputs))])

    types = types_of([operands[k] for k in places])
    found = dict(zip(places, deferred(count, gradients, [*operands, *g.values()], types)))
    return [None, *map(found.get, range(len(operands)))]


def _batch(node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
    """One example after another, since each may have a count of its own."""

    def step(carries: list[Node], pick: Callable[[Node], Node]) -> list[Node]:
        return results(node.with_inputs([pick(x) if m else x for x, m in zip(inputs, batched)]))

    return bundle(looped(step, [], Steps(batch_size(inputs, batched))))


DEFERRED = Primitive("deferred", Kind.HOST, on_arrays, _pullback, _batch, in_place=_run)

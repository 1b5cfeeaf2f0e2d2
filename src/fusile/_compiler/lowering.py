"""Gives each stored node a buffer, and the stage that fills it."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from fusile._base.dtypes import FLOATS
from fusile._compiler import thresholds
from fusile._compiler.inlining import Index, Inliner, Split, access, broadcast, slid_index
from fusile._compiler.ir import SUMMED, Write
from fusile._compiler.placement import Placement, is_tiny_reduction, under_reshapes
from fusile._compiler.products import uncut_axes
from fusile._compiler.simplify import without_units
from fusile._compiler.stage import Access, Affine, Effect, Expressions, LogicalBuffer, Stage, layout
from fusile._graph.indexing import TINY_AXIS, UPDATE
from fusile._graph.movement import EXPAND
from fusile._graph.node import Kind, Node, Shape
from fusile._graph.reductions import SUM, Reduction
from fusile._graph.routine import updated_inputs
from fusile._graph.sliding import OVERLAP_ADD
from fusile._graph.sources import EMPTY, LITERAL, Several

Body = Callable[[Inliner, Index], Effect]


class Lowering:
    def __init__(
        self,
        placement: Placement,
        expressions: Expressions,
        homes: dict[Node, LogicalBuffer],
        protected: set[Node],
        machine: thresholds.Machine,
    ) -> None:
        """`homes` has the inputs. A write never lands in the buffer of a `protected` node."""
        self._placement, self._expressions, self._protected = placement, expressions, protected
        self._machine = machine
        self._results: dict[Node, list[LogicalBuffer]] = {}
        self._last_read = _last_reads(placement)
        self.homes = dict(homes)
        self.stages: list[Stage] = []
        for rank, node in enumerate(placement.order):
            if node in placement.stored and node not in homes:
                self.homes[node] = self._lower(node, rank)

    def _lower(self, node: Node, rank: int) -> LogicalBuffer:
        kind = node.op.kind
        if kind is Kind.RESULT:
            return self._results[node.inputs[0]][node.attrs]
        if kind is Kind.WRITE and not _is_mosaic(node):
            return self._write(node, rank)
        buffer = _buffer_for(node)
        if kind is Kind.WRITE:
            self._mosaic(node, buffer)
        elif kind is Kind.HOST:
            self._host_call(node, buffer)
        elif kind is Kind.MATMUL:
            self._matmul(node, buffer)
        elif isinstance(node.op, Reduction) and not is_tiny_reduction(node):
            return self._reduction(node, node.op, buffer)
        else:
            self._copy(node, buffer, may_use_planes=node not in self._placement.dense)
        return buffer

    def _copy(self, node: Node, buffer: LogicalBuffer, may_use_planes: bool = False) -> None:
        def body(inliner: Inliner, index: Index) -> Effect:
            return Effect(
                Write.STORE, access(buffer, node.shape, index), inliner.value(node, index)
            )

        if node.op is not EMPTY and node.size:
            stage, unrolled = self._unrolled_if_better(node, node.shape, body)
            buffer.planes = unrolled if may_use_planes else 0
            self.stages.append(stage)

    def _reduction(self, node: Node, op: Reduction, buffer: LogicalBuffer) -> LogicalBuffer:
        x = node.inputs[0]

        def body(inliner: Inliner, index: Index) -> Effect:
            write = Write.RUNNING if op.running else Write.REDUCE
            target = access(buffer, node.shape, index)
            term = inliner.value(x, index)
            if op is SUM and term.op == "multiply" and term.dtype in FLOATS:
                term = self._expressions.make(term.op, term.dtype, term.args, SUMMED)
            return Effect(write, target, term, op.combine.name)

        if op.running:
            stage = self._stage(node, x.shape, body, whole=node.attrs)
            along = without_units(x.shape[: node.attrs[0]])
            serial = stage.effects[0].target.indices[len(along)].plain_axis
            self.stages.append(replace(stage, serial=frozenset([serial or 0]), alone=True))
            return buffer
        stage, unrolled = self._unrolled_if_better(node, x.shape, body)
        long_axes = [a for a, n in enumerate(x.shape) if n != 1]
        buffer.planes = sum(a not in node.attrs for a in long_axes[len(long_axes) - unrolled :])
        if buffer.planes == len(buffer.shape):
            buffer.planes = 0
        self.stages.append(stage)
        if not buffer.planes or node not in self._placement.dense:
            return buffer
        self.homes[node], buffer = (
            buffer,
            _buffer_for(node),
        )  # accumulate in planes, then interleave
        self._copy(node, buffer)
        return buffer

    def _write(self, node: Node, rank: int) -> LogicalBuffer:
        x, value, *places = node.inputs
        (axes, mode), old = node.attrs, under_reshapes(x)
        buffer = self.homes.get(old)
        is_last = self._last_read.get(old) == (rank, 0) and old not in self._protected
        if buffer is None or buffer.planes or not is_last:
            buffer = _buffer_for(node)
            self._copy(x, buffer)

        def body(inliner: Inliner, index: Index) -> Effect:
            if node.op is UPDATE:
                target = inliner.window_index(axes, places, index)
            elif node.op is OVERLAP_ADD:
                target = slid_index(axes, index)
            else:
                target = inliner.gather_index(x, axes, places, index)
            place, new = access(buffer, node.shape, target), inliner.value(value, index)
            if mode in ("set", "fill"):
                return Effect(Write.STORE, place, new)
            return Effect(Write.COMBINE, place, new, mode)

        whole = range(value.ndim) if node.op is OVERLAP_ADD else ()
        stage = self._stage(node, value.shape, body, whole=whole)
        indices = stage.effects[0].target.indices
        overlapping: set[int] = set()
        if node.op is UPDATE:
            distinct = set(range(len(stage.extents)))
        elif node.op is OVERLAP_ADD:  # the places of one element of the window differ
            distinct = {i.axes[-1][0] for i in indices if i.axes}
            for (within, gap), (place, step) in (i.axes for i in indices if len(i.axes) == 2):
                if gap * (stage.extents[within] - 1) >= step:
                    overlapping.add(place)
        else:  # two points may pick one element, unless they differ along one of its own axes
            distinct = {i.axes[0][0] for i in indices if len(i.axes) == 1 and not i.values}
        serial = frozenset(range(len(stage.extents))) - distinct
        if serial and self._machine.has_atomics and stage.effects[0].write is Write.COMBINE:
            stage.effects[0] = stage.effects[0]._replace(write=Write.ATOMIC)
        else:
            stage.serial, stage.uncut = serial, frozenset(overlapping)
        self.stages.append(replace(stage, alone=True))
        return buffer

    def _mosaic(self, node: Node, buffer: LogicalBuffer) -> None:
        """Each window is written whole, so that a small one is unrolled."""
        (zeros, windows), rank = node.inputs, len(node.attrs[0])
        lead = node.ndim - rank
        if windows.size != node.size:  # a margin may be left over
            self._copy(zeros, buffer)

        def places_first(items: Sequence[Any]) -> tuple[Any, ...]:
            return (*items[:lead], *items[lead + rank :], *items[lead : lead + rank])

        def body(inliner: Inliner, index: Index) -> Effect:
            target = access(buffer, node.shape, slid_index(node.attrs[0], places_first(index)))
            return Effect(Write.STORE, target, inliner.value(windows, places_first(index)))

        shape = places_first(windows.shape)
        self.stages.append(self._unrolled_if_better(node, shape, body)[0])

    def _matmul(self, node: Node, buffer: LogicalBuffer) -> None:
        a, b = node.inputs
        shape = (*node.shape, a.shape[-1])

        def body(inliner: Inliner, index: Index) -> Effect:
            *batch, row, column, term = index
            left = inliner.value(a, broadcast([*batch, row, term], a.shape))
            right = inliner.value(b, broadcast([*batch, term, column], b.shape))
            product = self._expressions.make("multiply", node.dtype, (left, right))
            return Effect(Write.REDUCE, access(buffer, node.shape, index), product, "add")

        stage = self._stage(node, shape, body, whole=range(len(shape)))
        uncut = frozenset() if self._machine.has_blas else uncut_axes(stage)
        self.stages.append(replace(stage, alone=True, is_matmul=True, uncut=uncut))

    def _host_call(self, node: Node, buffer: LogicalBuffer) -> None:
        outputs = [buffer]
        if isinstance(node.attrs, Several):
            outputs = [
                LogicalBuffer(without_units(shape), dtype, node=node)
                for shape, dtype in node.attrs[0]
            ]
            self._results[node] = outputs
        read = len(node.inputs) - updated_inputs(node)
        for x, output in zip(node.inputs[read:][::-1], outputs[::-1]):
            self._copy(x, output)
        inputs = [self.homes[under_reshapes(x)] for x in node.inputs[:read]]
        self.stages.append(Stage([node], (), [], alone=True, host=(node, inputs, outputs)))

    def _unrolled_if_better(self, node: Node, shape: Shape, body: Body) -> tuple[Stage, int]:
        """Unroll tiny trailing axes, unless they simply continue the axis before them."""
        stage, lengths = self._stage(node, shape, body), without_units(shape)
        count = 0
        while count < len(lengths) - 1 and lengths[-1 - count] <= TINY_AXIS:
            if math.prod(lengths[-1 - count :]) > thresholds.UNROLLED:
                break
            count += 1
        if not count or max(lengths[:-count]) <= TINY_AXIS or _is_flat(stage, count + 1):
            return stage, 0
        return self._stage(node, shape, body, unrolled=count), count

    def _stage(
        self, node: Node, shape: Shape, body: Body, unrolled: int = 0, whole: Sequence[int] = ()
    ) -> Stage:
        """A loop over `shape`. A reshape may split any of its axes that is not `whole`."""
        long_axes = [a for a, n in enumerate(shape) if n != 1]
        looped, fixed = (
            long_axes[: len(long_axes) - unrolled],
            long_axes[len(long_axes) - unrolled :],
        )
        loops = [(a, shape[a]) for a in looped]
        while True:
            extents = tuple(n for _, n in loops)
            splittable = [a not in whole for a, _ in loops]
            inliner = Inliner(self.homes, self._expressions, extents, splittable)
            index = [_joined(loops, a) for a in range(len(shape))]
            effects = []
            try:
                for point in itertools.product(*[range(shape[a]) for a in fixed]):
                    for a, k in zip(fixed, point):
                        index[a] = Affine(constant=k)
                    effects.append(body(inliner, tuple(index)))
            except Split as split:
                axis, inner = split.args
                a, n = loops[axis]
                loops[axis : axis + 1] = [(a, n // inner), (a, inner)]
            else:
                return Stage([node], extents, self._one_for_each_target(effects))

    def _one_for_each_target(self, effects: list[Effect]) -> list[Effect]:
        by_target: dict[Access, Effect] = {}
        for effect in effects:
            if earlier := by_target.get(effect.target):
                values = (earlier.value, effect.value)
                value = self._expressions.make(effect.combine, effect.value.dtype, values)
                effect = effect._replace(value=value)
            by_target[effect.target] = effect
        return list(by_target.values())


def _is_mosaic(node: Node) -> bool:
    """Whether it adds to zeros windows that lie side by side, as pooling's gradient does."""
    if node.op is not OVERLAP_ADD:
        return False
    (x, windows), rank = node.inputs, len(node.attrs[0])
    filler = x.inputs[0] if x.op is EXPAND else x
    sizes = windows.shape[-2 * rank : -rank]
    are_side_by_side = node.attrs[0] == tuple([(size, 1) for size in sizes])
    is_zero = filler.op is LITERAL and not any(filler.attrs)
    return is_zero and are_side_by_side


def _buffer_for(node: Node) -> LogicalBuffer:
    return LogicalBuffer(without_units(node.shape), node.dtype, node=node)


def _joined(loops: list[tuple[int, int]], dimension: int) -> Affine:
    """The index along a dimension that may have been split into several loop axes."""
    own = [axis for axis, (a, _) in enumerate(loops) if a == dimension]
    return Affine(tuple(zip(own, layout(tuple(loops[axis][1] for axis in own)))))


def _is_flat(stage: Stage, count: int) -> bool:
    """Whether the last `count` axes walk through every array as one axis would."""
    last = len(stage.extents) - 1
    accesses = [x.attr for x in stage.values if type(x.attr) is Access]
    for found in accesses + [effect.target for effect in stage.effects]:
        strides = dict(found.flat().axes)
        for axis in range(last - count + 1, last):
            if strides.get(axis, 0) != strides.get(axis + 1, 0) * stage.extents[axis + 1]:
                return False
    return True


def _last_reads(placement: Placement) -> dict[Node, tuple[int, int]]:
    """For each node, the rank of the last stage that reads it, then 0 if only to overwrite it."""
    last: dict[Node, tuple[int, int]] = {}
    for rank, node in reversed(list(enumerate(placement.order))):
        if node not in placement.stored and node not in last:
            continue  # an output that only reshapes another
        for k, x in enumerate(node.inputs):
            if node in placement.stored:
                reader = (rank, int(k > 0 or node.op.kind is not Kind.WRITE))
            else:
                reader = (last[node][0], last[node][1] if under_reshapes(node) is x else 1)
            last[x] = max(last.get(x, reader), reader)
    return last

"""Joins many parts at the call, so that neither their number nor their mix needs a plan.

A chain of writes would be planned anew whenever a part is added, or has other ops behind it than
before. Here each pending part is computed by a small plan of its own, which soon repeats, and a
view of a computed tensor is copied with no node at all.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fusile._backends.memory import Buffer
from fusile._base.devices import CPU
from fusile._base.dtypes import bool_, int64
from fusile._graph.assembly import Layout, assemble
from fusile._graph.elementwise import where
from fusile._graph.indexing import concat, gather
from fusile._graph.movement import move_axis, reshape
from fusile._graph.node import EXPONENTIAL, HISTORY, SYMBOLIC, Node, Shape, mode
from fusile._graph.sources import data
from fusile._graph.stabilise.saved_forms import is_safe_array
from fusile._graph.stabilise.traits import traits_of
from fusile._lazy.evaluation import evaluate, from_array, settle, to_array, to_number
from fusile._tensor.storage import SMALL_PART, TensorBase, base_of, read, values_of

Part = Any  # a tensor or a node

MANY_PARTS = 16  # fewer are joined by kernels, which also do the work behind them
LIGHT_WORK = 128  # in pending nodes: a part with no more behind it is computed by itself


class EagerLayout(Layout):
    """A layout whose gradient is taken apart at once too, unless that has a history of its own."""

    def read(self, whole: Node, shapes: Sequence[Shape]) -> list[Node]:
        if whole.flags or mode.trace is not None or whole.device not in (None, CPU):
            return super().read(whole, shapes)
        array, dtype = to_array(whole), whole.dtype
        mode.allocated += array.nbytes
        return [
            data(Buffer.copy_of(array[place], dtype), shape, dtype, whole.device)
            for place, shape in zip(self.places, shapes)
        ]


def concatenated(parts: Sequence[Part], axis: int) -> Node:
    """Parts of one dtype, joined along an axis in which alone their shapes may differ."""
    if len(parts) >= MANY_PARTS and mode.trace is None:
        if (cuts := _slices_with_history(parts)) and cuts.axis == axis:
            return move_axis(cuts.gather(np.concatenate(cuts.positions())), 0, axis)
        before, places, end = (slice(None),) * axis, [], 0
        for part in parts:
            places.append((*before, slice(end, end := end + part.shape[axis])))
        shape = parts[0].shape
        if node := assembled(parts, EagerLayout((*shape[:axis], end, *shape[axis + 1 :]), places)):
            return node
    return concat(list(map(node_of, parts)), axis)


def stacked(parts: Sequence[Part], axis: int, is_read: bool = False) -> Node:
    """Parts of one shape and dtype, joined along a new axis. See `assembled` for `is_read`."""
    shape, count = parts[0].shape, len(parts)
    if (is_read or count >= MANY_PARTS) and mode.trace is None:
        if cuts := _slices_with_history(parts):
            picked = cuts.gather(np.array(cuts.positions()))
            return move_axis(move_axis(picked, 1, cuts.axis + 1), 0, axis)
        before = (slice(None),) * axis
        places: Any = [(*before, k) for k in range(count)] if axis else range(count)
        layout = EagerLayout((*shape[:axis], count, *shape[axis:]), places)
        if node := assembled(parts, layout, is_read):
            return node
    slab: Shape = (*shape[:axis], 1, *shape[axis:])
    return concat([reshape(node_of(x), slab) for x in parts], axis)


def stacked_rows(parts: Sequence[Any]) -> Node | None:
    """Many rows of one tensor, stacked by a single gather. None for any other parts."""
    cuts = _Cuts.of(parts, int) if len(parts) >= MANY_PARTS else None
    return cuts and cuts.gather(np.array(cuts.items))


def stacked_with_gaps(parts: Sequence[Part], axis: int, fill: Node, is_left: bool) -> Node | None:
    """Parts along a new axis 0 or 1, each filled up to the longest. None as for `assembled`."""
    if mode.trace is not None or fill.flags:
        return None
    lengths, rest = [x.shape[0] for x in parts], parts[0].shape[1:]
    longest = max(lengths)
    spans = [slice(longest - n, longest) if is_left else slice(n) for n in lengths]
    places = [(span, k) if axis else (k, span) for k, span in enumerate(spans)]
    shape = (longest, len(parts)) if axis else (len(parts), longest)
    if (cuts := _slices_with_history(parts)) and cuts.axis == 0 and longest:
        rows = Layout(shape, places, -1).write(np.empty(shape, int64), cuts.positions())
        is_gap = from_array((rows < 0).reshape(*shape, *[1] * len(rest)), bool_)
        return where(is_gap, fill, cuts.gather(np.maximum(rows, 0)))
    return assembled(parts, EagerLayout((*shape, *rest), places, to_number(fill)))


class _Cuts(NamedTuple):
    """Views that each take an index, or each a slice, of the same axis of the same tensor."""

    base: Any
    axis: int
    items: list[Any]

    @classmethod
    def of(cls, parts: Sequence[Any], kind: type) -> _Cuts | None:
        try:
            (base,), steps = {x._base for x in parts}, [step for x in parts for step in x._view]
            (axis,), items = {step.axis for step in steps}, [step.item for step in steps]
        except (AttributeError, ValueError):
            return None
        are_alike = len(items) == len(parts) and set(map(type, items)) == {kind}
        is_usable = isinstance(base, TensorBase) and mode.trace is None
        return cls(base, axis, items) if are_alike and is_usable else None

    def positions(self) -> list[Any]:
        """For each slice, an array of the indices that it takes."""
        return [np.arange(*item.indices(self.base.shape[self.axis])) for item in self.items]

    def gather(self, positions: Any) -> Node:
        return gather(read(self.base), [self.axis], [from_array(positions, int64)])


def _slices_with_history(parts: Sequence[Part]) -> _Cuts | None:
    """If they are gathered, their gradient is one scatter, and not a write for each."""
    base = getattr(parts[0], "_base", None)
    has_history = base is not None and base._node.flags & mode.recording & HISTORY
    return _Cuts.of(parts, slice) if has_history else None


def assembled(parts: Sequence[Part], layout: Layout, is_read: bool = False) -> Node | None:
    """A computed node that has the parts in their places, or None if kernels have to join them.

    They have to in a trace, on a GPU, and where stabilising needs the formulas behind the parts.
    If the parts count as read, as a loader's samples do, it needs those only for extreme values.
    """
    if mode.trace is not None:
        return None
    flags, device, sources = 0, None, _sources(parts)
    for source in (distinct := set(sources)):
        flags |= source.flags
        if source.device is not None and (device := source.device) is not CPU:
            return None
    if flags & SYMBOLIC:
        return None
    if flags & mode.recording & HISTORY and _await_gradients(parts, sources):
        return None
    traits = None
    if flags & mode.recording:
        node = assemble(list(map(node_of, parts)), layout)
        if (traits := traits_of(node)) and traits.is_concentrated and not is_read:
            return None
    else:
        node = data(None, layout.shape, sources[0].dtype, device)
    if any(x.buffer is None for x in distinct):
        sources = _sources(parts := _computed(parts, sources))
    arrays = _arrays(parts, sources)
    if traits and not all(is_safe_array(a) for a, x in zip(arrays, node.inputs) if traits_of(x)):
        return None
    buffer = Buffer(node.nbytes)
    layout.write(buffer.peek(layout.shape, node.dtype), arrays)
    mode.allocated += node.nbytes
    settle(node, buffer)
    return node


def _await_gradients(parts: Sequence[Part], sources: list[Node]) -> bool:
    """Whether parts with a history are best computed in one plan with their gradients.

    They are if most are pending, as a recurrence's outputs are. Ragged ones would share no plan.
    """
    is_ragged = len({x.shape[:1] for x in parts}) > 1
    return not is_ragged and 2 * sum(x.buffer is None for x in sources) > len(parts)


def node_of(part: Part) -> Node:
    return part if type(part) is Node else read(part)


def _sources(parts: Sequence[Part]) -> list[Node]:
    """For each part, the node whose flags, dtype and device it has."""
    return [x if type(x) is Node else (x if x._base is None else x._base)._node for x in parts]


def _arrays(parts: Sequence[Part], sources: list[Node]) -> list[Any]:
    """The values of the parts, which are good only while the parts live and are not written to."""
    arrays, last, whole = [], None, None
    for part, source in zip(parts, sources):
        base = part if part is source or part._base is None else part._base
        if part is not source and base._alias is not None:
            arrays.append(values_of(part))
            continue
        if source is not last:
            last, whole = source, source.buffer.peek(source.shape, source.dtype)
        array = whole
        for step in () if base is part else part._view:
            array = step.of_array(array)
        arrays.append(array)
    return arrays


def _computed(parts: Sequence[Part], sources: list[Node]) -> list[Part]:
    """The parts, with their values. A view's base is computed too, unless little of it is used."""
    used: Counter[Node] = Counter()
    for part, source in zip(parts, sources):
        if source.buffer is None and part is not source and part._base is not None:
            used[source] += math.prod(part.shape)
    ready, pending = [], []
    for part, source in zip(parts, sources):
        if source.buffer is None and (part is source or base_of(part)._alias is None):
            if source in used and SMALL_PART * used[source] < source.size:
                part = source = node_of(part)
            pending.append(source)
        ready.append(part)
    if _are_light(pending):
        for node in pending:
            evaluate([node])
    else:  # as gradients do, they share work whose results had better not all be kept
        evaluate(pending)
    return ready


def _are_light(nodes: list[Node]) -> bool:
    """Whether each has little pending work behind it, besides that of the ones before it."""
    seen: set[Node] = set()
    for root in nodes:
        if root.flags & HISTORY and root.flags & EXPONENTIAL:  # each would save a form of its own
            return False
        stack, most = [root], len(seen) + LIGHT_WORK
        while stack:
            if (node := stack.pop()).inputs and node.buffer is None and node not in seen:
                seen.add(node)
                stack += node.inputs
        if len(seen) > most:
            return False
    return True

"""Joins many parts at the call, so that neither their number nor their mix needs a plan.

A chain of writes would be planned anew whenever a part is added, or has other ops behind it than
before. Here each pending part is computed by a small plan of its own, which soon repeats, and a
view of a computed tensor is copied with no node at all.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from fusile._backends.memory import Buffer
from fusile._base.devices import CPU
from fusile._base.dtypes import int64
from fusile._graph.assembly import Layout, assemble
from fusile._graph.indexing import concat, gather
from fusile._graph.movement import reshape
from fusile._graph.node import HISTORY, SYMBOLIC, Node, Shape, mode
from fusile._graph.sources import data
from fusile._graph.stabilise.saved_forms import is_safe_array
from fusile._graph.stabilise.traits import traits_of
from fusile._runtime.evaluation import evaluate, from_array, settle
from fusile._tensor.storage import SMALL_PART, TensorBase, base_of, read, values_of

Part = Any  # a tensor or a node

MANY_PARTS = 16  # fewer are joined by kernels, which also do the work behind them
LIGHT_WORK = 128  # in pending nodes: a part with no more behind it is computed by itself


def concatenated(parts: Sequence[Part], axis: int) -> Node:
    """Parts of one dtype, joined along an axis in which alone their shapes may differ."""
    if len(parts) >= MANY_PARTS and mode.trace is None:
        before, places, end = (slice(None),) * axis, [], 0
        for part in parts:
            places.append((*before, slice(end, end := end + part.shape[axis])))
        shape = parts[0].shape
        if node := assembled(parts, Layout((*shape[:axis], end, *shape[axis + 1 :]), places)):
            return node
    return concat(list(map(node_of, parts)), axis)


def stacked(parts: Sequence[Part], axis: int, is_read: bool = False) -> Node:
    """Parts of one shape and dtype, joined along a new axis. See `assembled` for `is_read`."""
    shape, count = parts[0].shape, len(parts)
    if (is_read or count >= MANY_PARTS) and mode.trace is None:
        before = (slice(None),) * axis
        places: Any = [(*before, k) for k in range(count)] if axis else range(count)
        layout = Layout((*shape[:axis], count, *shape[axis:]), places)
        if node := assembled(parts, layout, is_read):
            return node
    slab: Shape = (*shape[:axis], 1, *shape[axis:])
    return concat([reshape(node_of(x), slab) for x in parts], axis)


def gathered(parts: Sequence[Any]) -> Node | None:
    """Many rows of one tensor, stacked by a single gather. None for any other parts."""
    if len(parts) < MANY_PARTS or mode.trace is not None:
        return None
    try:
        (base,), steps = {x._base for x in parts}, [step for x in parts for step in x._view]
        (axis,), rows = {step.axis for step in steps}, [step.item for step in steps]
    except (AttributeError, ValueError):  # they are not all cut from one tensor, along one axis
        return None
    if not isinstance(base, TensorBase) or len(rows) != len(parts) or set(map(type, rows)) != {int}:
        return None
    return gather(read(base), [axis], [from_array(np.array(rows), int64)])


def assembled(parts: Sequence[Part], layout: Layout, is_read: bool = False) -> Node | None:
    """A computed node that has the parts in their places, or None if kernels have to join them.

    They have to in a trace, on a GPU, and where stabilising needs the formulas behind the parts.
    If the parts count as read, as a loader's samples do, it needs those only for extreme values.
    Parts that are mostly pending and have a history are best computed along with their gradients.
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
    if flags & mode.recording & HISTORY and 2 * sum(x.buffer is None for x in sources) > len(parts):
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
        if root.flags & HISTORY:  # what its gradient needs would be stored, part by part
            return False
        stack, most = [root], len(seen) + LIGHT_WORK
        while stack:
            if (node := stack.pop()).inputs and node.buffer is None and node not in seen:
                seen.add(node)
                stack += node.inputs
        if len(seen) > most:
            return False
    return True

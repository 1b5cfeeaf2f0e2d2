"""Keeps tensors that nobody reads from holding more memory than their values would take.

A pending result holds all that it is made from. So each time that enough has been allocated, the
tensors that have stayed pending since the time before are looked at, and computed if that frees
memory. When that happens depends on the program alone.
"""

from __future__ import annotations

import sys
import threading
import weakref
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from fusile._graph.node import HISTORY, SYMBOLIC, Node, mode, topological
from fusile._graph.sources import detach, is_leaf
from fusile._lazy.evaluation import evaluate
from fusile._tensor.tracing import jit_trace
from fusile._tensor.views import Detached

if TYPE_CHECKING:
    from fusile._tensor.tensor import Tensor

BYTES_BETWEEN_SWEEPS = 1 << 25
RESULTS_BETWEEN_SWEEPS = 1 << 15
NODE_BYTES = 256  # about what a pending op takes
LEAST_FREED = 1 << 14  # in bytes


class _Watched(threading.local):
    def __init__(self) -> None:
        self.old: list[weakref.ref[Tensor]] = []  # those that were there at the last sweep


_watched = _Watched()


def sweep() -> None:
    old, young, mode.allocated, mode.results = _watched.old, mode.results, 0, []
    if jit_trace() is not None:  # whose tensors hold no memory, and may have symbolic sizes
        return
    mode.written = {k: x for k, x in mode.written.items() if x() is not None}
    _watched.old = [x for x in young if x() is not None]
    for reference in old:
        tensor = None  # or it would count as a name
        is_out_of_reach = _is_only_seen_detached(reference)
        if (tensor := reference()) is None or tensor._base is not None:
            continue
        if is_out_of_reach:
            tensor._node = detach(tensor._node)
        if tensor._node.buffer is None and _holds_more_than_it_takes(tensor._node):
            evaluate([tensor._node])
        if tensor._node.inputs and tensor._node.flags & HISTORY:  # its name may yet be dropped
            _watched.old.append(reference)


def _holds_more_than_it_takes(node: Node) -> bool:
    if node.flags & SYMBOLIC:
        return False
    behind = topological([node], lambda x: x.inputs)
    held = sum(NODE_BYTES if x.buffer is None else x.nbytes for x in behind)
    return held > 2 * node.nbytes + LEAST_FREED


def live_views(base: Tensor) -> list[Tensor]:
    views = [reference() for reference in list((base._views or {}).values())]
    return [view for view in views if view is not None and view._base is base]


def _is_only_seen_detached(reference: weakref.ref[Any]) -> bool:
    """Whether a result's history is out of reach, as after `results.append(model(x).detach())`."""
    if (base := reference()) is None or base._base is not None or is_leaf(base._node):
        return False
    views = live_views(base) if base._node.flags & HISTORY else []
    del base
    is_unnamed = bool(views) and _references(views[0]) == _FROM_ONE_VIEW + len(views) - 1
    return is_unnamed and all(type(x._view[0]) is Detached for x in views)


def _references(view: Any) -> int:
    return sys.getrefcount(view._base)


_FROM_ONE_VIEW = _references(SimpleNamespace(_base=object()))

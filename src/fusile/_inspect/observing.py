"""A scope in which an observer runs each plan."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fusile._graph.growth import streamed_nodes
from fusile._graph.node import SYMBOLIC, Node, changed_mode, topological
from fusile._graph.sources import EMPTY
from fusile._lazy.evaluation import evaluate
from fusile._tensor.tensor import Tensor


@contextmanager
def observing(observer: Callable[..., None]) -> Iterator[None]:
    """Results that were asked for inside, and not read, are computed before it ends."""
    earlier = {id(node): node for node in _pending()}
    with changed_mode(observer=observer):
        yield
        evaluate(_final([node for node in _pending() if id(node) not in earlier]))


def _pending() -> list[Node]:
    """Asking the collector is slow, but costs nothing while nobody observes."""
    tensors = [x for x in gc.get_objects() if issubclass(type(x), Tensor)]
    nodes = dict.fromkeys(x._node for x in tensors if getattr(x, "_base", x) is None)
    return [x for x in nodes if x.buffer is None and x.op is not EMPTY and not x.flags & SYMBOLIC]


def _final(nodes: list[Node]) -> list[Node]:
    """Those that nothing else has used, directly or through their forms."""
    order = topological(nodes, lambda node: [x for x in node.inputs if x.buffer is None])
    skipped = {x for node in order for x in node.inputs} | streamed_nodes(order)
    return [node for node in nodes if node not in skipped and node.forms is None]

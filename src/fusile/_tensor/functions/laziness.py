"""Controlling when tensors are computed, and where gradients stop."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, ValuesView
from typing import TYPE_CHECKING, Any

from fusile._base.devices import in_use
from fusile._graph.node import SYMBOLIC
from fusile._graph.sources import detach
from fusile._lazy.evaluation import evaluate
from fusile._runtime.devices import gpu
from fusile._tensor.functions.arguments import Operand
from fusile._tensor.operands import as_node
from fusile._tensor.storage import TensorBase, base_of, read, wrap
from fusile._tensor.tracing import jit_trace

if TYPE_CHECKING:
    from fusile._tensor.tensor import Tensor


def _tensors_in(tree: Any) -> Iterator[Any]:
    if isinstance(tree, TensorBase):
        yield tree
    elif isinstance(tree, list | tuple | Mapping | Iterator | ValuesView):
        for item in tree.values() if isinstance(tree, Mapping) else tree:
            yield from _tensors_in(item)


def eval(*tensors: Any) -> None:
    """Compute these tensors together. They may be nested in lists, tuples and dictionaries."""
    nodes = dict.fromkeys(read(base_of(x)) for x in _tensors_in(tensors))
    if jit_trace() is not None:  # whose recording is computed as a whole
        return
    evaluate([node for node in nodes if not node.flags & SYMBOLIC])
    for device in in_use and in_use & {node.device for node in nodes}:
        gpu(device).wait()


def stop_gradient(x: Operand, /) -> Tensor:
    """A copy that gradients do not pass through."""
    return wrap(detach(as_node("stop_gradient", x)))

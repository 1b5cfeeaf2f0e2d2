"""The scope in which `vmap` or `scan` runs a function once, on behalf of every example."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from fusile._base.errors import TraceError, error
from fusile._graph.batching import example
from fusile._graph.node import Node, changed_mode, mode
from fusile._tensor import storage

if TYPE_CHECKING:
    from fusile._tensor.tensor import Tensor


class Examples:
    """Inside it, tensors from outside can be read but not changed."""

    def __init__(self, op: str, size: int) -> None:
        self.op, self.size, self.outer = op, size, mode.trace

    def inside(self) -> AbstractContextManager[None]:
        return changed_mode(trace=self)

    def outside(self) -> AbstractContextManager[None]:
        return changed_mode(trace=self.outer)

    def pick(self, x: Node) -> Node:
        """The current entry along the first axis."""
        return example(x, self)

    def note(self, tensor: Tensor) -> None:
        """Its own tensors need no record."""

    def read(self, base: Tensor) -> Node:
        with self.outside():
            return storage.read(base)

    def write(self, base: Tensor, node: Node) -> None:
        message = "the function cannot change a tensor from outside it; return the value instead"
        raise error(TraceError, self.op, message)

    def load(self, cells: dict[Any, Any], key: Any) -> Any:
        with self.outside():
            return storage.load(cells, key)

    def store(self, cells: dict[Any, Any], key: Any, value: Any) -> None:
        with self.outside():
            storage.store(cells, key, value)

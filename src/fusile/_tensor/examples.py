"""The scope in which `vmap` or a loop runs a function once, on behalf of every example or step."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from fusile._base.errors import TraceError, error
from fusile._graph.batching import example
from fusile._graph.node import Node, Shape, changed_mode, mode
from fusile._tensor import storage
from fusile._tensor.tracing import jit_trace

if TYPE_CHECKING:
    from fusile._tensor.tensor import Tensor


class Examples:
    """Inside it, tensors from outside can be read but not changed."""

    def __init__(self, op: str, size: int) -> None:
        self.op, self.size, self.outer = op, size, mode.trace
        self.jit = jit_trace()
        self.checks: list[Node] = []  # see `checks.py`

    def inside(self) -> AbstractContextManager[None]:
        return changed_mode(trace=self)

    def outside(self) -> AbstractContextManager[None]:
        return changed_mode(trace=self.outer)

    def pick(self, x: Node) -> Node:
        """The current entry along the first axis."""
        return example(x, self)

    def random_bits(self, draw: Callable[[Shape], Node], shape: Shape) -> Node:
        """What `draw(shape)` stands for in here: each example has its own stretch of the stream."""
        with self.outside():
            return self.pick(draw((self.size, *shape)))

    def read(self, base: Tensor) -> Node:
        with self.outside():
            return storage.read(base)

    def rebind(self, tensor: Tensor) -> None:
        if tensor._trace is not self:
            self.write(tensor, storage.read(tensor))

    def write(self, base: Tensor, node: Node) -> None:
        message = "the function cannot change a tensor from outside it; return the value instead"
        raise error(TraceError, self.op, message)

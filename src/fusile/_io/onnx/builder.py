"""Collects ONNX nodes.

Note [Sizes are constants]: a size goes into a constant, never into an attribute, and no rule picks
its nodes by a size that may be the batch's. Graphs for two batch sizes then have equal nodes, and
`batching` has only their constants to compare.
"""

import functools
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from onnx import AttributeProto, TensorProto, helper

from fusile._base.dtypes import DType, bfloat16, int64
from fusile._graph.node import Node
from fusile._graph.sources import LITERAL, literal_value
from fusile._tensor.live import current

Dimension: TypeAlias = int | str | None  # a length, its name, or nothing if it is not known


class Constant(NamedTuple):
    array: Any
    site: Any  # the user's line
    label: str | None = None  # the name of a parameter or a buffer


class Inexpressible(Exception):
    """ONNX has nothing for a node. The argument, if any, says more."""


class Builder:
    """`b.Add(x, y)` adds a node and gives the name of its result. Lists stand for int64 vectors.

    `b[node]` is the name of a graph's node once it is lowered. ONNX's nodes are called steps.
    """

    def __init__(self, prefix: str = "/") -> None:
        self.steps: list[Any] = []
        self.constants: dict[str, Constant] = {}
        self.names: dict[Node, Any] = {}  # a list of them for a node with several results
        self.sites: dict[str, Any] = {}  # the user's line for each name
        self.site: Any = None  # and for the next
        self._prefix = prefix

    def __getattr__(self, op: str) -> Callable[..., str]:
        return functools.partial(self.one, op)

    def __getitem__(self, node: Node) -> Any:
        return self.names[node]

    def fresh(self, hint: str) -> str:
        name = f"{self._prefix}{hint}_{len(self.sites)}"
        self.sites[name] = self.site
        return name

    def one(self, op: str, *inputs: Any, **attributes: Any) -> str:
        return self.several(op, 1, *inputs, **attributes)[0]

    def several(self, op: str, count: int, *inputs: Any, **attributes: Any) -> list[str]:
        names = [x if type(x) is str else self.constant(x) for x in inputs]
        outputs = [self.fresh(op) for _ in range(count)]
        self.steps.append(helper.make_node(op, names, outputs, **attributes))
        return outputs

    def constant(self, value: Any, dtype: DType = int64, label: str | None = None) -> str:
        name = self.fresh("constant")
        self.constants[name] = Constant(np.asarray(value, dtype), self.site, label)
        return name

    def cast(self, x: str, old: DType, new: DType) -> str:
        return x if old is new else self.Cast(x, to=type_code(new))

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        return self.Reshape(x, shape, allowzero=1)

    def permute(self, x: str, order: Iterable[int]) -> str:
        order = list(order)
        return x if order == sorted(order) else self.Transpose(x, perm=order)

    def range(self, length: int, step: int = 1) -> str:
        return self.Range(0, length * step, step)

    @contextmanager
    def subgraph(self) -> Iterator[list[Any]]:
        """Nodes go into the list that it gives. Constants stay with the outermost graph."""
        outer, self.steps = self.steps, []
        try:
            yield self.steps
        finally:
            self.steps = outer


def number_in(node: Node) -> Any:
    """The value of a scalar or a literal."""
    return literal_value(node) if node.op is LITERAL else current(node.attrs)


def type_code(dtype: DType) -> int:
    return TensorProto.BFLOAT16 if dtype == bfloat16 else helper.np_dtype_to_tensor_dtype(dtype)


def value_info(name: str, dtype: DType, shape: Sequence[Dimension]) -> Any:
    return helper.make_tensor_value_info(name, type_code(dtype), shape)


def _bodies(step: Any) -> list[Any]:
    return [x.g for x in step.attribute if x.type == AttributeProto.GRAPH]


def flattened(steps: Iterable[Any]) -> Iterator[Any]:
    """The nodes, each after those in its subgraphs."""
    for step in steps:
        for body in _bodies(step):
            yield from flattened(body.node)
        yield step


def needed_for(steps: list[Any], outputs: Iterable[str], given: Container[str] = ()) -> set[str]:
    """The names that lead to `outputs`, if the values that are `given` need not be computed."""
    needed = set(outputs)
    for step in reversed(list(flattened(steps))):
        if any(name in needed and name not in given for name in step.output):
            needed.update(step.input, [x.name for body in _bodies(step) for x in body.output])
    return needed


def pruned(
    steps: list[Any], outputs: Iterable[str], given: Container[str] = ()
) -> tuple[list[Any], set[str]]:
    """The nodes that lead to `outputs`, and the names that they use. Subgraphs change in place."""
    needed = needed_for(steps, outputs, given)

    def is_kept(step: Any) -> bool:
        return any(name in needed and name not in given for name in step.output)

    for body in [body for step in flattened(steps) for body in _bodies(step)]:
        for k in reversed(range(len(body.node))):
            if not is_kept(body.node[k]):
                del body.node[k]
    return list(filter(is_kept, steps)), needed

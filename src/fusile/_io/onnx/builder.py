"""Collects ONNX nodes.

A size may be symbolic, so it goes into a node's inputs and never into its attributes. The nodes
that compute sizes are kept apart, and come first in the outermost graph.
"""

import functools
import operator
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from onnx import AttributeProto, TensorProto, helper

from fusile._base.dtypes import DType, bfloat16, int64
from fusile._graph.dims import Dim
from fusile._graph.node import Node
from fusile._graph.sources import LITERAL, SCALAR, literal_value
from fusile._tensor.live import Live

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

    def __init__(self) -> None:
        self.steps: list[Any] = []
        self.sizing: list[Any] = []  # the steps that compute sizes
        self.symbols: dict[int, Callable[[], str]] = {}  # what computes each, by its atom's number
        self.constants: dict[str, Constant] = {}
        self.names: dict[Node, Any] = {}  # a list of them for a node with several results
        self.definitions: dict[Node, Node] = {}  # what a stand-in or a scalar is computed by
        self.sites: dict[str, Any] = {}  # the user's line for each name
        self.site: Any = None  # and for the next
        self._sizes: dict[Any, str] = {}  # by terms

    def __getattr__(self, op: str) -> Callable[..., str]:
        return functools.partial(self.one, op)

    def __getitem__(self, node: Node) -> Any:
        return self.names[node]

    def fresh(self, hint: str) -> str:
        name = f"/{hint}_{len(self.sites)}"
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
        if isinstance(value, Dim):
            return self.cast(self.size(value), int64, dtype)
        if isinstance(value, list | tuple) and any(isinstance(n, Dim) for n in value):
            return self._sized(
                tuple([(n.terms,) if isinstance(n, Dim) else n for n in value]), self._vector, value
            )
        name = self.fresh("constant")
        self.constants[name] = Constant(np.asarray(value, dtype), self.site, label)
        return name

    def size(self, x: Any) -> str:
        """A size, as an int64 with no axes."""
        return self._sized(x.terms, self._polynomial, x) if isinstance(x, Dim) else self.constant(x)

    def _sized(self, key: Any, build: Callable[[Any], str], x: Any) -> str:
        if key not in self._sizes:
            with self.subgraph(self.sizing):
                self._sizes[key] = build(x)
        return self._sizes[key]

    def _vector(self, sizes: Sequence[Any]) -> str:
        parts = [self.Unsqueeze(n, [0]) if isinstance(n, Dim) else [n] for n in sizes]
        return self.Concat(*parts, axis=0)

    def _polynomial(self, x: Dim) -> str:
        (monomial, n), *others = x.terms
        if others or n != 1 or len(monomial) > 1:
            terms = [
                [x.symbols.polynomial({(k,): 1}) for k in monomial] + [n] * (n != 1 or not monomial)
                for monomial, n in x.terms
            ]
            products = [functools.reduce(self.Mul, map(self.size, term)) for term in terms]
            return functools.reduce(self.Add, products)
        function, operands = x.symbols.atoms[monomial[0]][:2]
        if function is None:
            return self.symbols[monomial[0]]()
        a, b = map(self.size, operands)
        if function is operator.floordiv:  # Div alone would round towards zero
            if isinstance(operands[1], Dim):  # a zero could crash a runtime
                b = self.Where(self.Equal(b, 0), 1, b)
            return self.Div(self.Sub(a, self.Mod(a, b)), b)
        return self.Min(a, b) if function is min else self.Max(a, b)

    def cast(self, x: str, old: DType, new: DType) -> str:
        return x if old is new else self.Cast(x, to=type_code(new))

    def reshape(self, x: str, shape: Sequence[int] | str) -> str:
        return self.Reshape(x, shape, allowzero=1)

    def permute(self, x: str, order: Iterable[int]) -> str:
        order = list(order)
        return x if order == sorted(order) else self.Transpose(x, perm=order)

    def range(self, length: int, step: int = 1) -> str:
        return self.Range(0, length * step, step)

    @contextmanager
    def subgraph(self, steps: list[Any] | None = None) -> Iterator[list[Any]]:
        """Nodes go into the list that it gives. Constants stay with the outermost graph."""
        outer, self.steps = self.steps, [] if steps is None else steps
        try:
            yield self.steps
        finally:
            self.steps = outer


def number_in(node: Node) -> Any:
    """The value of a scalar or a literal, which may be a symbolic size."""
    return literal_value(node).item() if node.op is LITERAL else node.attrs


def is_number(node: Node) -> bool:
    """False for a scalar that Python computes from the sizes."""
    return node.op is LITERAL or (node.op is SCALAR and type(node.attrs) is not Live)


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

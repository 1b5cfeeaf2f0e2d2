"""Primitives without inputs, and those that only pass a value on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fusile._base.dtypes import DType, float32, int64
from fusile._graph.node import (
    EXPONENTIAL,
    HISTORY,
    PRIMITIVES,
    SYMBOLIC,
    Kind,
    Node,
    Primitive,
    Shape,
    mode,
)


def _unavailable(node: Node, *arrays: Any) -> Any:
    raise AssertionError(f"{node} is given a value, never computed")


def literal_value(node: Node) -> Any:
    return np.frombuffer(node.attrs, node.dtype)[0]


DATA = Primitive("data", Kind.SOURCE, _unavailable)
PLACEHOLDER = Primitive("placeholder", Kind.SOURCE, _unavailable)
# A scalar reaches a kernel as an argument. A literal is part of its code.
SCALAR = Primitive("scalar", Kind.SOURCE, _unavailable)
LITERAL = Primitive("literal", Kind.SOURCE, literal_value)
IOTA = Primitive("iota", Kind.SOURCE, lambda node: np.arange(node.shape[0]))
EMPTY = Primitive("empty", Kind.SOURCE, lambda node: np.zeros(node.shape, node.dtype))


def data(buffer: Any, shape: Shape, dtype: DType, device: str | None = None) -> Node:
    node = Node(DATA, (), shape, dtype)
    node.buffer, node.device = buffer, device
    return node


def placeholder(shape: Shape, dtype: DType, flags: int = 0, device: str | None = None) -> Node:
    """A node that has a type and no value, on which a function is traced."""
    node = Node(PLACEHOLDER, (), shape, dtype)
    node.flags, node.device = flags | SYMBOLIC, device
    return node


def scalar(value: Any, dtype: DType) -> Node:
    """A node for a Python number that `dtype` can hold, which a kernel takes as an argument.

    Half floats are made by a cast.
    """
    return Node(SCALAR, (), (), dtype, value)


def literal(value: Any, dtype: DType) -> Node:
    # Bytes, because -0.0 == 0.0 and nan != nan would confuse the plan cache.
    """A node for a constant, which becomes part of a kernel's code."""
    return Node(LITERAL, (), (), dtype, dtype.type(value).tobytes())


def iota(length: int) -> Node:
    return Node(IOTA, (), (length,), int64)


def empty(shape: Shape, dtype: DType) -> Node:
    """A node with arbitrary elements, all of which are about to be overwritten."""
    return Node(EMPTY, (), shape, dtype)


def _batch_alias(node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
    shape = inputs[batched.index(True)].shape
    inputs = [
        x if x.shape == shape else Node(PRIMITIVES["expand"], (x,), shape, x.dtype) for x in inputs
    ]
    return Node(node.op, tuple(inputs), shape, node.dtype, node.attrs)


def _alias(name: str, pullback: Any) -> Primitive:
    return Primitive(name, Kind.ALIAS, lambda node, x: x, pullback, _batch_alias)


# Passes a value and its gradient on, with flags of its own.
IDENTITY = _alias("identity", lambda g, node, inputs, wanted: [g])
# Where a gradient is collected. For `backward()`, attrs is a weak reference to the tensor.
VARIABLE = _alias("variable", lambda g, node, inputs, wanted: [g])
DETACH = _alias("detach", lambda g, node, inputs, wanted: [None])
# The first input's value, with the gradient going to the second.
REDIRECT = _alias("redirect", lambda g, node, inputs, wanted: [None, g])
# The first input. The second is the same number, by a formula whose form stabilising can take.
TWINNED = _alias("twinned", lambda g, node, inputs, wanted: [g, None])


def variable(x: Node, flag: int, owner: Any = None) -> Node:
    node = Node(VARIABLE, (x,), x.shape, x.dtype, owner)
    node.flags = node.flags & ~EXPONENTIAL | flag  # a form would lead around it
    return node


def is_leaf(node: Node) -> bool:
    """Whether `backward()` stops here."""
    return node.op is VARIABLE and node.attrs is not None


def identity(x: Node) -> Node:
    return Node(IDENTITY, (x,), x.shape, x.dtype)


def detach(x: Node) -> Node:
    node = Node(DETACH, (x,), x.shape, x.dtype)
    node.flags &= ~HISTORY
    return node


def redirect(value: Node, history: Node) -> Node:
    return Node(REDIRECT, (detach(value), history), value.shape, value.dtype)


def _batch_result(node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
    (group,) = inputs
    return (group.inputs if group.op is _BUNDLE else results(group))[node.attrs]


# The cotangent of a node with several results is a dictionary, by position.
RESULT = Primitive(
    "result",
    Kind.RESULT,
    lambda node, values: values[node.attrs],
    lambda g, node, inputs, wanted: [{node.attrs: g}],
    _batch_result,
)


def several(
    op: Primitive, inputs: Sequence[Node], types: Sequence[tuple[Shape, DType]], attrs: Any = None
) -> Node:
    """A node with one result for each of `types`. Its attrs are `(types, attrs)`."""
    return Node(op, tuple(inputs), (), float32, Several((tuple(types), attrs)))


class Several(tuple[tuple[tuple[Shape, DType], ...], Any]):
    """The attrs of a node that has several results."""


def result_dtypes(attrs: Any) -> tuple[DType, ...] | None:
    """The dtypes of the results of a node with these attrs, or None if it has only one."""
    return tuple([dtype for _, dtype in attrs[0]]) if type(attrs) is Several else None


def results(node: Node) -> list[Node]:
    return [
        Node(RESULT, (node,), shape, dtype, k) for k, (shape, dtype) in enumerate(node.attrs[0])
    ]


_BUNDLE = Primitive("bundle", Kind.ALIAS, _unavailable)


def bundle(nodes: Sequence[Node]) -> Node:
    """Makes separate nodes the several results of one, as a batching rule may have to return."""
    return Node(_BUNDLE, tuple(nodes), (), float32)


def unaliased(node: Node) -> Node:
    """The node beneath any aliases that pass on both its value and all of its history."""
    while (node.op is IDENTITY or (node.op is VARIABLE and not is_leaf(node))) and node.inputs:
        if node.hooks or (node.flags ^ node.inputs[0].flags) & HISTORY & mode.recording:
            break
        node = node.inputs[0]
    return node

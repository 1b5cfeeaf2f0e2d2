"""The record for a primitive that LAPACK computes between kernels, through `numpy.linalg`.

Some also have a formula for small matrices, which the CPU compiles in place of the call.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fusile._base.dtypes import DType, float32, float64
from fusile._graph.elementwise import EQUAL, broadcast_shapes, cast, where
from fusile._graph.failures import Failure
from fusile._graph.movement import pad_batched, positions
from fusile._graph.node import Kind, Node, Primitive, Shape, changed_mode, topological
from fusile._graph.sources import Several, placeholder, several

SMALL_MATRIX = 8  # the most rows or columns. A class of sizes ends here too


class LinAlgError(np.linalg.LinAlgError):
    """A matrix is singular or not positive definite, or cannot be factorised."""


class Call(NamedTuple):
    op: str  # the function that the user called, for errors
    options: tuple[Any, ...]


def call_of(node: Node) -> Call:
    return node.attrs[1] if isinstance(node.attrs, Several) else node.attrs


def stack_shape(node: Node) -> Shape:
    """The leading axes of a call's operands, broadcast together."""
    return broadcast_shapes(node.op.name, *[x.shape[:-2] for x in node.inputs])


class Unrolled(NamedTuple):
    """A call on one matrix of each operand, with a node for each element, in NumPy arrays."""

    operands: list[Any]  # of placeholders
    is_accepted: Node | None  # None if the op refuses no matrix
    results: list[Any]
    order: list[Node]  # all its nodes, each after its inputs


class LapackOp(Primitive):
    """Works on stacks of matrices of single or double precision, whose leading axes broadcast.

    function(*arrays, *options) computes it, and raises `LinAlgError` if there is a `problem`.
    shapes(*matrix_shapes, *options) lists the shapes of the results for one matrix.
    vjp(g, node, *inputs) gives the cotangent of each input.
    dtypes has, for each result, a function of the inputs' dtype, unless it is that dtype.
    small(*matrices) is its formula for small real matrices: see `small_matrices.py`.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        shapes: Callable[..., list[Shape]],
        vjp: Callable[..., Sequence[Node | None]],
        problem: str = "has NaN or inf, or its factorisation does not converge",
        dtypes: Sequence[Callable[[DType], DType] | None] = (),
        small: Callable[..., tuple[Any, ...]] | None = None,
    ) -> None:
        def pullback(g: Any, node: Node, inputs: Sequence[Node], wanted: Any) -> Any:
            return vjp(g, node, *inputs)

        super().__init__(name, Kind.HOST, self._reference, pullback, self._batch)
        self.function, self.shapes, self.problem, self.dtypes = function, shapes, problem, dtypes
        self.small = small

    def __call__(self, op: str, inputs: Sequence[Node], *options: Any) -> Node:
        batch = broadcast_shapes(op, *[x.shape[:-2] for x in inputs])
        shapes = self.shapes(*[x.shape[-2:] for x in inputs], *options)
        dtype, rules = inputs[0].dtype, itertools.zip_longest(shapes, self.dtypes)
        types = [(batch + shape, rule(dtype) if rule else dtype) for shape, rule in rules]
        if len(types) > 1:
            return several(self, inputs, types, Call(op, options))
        return Node(self, tuple(inputs), *types[0], Call(op, options))

    def unrolls(self, shapes: Sequence[Shape], dtype: DType) -> bool:
        """Whether the formula for small matrices serves operands of these shapes."""
        fits = all(0 not in x and max(x[-2:]) <= SMALL_MATRIX for x in shapes)
        return self.small is not None and dtype in (float32, float64) and fits

    def is_small(self, node: Node) -> bool:
        return self.unrolls([x.shape for x in node.inputs], node.inputs[0].dtype)

    def unrolled(self, shapes: tuple[Shape, ...], dtype: DType) -> Unrolled:
        """The formula for small matrices, on one of each of these shapes."""
        return _unrolled(self, shapes, dtype)

    def failure(self, node: Node, place: Sequence[Any]) -> Failure:
        """The error for the matrix at this index of the first operand's stack."""
        which = f"matrix {list(map(int, place))} in the stack" if place else "the matrix"
        message = f"{which} of shape {node.inputs[0].shape} {self.problem}"
        return Failure(node.site, LinAlgError, call_of(node).op, message)

    def _batch(self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        ndim = max(x.ndim - marked for x, marked in zip(inputs, batched))
        lined_up = [pad_batched(x, ndim) if marked else x for x, marked in zip(inputs, batched)]
        op, options = call_of(node)
        return self(op, lined_up, *options)

    def _reference(self, node: Node, *arrays: Any) -> Any:
        options = call_of(node).options
        try:
            return self.function(*arrays, *options)
        except np.linalg.LinAlgError:
            raise self.failure(node, self._first_failure(arrays, options)) from None

    def _first_failure(self, arrays: Sequence[Any], options: Sequence[Any]) -> tuple[int, ...]:
        """The index, in the first operand's stack, of the first matrix that LAPACK refuses."""
        others = [np.zeros(x.shape[-2:], x.dtype) for x in arrays[1:]]
        for place in np.ndindex(arrays[0].shape[:-2]):
            try:
                self.function(arrays[0][place], *others, *options)
            except np.linalg.LinAlgError:
                return place
        return ()


@functools.cache
def _unrolled(op: LapackOp, shapes: tuple[Shape, ...], dtype: DType) -> Unrolled:
    def converted(matrix: Any, to: DType) -> Any:
        each = np.frompyfunc(lambda x: cast(x, to) if x.dtype.kind == "f" else x, 1, 1)
        return np.asarray(each(matrix))

    assert op.small
    with changed_mode(recording=0):
        elements = [[placeholder((), dtype) for _ in range(math.prod(x))] for x in shapes]
        operands = [np.array(x).reshape(shape) for x, shape in zip(elements, shapes)]
        is_accepted, *found = op.small(*[converted(x, float64) for x in operands])
        found = [converted(x, dtype) for x in found]
    roots = filter(None, [is_accepted, *[x for matrix in found for x in matrix.flat]])
    return Unrolled(operands, is_accepted, found, topological(roots, lambda x: x.inputs))


def finite(a: Any) -> Any:
    """`a`, unless it has a NaN or an infinity, on which LAPACK's iterations may never end."""
    if not np.isfinite(a).all():
        raise np.linalg.LinAlgError
    return a


def on_diagonal(shape: Shape) -> Node:
    return EQUAL(positions(shape[-2:], 0), positions(shape[-2:], 1))


def triangle(x: Node, upper: bool) -> Node:
    """`x`, with zeros outside one triangle."""
    row, column = positions(x.shape[-2:], 0), positions(x.shape[-2:], 1)
    return where(row <= column if upper else column <= row, x, 0)

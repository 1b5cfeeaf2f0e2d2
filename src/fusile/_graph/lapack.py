"""The record for a primitive that LAPACK computes between kernels, through `numpy.linalg`."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fusile._base.dtypes import DType
from fusile._graph.elementwise import EQUAL, broadcast_shapes, where
from fusile._graph.failures import Failure
from fusile._graph.movement import pad_batched, positions
from fusile._graph.node import Kind, Node, Primitive, Shape
from fusile._graph.sources import Several, several


class LinAlgError(np.linalg.LinAlgError):
    """A matrix is singular or not positive definite, or cannot be factorised."""


class Call(NamedTuple):
    op: str  # the function that the user called, for errors
    options: tuple[Any, ...]


def call_of(node: Node) -> Call:
    return node.attrs[1] if isinstance(node.attrs, Several) else node.attrs


class LapackOp(Primitive):
    """Works on stacks of matrices of single or double precision, whose leading axes broadcast.

    function(*arrays, *options) computes it, and raises `LinAlgError` if there is a `problem`.
    shapes(*matrix_shapes, *options) lists the shapes of the results for one matrix.
    vjp(g, node, *inputs) gives the cotangent of each input.
    dtypes has, for each result, a function of the inputs' dtype, unless it is that dtype.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        shapes: Callable[..., list[Shape]],
        vjp: Callable[..., Sequence[Node | None]],
        problem: str = "has NaN or inf, or its factorisation does not converge",
        dtypes: Sequence[Callable[[DType], DType] | None] = (),
    ) -> None:
        def pullback(g: Any, node: Node, inputs: Sequence[Node], wanted: Any) -> Any:
            return vjp(g, node, *inputs)

        super().__init__(name, Kind.HOST, self._reference, pullback, self._batch)
        self.function, self.shapes, self.problem, self.dtypes = function, shapes, problem, dtypes

    def __call__(self, op: str, inputs: Sequence[Node], *options: Any) -> Node:
        batch = broadcast_shapes(op, *[x.shape[:-2] for x in inputs])
        shapes = self.shapes(*[x.shape[-2:] for x in inputs], *options)
        dtype, rules = inputs[0].dtype, itertools.zip_longest(shapes, self.dtypes)
        types = [(batch + shape, rule(dtype) if rule else dtype) for shape, rule in rules]
        if len(types) > 1:
            return several(self, inputs, types, Call(op, options))
        return Node(self, tuple(inputs), *types[0], Call(op, options))

    def _batch(self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        ndim = max(x.ndim - marked for x, marked in zip(inputs, batched))
        lined_up = [pad_batched(x, ndim) if marked else x for x, marked in zip(inputs, batched)]
        op, options = call_of(node)
        return self(op, lined_up, *options)

    def _reference(self, node: Node, *arrays: Any) -> Any:
        op, options = call_of(node)
        try:
            return self.function(*arrays, *options)
        except np.linalg.LinAlgError:
            shape, place = arrays[0].shape, self._first_failure(arrays, options)
            which = f"matrix {list(place)} in the stack" if place else "the matrix"
            message = f"{which} of shape {shape} {self.problem}"
            raise Failure(node.site, LinAlgError, op, message) from None

    def _first_failure(self, arrays: Sequence[Any], options: Sequence[Any]) -> tuple[int, ...]:
        """The index, in the first operand's stack, of the first matrix that LAPACK refuses."""
        others = [np.zeros(x.shape[-2:], x.dtype) for x in arrays[1:]]
        for place in np.ndindex(arrays[0].shape[:-2]):
            try:
                self.function(arrays[0][place], *others, *options)
            except np.linalg.LinAlgError:
                return place
        return ()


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

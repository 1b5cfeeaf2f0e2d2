"""A dynamic batch axis, found by experiment.

The function is traced at several batch sizes. The graphs must have equal nodes, and each number
that differs must follow one simple law of the batch size. There are more sizes than any law has
coefficients, and one is far from the rest, so the law is tested as well as fitted.
"""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fusile._base.dtypes import DType, canonical, int64
from fusile._base.errors import error
from fusile._graph.node import Shape
from fusile._io.onnx.builder import Builder, Dimension, flattened
from fusile._io.onnx.laws import Law, Whole, fit
from fusile._io.onnx.lowering import Lowered, lower
from fusile._io.onnx.tracing import OP, Traced

BATCH = "batch"  # the axis's name in the model

# Smaller sizes give other graphs: a sum over one element is dropped, a short recurrence unrolled.
_NEAR, _NEAR_COUNT = range(8, 48), 5
_FAR = (1009, 1008, 251, 240)  # the first that the function accepts
_MOST_LAWS = 64  # in one constant
_MOST_AXES = 8  # a longer vector of integers is not taken for a shape


class Trials:
    """The function, lowered at each of several batch sizes. `first` becomes the model."""

    def __init__(self, trace: Callable[[int], Traced], example: Lowered, size: int) -> None:
        """`example` is the graph for the user's own batch, of that `size`."""
        # A batch as long as another axis could make a reshape or a slice vanish.
        taken = _lengths(example) - {size}
        candidates = sorted((n for n in _NEAR if n != size), key=lambda n: n in taken)
        graphs, failures = _attempts(trace, candidates, _NEAR_COUNT)
        if len(graphs) < _NEAR_COUNT:
            raise _refusal(f"the function fails at other batch sizes, as at {failures[0]}")
        first_size, self.first = next(iter(graphs.items()))
        graphs |= _attempts(trace, _FAR, 1)[0]
        if size >= _NEAR.start and size not in _lengths(self.first):
            graphs[size] = example
        self._graphs = dict(sorted(graphs.items()))
        self._check_nodes(first_size)
        self._output_laws = self._laws_of_output_shapes()
        self._check_outputs(example, size)

    def output_shapes(self) -> list[list[Dimension]]:
        return [list(map(_dimension, laws)) for laws in self._output_laws]

    def replacements(self, b: Builder, batch: str) -> dict[str, str]:
        """For each constant of `first` that depends on the batch size, what `b` computes for it."""

        @functools.cache
        def element(law: Law, dtype: DType) -> str:
            return b.reshape(law.build(b, batch, dtype), [1])

        @functools.cache
        def array(laws: tuple[Law, ...], shape: Shape, dtype: DType) -> str:
            return b.reshape(b.Concat(*[element(law, dtype) for law in laws], axis=0), shape)

        return {
            name: array(laws, x.array.shape, canonical(x.array.dtype))
            for name, x in self.first.constants.items()
            if (laws := self._laws_of_constant(name))
        }

    def _check_nodes(self, first_size: int) -> None:
        for size, graph in self._graphs.items():
            pairs = itertools.zip_longest(flattened(self.first.steps), flattened(graph.steps))
            for own, other in pairs:
                if own != other:
                    reason = (
                        f"the function does other ops for a batch of {size} than for {first_size}, "
                        "as when Python loops over the batch or branches on its size"
                    )
                    raise _refusal(reason, self.first.sites[own.output[0]] if own else None)

    def _check_outputs(self, example: Lowered, size: int) -> None:
        """This much can be checked even if the example's batch is too small for equal nodes."""
        found = [x.shape for x in example.outputs.values()]
        expected = [tuple(law.at(size) for law in laws) for laws in self._output_laws]
        if found != expected:
            reason = f"the example gives results of the shapes {found}"
            raise _refusal(f"{reason}, and other sizes lead one to expect {expected}")

    def _laws_of_output_shapes(self) -> list[list[Any]]:
        by_size = [[x.shape for x in graph.outputs.values()] for graph in self._graphs.values()]
        return [[self._law(lengths) for lengths in np.array(shapes).T] for shapes in zip(*by_size)]

    def _laws_of_constant(self, name: str) -> tuple[Law, ...]:
        """One for each element, or none if the constant does not depend on the batch."""
        own = self.first.constants[name]
        arrays = [graph.constants[name].array for graph in self._graphs.values()]
        if all(_same(own.array, x) for x in arrays):
            return ()
        if own.array.size > _MOST_LAWS or any(x.shape != own.array.shape for x in arrays):
            reason = "an array from Python or NumPy depends on its size; make it with fs functions"
            raise _refusal(reason, own.site)
        elements = np.stack([x.ravel() for x in arrays], axis=1)
        return tuple(self._law(values, own.site) for values in elements)

    def _law(self, values: Any, site: Any = None) -> Law:
        sizes = list(self._graphs)
        if (law := fit(sizes, values)) is None:
            found = f"is {values.tolist()} for the batch sizes {sizes}"
            raise _refusal(f"a size or a number {found}, which follows no simple law", site)
        return law


def _attempts(
    trace: Callable[[int], Traced], sizes: Iterable[int], wanted: int
) -> tuple[dict[int, Lowered], list[str]]:
    """The graphs for the first sizes at which the function works, and its errors at the others."""
    graphs, failures = {}, []
    for size in sizes:
        try:
            traced = trace(size)
        except Exception as failure:
            failures.append(f"{size}: {failure}")
            continue
        graphs[size] = lower(traced)
        if len(graphs) == wanted:
            break
    return graphs, failures


def _refusal(reason: str, site: Any = None) -> Exception:
    return error(ValueError, OP, f"the batch axis cannot be dynamic: {reason}", site)


def _lengths(graph: Lowered) -> set[int]:
    """The numbers in the graph that may be the length of an axis."""
    found = {n for x in graph.inputs.values() for n in x.shape}
    for array, _, _ in graph.constants.values():
        may_be_shape = array.dtype == int64 and array.size <= _MOST_AXES
        found.update(array.ravel().tolist() if may_be_shape else array.shape)
    return found


def _dimension(law: Whole) -> Dimension:
    if len(law.coefficients) == 1:
        return law.at(0)
    return BATCH if law == Whole((1, 0), 1) else None


def _same(a: Any, b: Any) -> bool:
    """A weight is the same memory in every graph, and need not be read."""
    return a.shape == b.shape and (a.ctypes.data == b.ctypes.data or a.tobytes() == b.tobytes())

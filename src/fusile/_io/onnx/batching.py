"""A dynamic batch axis, found by experiment.

The function is traced at several batch sizes. The graphs must have equal nodes, and each number
that differs must follow one simple law of the batch size. The laws are then tested at the sizes
where a function is apt to change: small ones, large ones, the largest that it accepts, and those
that its code names.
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
from fusile._io.onnx.thresholds import compared_numbers
from fusile._io.onnx.tracing import OP, Traced
from fusile._io.onnx.trimming import Reach, widen

BATCH = "batch"  # the axis's name in the model

# Smaller sizes give other graphs: a sum over one element is dropped, a short recurrence unrolled.
_NEAR, _NEAR_COUNT = range(8, 48), 5
_FAR = (1009, 1008, 251, 240)  # the first that the function accepts
_HUGE = (3840, 15_361, 64_512, 258_049, 1_075_200, 4_300_801)  # round and odd by turns
_MOST_LAWS = 64  # in one constant
_MOST_AXES = 8  # a longer vector of integers is not taken for a shape
_MOST_GROWTH = 1 << 23  # in bytes, of the arrays that Python makes, before sizes stop rising
_LARGEST_RUN = 1 << 30  # in bytes, of an array in a model that is run


class Trials:
    """The function, lowered at each of several batch sizes. `first` becomes the model.

    `unlike` has the graphs, by size, that differ from it and may yet give the same results.
    `reach` says how much of each weight is read at any size, where that is known.
    """

    def __init__(self, trace: Callable[..., Traced], example: Lowered, size: int) -> None:
        """`example` is the graph for the user's own batch, of that `size`."""
        # A batch as long as another axis could make a reshape or a slice vanish.
        taken = _lengths(example) - {size}
        candidates = sorted((n for n in _NEAR if n != size), key=lambda n: n in taken)
        graphs, failures = _attempts(trace, candidates, _NEAR_COUNT)
        if len(graphs) < _NEAR_COUNT:
            raise _refusal(f"the function fails at other batch sizes, as at {failures[0]}")
        self._first_size, self.first = next(iter(graphs.items()))
        graphs |= _attempts(trace, _FAR, 1)[0]
        self._trace, self._graphs = trace, dict(sorted(graphs.items()))
        for n, graph in self._graphs.items():
            if refusal := self._other_nodes(n, graph):
                raise refusal
        self._output_laws = self._laws_of_output_shapes()
        self._laws = {name: self._laws_of_constant(name) for name in self.first.constants}
        self._check_outputs(example, size)
        self.unlike: dict[int, Lowered] = {}
        self.reach: Reach = {}
        if not self._probe(size) or failures:  # some size may read more than those that were tried
            self.reach.clear()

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
            if (laws := self._laws[name])
        }

    def _probe(self, example_size: int) -> bool:
        """Test the laws at sizes that they were not fitted to. True if there is a largest size."""
        top, limit, taken = max(self._graphs), None, _lengths(self.first)
        for size in (_FAR[0], *_HUGE):
            if (graph := self._graph(size)) is None:
                limit = limit or size
                continue
            top, limit = size, None
            if size not in taken and (refusal := self._difference(size, graph)):
                raise refusal
            if _stored_bytes(graph) - _stored_bytes(self.first) > _MOST_GROWTH:
                break
        while limit and limit - top > 1:  # the largest that works, as with a table of positions
            middle = (top + limit) // 2
            top, limit = (middle, limit) if self._graph(middle) else (top, middle)
        named = compared_numbers(lambda on_entry: self._trace(self._first_size, on_entry))
        sizes = {*range(1, self._first_size + 1), example_size, *named, *[n + 1 for n in named]}
        for size in sorted(n for n in sizes | {top - 1, top} if 0 < n <= top):
            if (graph := self._graph(size)) and (refusal := self._difference(size, graph)):
                if max(x.nbytes for x in graph.names) <= _LARGEST_RUN:
                    self.unlike[size] = graph
                elif size + 1 != limit:  # where a slice takes a whole table, and so vanishes
                    raise refusal
        return limit is not None

    def _graph(self, size: int) -> Lowered | None:
        """None if the function fails at that size."""
        if graph := _attempts(self._trace, [size], 1)[0].get(size):
            widen(self.reach, graph)
        return graph

    def _difference(self, size: int, graph: Lowered) -> Exception | None:
        return self._other_nodes(size, graph) or self._other_numbers(size, graph)

    def _other_nodes(self, size: int, graph: Lowered) -> Exception | None:
        pairs = itertools.zip_longest(flattened(self.first.steps), flattened(graph.steps))
        for own, other in pairs:
            if own != other:
                reason = (
                    f"the function does other ops for a batch of {size} than for "
                    f"{self._first_size}, as when Python loops over the batch or branches on its "
                    "size, or a slice is cut short by it"
                )
                return _refusal(reason, self.first.sites[own.output[0]] if own else None)
        return None

    def _other_numbers(self, size: int, graph: Lowered) -> Exception | None:
        for name, laws in self._laws.items():
            own, found = self.first.constants[name], graph.constants[name].array
            if not (_follows(found, laws, size) if laws else _same(own.array, found)):
                return unlike_refusal(size, "a size or a number leaves its law", own.site)
        return None

    def _check_outputs(self, example: Lowered, size: int) -> None:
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


def unlike_refusal(size: int, found: str, site: Any = None) -> Exception:
    cause = "as when Python branches on the size, or a slice is cut short by it"
    return _refusal(f"for a batch of {size} {found}, {cause}", site)


def _stored_bytes(graph: Lowered) -> int:
    return sum(x.nbytes for x in graph.names if x.buffer is not None)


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


def _follows(array: Any, laws: tuple[Law, ...], size: int) -> bool:
    with np.errstate(all="ignore"):
        expected = [law.at(size) for law in laws]
        if array.dtype.kind != "f":
            return array.ravel().tolist() == expected
        rounded = np.array(expected, float).astype(array.dtype)
    return array.size == len(laws) and np.allclose(array.ravel(), rounded, 1e-5, 0)


def _same(a: Any, b: Any) -> bool:
    """A weight is the same memory in every graph, and need not be read."""
    return a.shape == b.shape and (a.ctypes.data == b.ctypes.data or a.tobytes() == b.tobytes())

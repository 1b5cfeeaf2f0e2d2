"""A primitive that copies any number of parts into one array, each to a place of its own.

`indexing.concat` is a chain of writes that fuses with its neighbours, and has a plan for each
number of parts. This is a single node, which `_tensor/assembling.py` computes with no plan.
"""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from fusile._graph.indexing import start_of, window
from fusile._graph.movement import all_batched, reshape
from fusile._graph.node import Kind, Node, Primitive, Shape

# A NumPy key for the leading axes. Its slices have no step, and no bound that is out of range.
Place: TypeAlias = int | tuple[int | slice, ...]


class Layout:
    """Where each part goes. No places overlap, and `fill` is the number in any gaps."""

    def __init__(self, shape: Shape, places: Sequence[Place], fill: Any = None) -> None:
        self.shape, self.places, self.fill = shape, places, fill

    def write(self, out: Any, parts: Iterable[Any]) -> Any:
        """Copy NumPy arrays to their places in `out`, and return that."""
        if self.fill is not None:
            out[...] = self.fill
        for place, part in zip(self.places, parts):
            out[place] = part
        return out

    def read(self, whole: Node, shapes: Sequence[Shape]) -> list[Node]:
        """The parts again, of a node that has this layout."""
        return [reshape(_at(whole, place), shape) for place, shape in zip(self.places, shapes)]


def assemble(parts: Sequence[Node], layout: Layout) -> Node:
    return Node(ASSEMBLE, tuple(parts), layout.shape, parts[0].dtype, layout)


def _items(place: Place) -> tuple[int | slice, ...]:
    return (place,) if isinstance(place, int) else place


def _at(x: Node, place: Place) -> Node:
    """The window of `x` at `place`, with all of its axes."""
    shape, steps, starts = list(x.shape), [], []
    for axis, item in enumerate(_items(place)):
        taken = range(shape[axis])[item] if isinstance(item, slice) else range(item, item + 1)
        if len(taken) != shape[axis]:
            shape[axis] = len(taken)
            steps.append((axis, 1))
            starts.append(start_of(x.shape, axis, taken.start if taken else 0))
    return window(x, tuple(shape), steps, starts)


def _batch(node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
    parts = all_batched(inputs, batched)
    places = [(slice(None), *_items(place)) for place in node.attrs.places]
    return assemble(parts, Layout((parts[0].shape[0], *node.shape), places, node.attrs.fill))


ASSEMBLE: Primitive = Primitive(
    "assemble",
    Kind.HOST,
    lambda node, *parts: node.attrs.write(np.empty(node.shape, node.dtype), parts),
    lambda g, node, inputs, wanted: node.attrs.read(g, [x.shape for x in inputs]),
    _batch,
)

"""Gives exponentials their keepsakes as they are evaluated. See `stabilise/keepsakes.py`."""

from collections.abc import Iterable, Iterator

from fusile._backends.memory import Buffer
from fusile._base.dtypes import bool_
from fusile._graph.node import EXPONENTIAL, Node
from fusile._graph.stabilise.keepsakes import Keepsake, Precaution, precaution, rescue
from fusile._runtime import plans


class Precautions:
    def __init__(self, nodes: Iterable[Node]) -> None:
        found = ((x, precaution(x)) for x in nodes if x.flags & EXPONENTIAL)
        self._each: dict[Node, Precaution] = {x: taken for x, taken in found if taken}
        self.extras = [x for taken in self._each.values() for x in taken.extras]

    def outcome(self, extras: Iterator[Buffer]) -> tuple[dict[Node, Keepsake], list[Node]]:
        """The keepsakes that the computed extras make, and the nodes that were not safe."""
        keepsakes, unsafe = {}, []
        for node, taken in self._each.items():
            buffers = [next(extras) for _ in taken.extras]
            if taken.recipe:
                keepsakes[node] = taken.keepsake(buffers)
            elif not buffers[0].array((), bool_):
                unsafe.append(node)
        return keepsakes, unsafe

    def keepsakes(self, extras: Iterator[Buffer]) -> dict[Node, Keepsake]:
        """The nodes must still have their inputs."""
        keepsakes, unsafe = self.outcome(extras)
        rescues = [rescue(node) for node in unsafe]
        parts = iter(plans.compute([x for taken in rescues for x in taken.extras]))
        for node, taken in zip(unsafe, rescues):
            keepsakes[node] = taken.keepsake([next(parts) for _ in taken.extras])
        return keepsakes

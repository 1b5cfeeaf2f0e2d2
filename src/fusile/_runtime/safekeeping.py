"""Gives exponentials their keepsakes as they are evaluated. See `stabilise/keepsakes.py`."""

from collections.abc import Iterator, Sequence

from fusile._backends.memory import Buffer
from fusile._base.dtypes import bool_
from fusile._graph.node import EXPONENTIAL, Node
from fusile._graph.stabilise.keepsakes import Keepsake, Precaution, precaution, rescue
from fusile._runtime import plans


class Precautions:
    """It knows nodes by their positions, so it serves any graph that is built alike."""

    def __init__(self, each: dict[int, Precaution]) -> None:
        self._each = {k: taken.without_graph() for k, taken in each.items()}
        # A rescue computes a value again, so the inputs must not be overwritten.
        self.may_rescue = any(taken.is_safe for taken in each.values())

    @classmethod
    def of(cls, nodes: Sequence[Node]) -> tuple["Precautions", list[Node]]:
        """Also the extra values that have to be computed."""
        found = ((k, precaution(x)) for k, x in enumerate(nodes) if x.flags & EXPONENTIAL)
        each = {k: taken for k, taken in found if taken}
        return cls(each), [x for taken in each.values() for x in taken.extras]

    def outcome(self, extras: Iterator[Buffer]) -> tuple[dict[int, Keepsake], list[int]]:
        """The keepsakes that the computed extras make, and the nodes that were not safe."""
        keepsakes, unsafe = {}, []
        for k, taken in self._each.items():
            if taken.recipe:
                keepsakes[k] = taken.keepsake(extras)
            if taken.is_safe and not next(extras).item(bool_):
                unsafe.append(k)
        return keepsakes, unsafe

    def keepsakes(self, nodes: Sequence[Node], extras: Iterator[Buffer]) -> dict[int, Keepsake]:
        """The nodes must still have their inputs."""
        keepsakes, unsafe = self.outcome(extras)
        if unsafe:
            rescues = {k: rescue(nodes[k]) for k in unsafe}
            parts = iter(plans.compute([x for taken in rescues.values() for x in taken.extras]))
            keepsakes |= {k: taken.keepsake(parts) for k, taken in rescues.items()}
        return keepsakes

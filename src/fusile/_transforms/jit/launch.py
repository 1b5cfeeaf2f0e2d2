"""A call of a pure function, prepared down to its plan, to be made on any memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from fusile._backends.memory import Buffer
from fusile._backends.plan import Plan
from fusile._base.dtypes import DType
from fusile._graph.capture import Capture
from fusile._graph.node import Shape
from fusile._runtime import plans


class Output(NamedTuple):
    """Stands for one of the buffers that a launch gives."""

    position: int
    shape: Shape
    dtype: DType
    nbytes: int


class Launch(NamedTuple):
    """It has no guards: its user knows that all but the tensors' elements is as it was.

    It saves no stable forms, and it may overwrite the arguments that the function writes to.
    """

    plan: Plan
    capture: Capture
    reads: list[int]  # the positions of the arguments that it needs
    constants: list[Buffer]
    scalars: list[Any]
    dead: list[int]
    written: dict[int, Output]  # the new values of arguments, by position
    result: Any  # the function's, with an `Output` for each tensor

    def __call__(self, inputs: Sequence[Buffer]) -> list[Buffer]:
        """From the buffers that it `reads`. An output may be an input, or another output."""
        outputs: list[Buffer] = []
        given = [*inputs, *self.constants]
        plans.run(self.plan, self.capture, outputs, given, self.scalars, self.dead)
        return outputs

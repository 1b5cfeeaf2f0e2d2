"""What a back end makes of a program."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, Protocol

from fusile._backends.memory import Buffer
from fusile._graph.program import Program


class Plan(Protocol):
    program: Program
    kept: list[bool]  # which of the program's optional outputs it delivers
    reusable: Collection[int]  # the inputs whose memory it can use for its results

    def schedules(self) -> Iterable[tuple[Any, Sequence[int]]]:
        """What it runs, each with the program's position for each of its own."""

    def run(
        self,
        inputs: Sequence[Buffer],
        scalars: Sequence[Any],
        outputs: list[Buffer],
        around: Any = None,
        dead: Sequence[int] = (),
    ) -> None:
        """Append the required outputs, then the kept ones, or nothing if the run did not finish.

        They are not returned, since Ctrl-C may arrive after a donated input has been overwritten.
        `around` gives a context manager for each step of the schedules, which then run one by one.
        `dead` are some of the reusable inputs, which nothing else will look at again.
        """

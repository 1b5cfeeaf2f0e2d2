"""`detect_anomaly`: follows a NaN or an infinity in a result back to the op that made it.

Only what reaches a result counts. A mask of -inf, the untaken branch of a `where` and an
exponential that was stabilised are no anomalies.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from fusile._backends import reference
from fusile._backends.memory import Buffer
from fusile._backends.plan import Plan
from fusile._base.dtypes import INEXACT, uint8
from fusile._base.errors import Site, error
from fusile._graph.capture import Capture
from fusile._graph.elementwise import SHIELD, WHERE
from fusile._graph.node import Kind, Node, changed_mode, topological
from fusile._inspect.observing import observing
from fusile._runtime import plans

Cause = tuple[str, str, Site | None]  # an op, what it made, and where


@contextmanager
def detect_anomaly() -> Iterator[None]:
    """Raise `FloatingPointError`, with the line, for a NaN or an infinity that arises inside.

    It is raised before the result is stored, so a failing optimizer step changes nothing.
    """
    with observing(_Detector().run):
        yield


class _Detector:
    def __init__(self) -> None:
        self._causes: dict[Buffer, Cause] = {}  # of values that were stored on the way to a result

    def run(
        self,
        plan: Plan,
        capture: Capture,
        inputs: Sequence[Buffer],
        scalars: Sequence[Any],
        outputs: list[Buffer],
    ) -> None:
        program, results = plan.program, list[Buffer]()
        pairs = list(zip(program.inputs, inputs))
        spare = {x: b.array((x.nbytes,), uint8) for x, b in pairs if x in program.donated}
        plan.run(
            [Buffer.copy_of(spare[x], uint8) if x in spare else b for x, b in pairs],
            scalars,
            results,
        )
        nodes = program.outputs
        suspects = [
            (x, b) for x, b in zip(nodes, results) if _is_odd(b.array(x.shape, x.dtype)).any()
        ]
        if suspects:
            values = {x: b.array(x.shape, x.dtype) for x, b in pairs}
            values |= {x: np.asarray(value, x.dtype) for x, value in zip(program.scalars, scalars)}
            ordered = [(x, b) for x, b in zip(nodes, results) if x.op.is_ordered]
            values |= {x: b.array(x.shape, x.dtype) for x, b in ordered}  # they cannot run again
            known = {x: self._causes[b] for x, b in pairs if b in self._causes}
            search = _Search(values, known, plans.sites(capture))
            for node, buffer in suspects:
                if (cause := search.cause(node)) and node in nodes[: capture.required]:
                    raise error(FloatingPointError, *cause)
                if cause:
                    self._causes[buffer] = cause
        outputs += results


def _is_odd(array: Any) -> Any:
    return ~np.isfinite(array) if array.dtype in INEXACT else np.zeros((), bool)


class _Search:
    def __init__(
        self, values: dict[Node, Any], known: dict[Node, Cause], sites: Sequence[Site | None]
    ) -> None:
        self._values, self._known, self._sites = values, known, sites

    def cause(self, result: Node) -> Cause | None:
        """None if the program was given these values, and only passed them on."""
        values = self._values
        with changed_mode(observer=None):
            for node in topological([result], lambda node: node.inputs):
                if node not in values:
                    values[node] = reference.compute(node, *[values[x] for x in node.inputs])
        if not (odd := np.isnan(values[result])).any():
            return self._blame(self._origin(result, np.isinf(values[result]), np.isinf)[0], "inf")
        node, odd = self._origin(result, odd, np.isnan)
        first, _ = self._origin(node, odd, np.isinf)
        earlier = first is not node and self._blame(first, "inf, which later became NaN")
        return earlier or self._blame(node, "NaN")

    def _blame(self, node: Node, what: str) -> Cause | None:
        if not node.inputs:
            return self._known.get(node)
        site = self._sites[node.site]
        return (
            node.op.name,
            f"the {'backward' if site and site[2:] else 'forward'} pass made {what}",
            site,
        )

    def _origin(self, node: Node, odd: Any, test: Callable[[Any], Any]) -> tuple[Node, Any]:
        """Go back for as long as an operand is as bad, element by element where that is clear."""
        while True:
            for x, reaches in self._operands(node, odd):
                value = self._values[x]
                if isinstance(value, tuple):  # several results
                    node = x
                    break
                if x.dtype in INEXACT and (found := test(value) & reaches).any():
                    node, odd = x, found if found.shape == x.shape else test(value)
                    break
            else:
                return node, odd

    def _operands(self, node: Node, odd: Any) -> list[tuple[Node, Any]]:
        """Each with the elements through which it may have spoilt the `odd` ones."""
        if node.op is WHERE:
            condition = self._values[node.inputs[0]]
            return [(node.inputs[1], odd & condition), (node.inputs[2], odd & ~condition)]
        inputs = node.inputs[::-1] if node.op is SHIELD else node.inputs
        return [(x, odd if node.op.kind is Kind.MAP else True) for x in inputs]

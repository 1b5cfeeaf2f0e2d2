"""Runs a program one node at a time with NumPy. It is the oracle for the generated kernels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fusile._backends.memory import Buffer
from fusile._backends.plan import Plan
from fusile._graph.graph import Graph
from fusile._graph.node import Kind, Node, changed_mode, expanded, topological
from fusile._graph.sources import Several


def compute(node: Node, *arrays: Any) -> Any:
    """One node's array, or its tuple of arrays."""
    if node.op.kind is Kind.COMPOSITE:
        values = dict(zip(node.inputs, arrays))
        with changed_mode(recording=0):
            formula = expanded(node)
        for x in topological([formula], lambda x: () if x in values else x.inputs):
            if x not in values:
                values[x] = compute(x, *map(values.get, x.inputs))
        return values[formula]
    with np.errstate(all="ignore"):
        value = node.op.reference(node, *arrays)
        return value if isinstance(node.attrs, Several) else np.asarray(value, node.dtype)


class ReferencePlan(Plan):
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._order = topological(self.program.outputs, lambda node: node.inputs)
        self._last_reader = {x: node for node in self._order for x in node.inputs}
        for node in self.program.outputs:
            self._last_reader.pop(node, None)

    def run(
        self,
        inputs: Sequence[Buffer],
        scalars: Sequence[Any],
        outputs: list[Buffer],
        around: Any = None,
        dead: Sequence[int] = (),
    ) -> None:
        program = self.program
        values = {x: buffer.array(x.shape, x.dtype) for x, buffer in zip(program.inputs, inputs)}
        values |= {x: np.asarray(value, x.dtype) for x, value in zip(program.scalars, scalars)}
        for node in self._order:
            if node not in values:
                values[node] = compute(node, *[values[x] for x in node.inputs])
            for x in set(node.inputs):
                if self._last_reader.get(x) is node:
                    del values[x]
        outputs += [Buffer.copy_of(values[node], node.dtype) for node in program.outputs]

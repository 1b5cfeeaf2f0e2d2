"""How a formula in float64 becomes a primitive."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fusile._base.dtypes import canonical, float64
from fusile._graph.elementwise import Map, cast
from fusile._graph.formula_writing import NumPyWriter
from fusile._graph.node import Node
from fusile._graph.sources import literal


class SpecialFunction(Map):
    """A primitive that `formula` defines. Float32 is computed in float64, and rounded once."""

    def __init__(
        self,
        name: str,
        formula: Callable[..., Node],
        *vjps: Callable[..., Node | None],
        cost: int,
        c: str | None = None,
    ) -> None:
        def in_float64(*operands: Node) -> Node:
            return cast(formula(*[cast(x, float64) for x in operands]), operands[0].dtype)

        super().__init__(name, self._with_numpy, *vjps, cost=cost, c=c, formula=in_float64)

    def _with_numpy(self, *arrays: Any) -> Any:
        return NumPyWriter().formula(self, np.broadcast_arrays(*arrays), canonical(arrays[0].dtype))


def number(value: float) -> Node:
    return literal(value, float64)

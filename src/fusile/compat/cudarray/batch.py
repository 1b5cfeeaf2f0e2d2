"""Products of stacks of matrices."""

from typing import Any

import fusile as fs
from fusile.compat.cudarray._array import given


def dot(a: Any, b: Any, out: Any = None) -> Any:
    return given(fs.bmm(a, b), out)


class Dot:
    """Each `perform` multiplies what the two arrays then hold, into the same buffer."""

    def __init__(self, a: Any, b: Any, out: Any = None) -> None:
        self.a, self.b, self.batch_size = a, b, len(a)
        self.out = dot(a, b) if out is None else out

    def perform(self) -> Any:
        return dot(self.a, self.b, self.out)

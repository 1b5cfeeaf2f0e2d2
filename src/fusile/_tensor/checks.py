"""Checks on the values of an argument, which do not make pending work run early."""

from fusile._base.dtypes import int64
from fusile._base.errors import error
from fusile._graph.elementwise import EQUAL, where
from fusile._graph.failures import Refusal
from fusile._graph.indexing import CHECK_INDEX
from fusile._graph.movement import reshape
from fusile._graph.node import SYMBOLIC, Node, mode
from fusile._graph.reductions import MAX
from fusile._graph.sources import literal
from fusile._runtime.evaluation import to_number


def refused_if(is_bad: Node, reason: Refusal, x: Node, argument: Node | None = None) -> Node:
    """`x`, unless an element of `is_bad` is true. Use the result, or nothing is checked.

    The error comes at the call if `argument`, which is `x` by default, has its value already.
    Otherwise it comes from the kernel that computes the result.
    """
    if not is_bad.size:
        return x
    found = reshape(MAX(is_bad, range(is_bad.ndim)), ())
    if (argument or x).buffer is not None and mode.trace is None and not found.flags & SYMBOLIC:
        if to_number(found):
            raise error(ValueError, *reason.value)
        return x
    index = where(found, literal(reason.index, int64), 0)
    return where(EQUAL(CHECK_INDEX(index, literal(1, int64), literal(0, int64)), 0), x, 0)

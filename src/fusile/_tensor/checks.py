"""Errors that depend on a tensor's values, raised by the call that caused them."""

from fusile._base.dtypes import int64
from fusile._base.errors import error
from fusile._graph.elementwise import EQUAL, where
from fusile._graph.failures import Refusal
from fusile._graph.indexing import CHECK_INDEX
from fusile._graph.movement import reshape
from fusile._graph.node import SYMBOLIC, Node, mode
from fusile._graph.reductions import MAX
from fusile._graph.sources import literal
from fusile._lazy.evaluation import evaluate, to_number


def check(*nodes: Node) -> None:
    """Compute what may fail on its data. While a transform is tracing, that is left to it."""
    if mode.trace is None:
        evaluate([x for x in nodes if not x.flags & SYMBOLIC])
    else:
        mode.trace.checks += nodes


def refused_if(is_bad: Node, reason: Refusal, x: Node) -> Node:
    """`x`, unless an element of `is_bad` is true."""
    if not is_bad.size:
        return x
    found = reshape(MAX(is_bad, range(is_bad.ndim)), ())
    if mode.trace is None and not found.flags & SYMBOLIC:
        if to_number(found):
            raise error(ValueError, *reason)
        return x
    index = where(found, literal(reason.as_index(), int64), 0)
    check(index := CHECK_INDEX(index, literal(1, int64), literal(0, int64)))
    return where(EQUAL(index, 0), x, 0)

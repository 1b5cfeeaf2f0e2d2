"""Sending Python objects among the ranks."""

from collections.abc import Callable
from typing import Any

from fusile.distributed._job import connection, rank, size


def on_first_rank(op: str, action: Callable[[], Any]) -> Any:
    """Call `action` on rank 0. All get its error, so that a program can handle a missing file."""
    if size() == 1:
        return action()
    result = failure = None
    try:
        result = action() if rank() == 0 else None
    except Exception as caught:
        failure = caught
    if shared := pickling(op).bcast(failure):
        raise failure or shared
    return result


def from_first_rank(op: str, action: Callable[[], Any]) -> Any:
    """The same, and all get its result."""
    result = on_first_rank(op, action)
    return pickling(op).bcast(result) if size() > 1 else result


def pickling(op: str) -> Any:
    """The ranks, once all have come, for sending Python objects of any size."""
    from mpi4py.util import pkl5

    link = connection(op)
    link.agree(op)
    return pkl5.Intracomm(link.world)

"""Keeps a value from leaving for NumPy or Python unnoticed, where its gradient cannot follow."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from fusile._base.errors import error
from fusile._graph.node import TRACKED, Node, mode
from fusile._tensor.functions.callers import is_onlooker
from fusile._tensor.storage import TensorBase, read


class _Rule(threading.local):
    escaped: list[Node] | None = None  # while the body of a `custom_vjp` runs
    covered = 0  # the flags of the gradients that its rule provides


_rule = _Rule()


@contextmanager
def covered_by_rule() -> Iterator[list[Node]]:
    """Lets values leave, since a rule will give their gradients. It lists those that did."""
    before, escaped = (_rule.escaped, _rule.covered), list[Node]()
    _rule.escaped, _rule.covered = escaped, TRACKED | mode.watching
    try:
        yield escaped
    finally:
        _rule.escaped, _rule.covered = before


def would_lose(x: TensorBase, flags: int) -> bool:
    """Whether taking the values of `x` would cut off one of the gradients that `flags` mark."""
    flags &= mode.recording
    if not flags or not (node := read(x)).flags & flags or is_onlooker():
        return False
    if node.flags & flags & ~_rule.covered:
        return True
    assert _rule.escaped is not None
    _rule.escaped.append(node)
    return False


def check_conversion(op: str, x: TensorBase) -> None:
    """Only inside `grad` and its kin: elsewhere `float(loss)` and `np.asarray(w)` are logging."""
    if mode.watching and would_lose(x, mode.watching):
        message = (
            "this tensor is being differentiated, and would lose its gradient in NumPy, SciPy or "
            "math; use fusile's functions or fs.custom_vjp, or item() or detach() for its value"
        )
        raise error(TypeError, op, message)

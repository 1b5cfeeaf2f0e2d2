"""Keeps a value from leaving for NumPy or Python unnoticed, where its gradient cannot follow."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fusile._base.errors import error
from fusile._graph.node import TRACKED, Node, mode
from fusile._tensor.functions.callers import is_calculator, is_onlooker
from fusile._tensor.storage import TensorBase, base_of, read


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


def would_lose(x: TensorBase | Node, flags: int) -> bool:
    """Whether taking the values of `x` would cut off one of the gradients that `flags` mark."""
    flags &= mode.recording
    if not flags:
        return False
    node = read(x) if isinstance(x, TensorBase) else x
    if not node.flags & flags or is_onlooker():
        return False
    if node.flags & flags & ~_rule.covered:
        return True
    assert _rule.escaped is not None
    _rule.escaped.append(node)
    return False


def check_conversion(op: str, x: Any) -> None:
    """Outside `grad` and its kin, the user's own `float(loss)` and `np.asarray(w)` are logging."""
    flags = mode.watching
    if base_of(x)._node.flags & mode.recording & TRACKED and is_calculator():
        flags |= TRACKED
    if would_lose(x, flags):
        message = (
            "this tensor is being differentiated, and would lose its gradient in NumPy, SciPy or "
            "math; use fusile's functions or fs.custom_vjp, or item() or detach() for its value"
        )
        raise error(TypeError, op, message)


def check_copy(op: str, x: TensorBase | Node) -> None:
    """For an op that takes values without their history, which inside `grad` must be asked for."""
    if would_lose(x, mode.watching):
        message = (
            "it drops the history of a tensor that is being differentiated; use fs.asarray, "
            "fs.stack or nn.functional to keep the gradient, or detach() to do without"
        )
        raise error(TypeError, op, message)

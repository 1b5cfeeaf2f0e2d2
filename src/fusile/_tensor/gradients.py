"""`requires_grad`, `grad` and `no_grad`: which tensors have a history, and their gradients."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from fusile._base.dtypes import INEXACT
from fusile._base.errors import error
from fusile._graph.node import (
    EXPONENTIAL,
    HISTORY,
    SPENT,
    TRACKED,
    changed_mode,
    mode,
    without_forms,
)
from fusile._graph.sources import detach
from fusile._tensor import storage
from fusile._tensor.storage import TensorBase, hold, read

if TYPE_CHECKING:
    from fusile._tensor.tensor import Tensor


@contextmanager
def no_grad() -> Iterator[None]:
    """Record no history inside. It is a context manager and a decorator."""
    with changed_mode(recording=mode.recording & ~HISTORY):
        yield


@contextmanager
def enable_grad() -> Iterator[None]:
    """Record history again inside `no_grad`."""
    with changed_mode(recording=mode.recording | TRACKED | SPENT | mode.watching):
        yield


@contextmanager
def strict() -> Iterator[None]:
    """Compute formulas exactly as written, with no stabilising. Also a decorator."""
    with changed_mode(strict=True), without_forms():
        yield


def is_grad_enabled() -> bool:
    """Whether ops record a history for `backward()` now."""
    return bool(mode.recording & TRACKED)


def requires_grad(tensor: Tensor) -> bool:
    with enable_grad():
        return bool(read(tensor).flags & (TRACKED | SPENT | mode.watching))


def set_requires_grad(tensor: Tensor, wanted: bool) -> None:
    """A view that starts to require a gradient stops being a view."""
    if wanted == requires_grad(tensor):
        return
    node = read(tensor)
    if not wanted and not storage.is_leaf(tensor, node):
        message = "only a leaf can stop requiring a gradient; use detach() for a result"
        raise error(RuntimeError, "requires_grad", message)
    if node.dtype not in INEXACT:
        raise error(TypeError, "requires_grad", f"only floats have gradients, got {node.dtype}")
    if tensor._base is not None:
        hold(node, tensor)
    storage.repoint(tensor, storage.as_leaf(tensor, node) if wanted else detach(node))


def cells_of(tensor: Tensor) -> dict[str, Any]:
    if tensor._cells is None:
        tensor._cells = {}
    return tensor._cells


def get_grad(tensor: Tensor) -> Tensor | None:
    return storage.load(cells_of(tensor), "grad")


def set_grad(tensor: Tensor, grad: Tensor | None) -> None:
    if grad is not None:
        if not isinstance(grad, TensorBase):
            raise error(TypeError, "grad", f"expected a tensor or None, got {type(grad).__name__}")
        if grad.shape != tensor.shape or grad.dtype is not tensor.dtype:
            got, want = (f"{x.dtype}{list(x.shape)}" for x in (grad, tensor))
            raise error(ValueError, "grad", f"got {got} for a tensor of {want}")
    storage.store(cells_of(tensor), "grad", grad)


def plain(node: Any) -> Any:
    """A cotangent that may be a forward value itself, without that value's history or form."""
    if node.flags & (HISTORY | EXPONENTIAL):
        node = detach(node)
        node.flags &= ~EXPONENTIAL
    return node

"""`backward()`, `requires_grad` and `no_grad`: gradients that collect on tensors."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from fusile._base.dtypes import FLOATS
from fusile._base.errors import error
from fusile._graph.autodiff import backpropagate, record
from fusile._graph.movement import full
from fusile._graph.node import (
    EXPONENTIAL,
    HISTORY,
    SPENT,
    SYMBOLIC,
    TRACKED,
    changed_mode,
    mode,
    without_forms,
)
from fusile._graph.sources import detach, is_leaf
from fusile._runtime.evaluation import evaluate, spend
from fusile._tensor import storage
from fusile._tensor.operands import as_node
from fusile._tensor.storage import TensorBase, hold, read

if TYPE_CHECKING:
    from fusile._tensor.tensor import Tensor

_last_loss = threading.local()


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
    if node.dtype not in FLOATS:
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


def backward(
    tensor: Tensor,
    gradient: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
) -> None:
    """Add the gradient of this tensor to `grad` of each tensor that requires one.

    `gradient` weights the elements, and is needed unless there is just one. The history is then
    released, unless `retain_graph`. With `create_graph`, the gradients can be differentiated.
    """
    with enable_grad():
        root = read(tensor)
    if not root.flags & (TRACKED | SPENT):
        message = "the tensor does not depend on any tensor that requires a gradient"
        raise error(RuntimeError, "backward", message)
    if gradient is None and root.size != 1:
        message = f"a tensor of shape {root.shape} needs a gradient argument, or a sum first"
        raise error(ValueError, "backward", message)
    tape = record([root], TRACKED | SPENT)
    if any(not node.flags & TRACKED for node, _ in tape):
        message = (
            "an earlier backward() released part of this history; pass it retain_graph=True, "
            "or detach() the tensors that are carried over"
        )
        raise error(RuntimeError, "backward", message)
    recording = SYMBOLIC | (TRACKED | SPENT | mode.watching if create_graph else 0)
    with changed_mode(recording=recording):
        seed = as_node("backward", gradient, root.dtype) if gradient is not None else None
        if seed is not None and seed.shape != root.shape:
            message = f"the gradient has shape {seed.shape}, and the tensor {root.shape}"
            raise error(ValueError, "backward", message)
        seed = seed or full(root.shape, 1, root.dtype)
        found = backpropagate(tape, [root], [seed], is_leaf)
        if not (create_graph if retain_graph is None else retain_graph):
            for node, _ in tape:
                if not is_leaf(node):
                    spend(node)
        del tape
        for leaf, cotangent in found.items():
            if (owner := leaf.attrs()) is not None:
                _accumulate(owner, cotangent if create_graph else plain(cotangent), create_graph)
    _last_loss.tensor = weakref.ref(tensor)


def plain(node: Any) -> Any:
    """A cotangent that may be a forward value itself, without that value's history or form."""
    if node.flags & (HISTORY | EXPONENTIAL):
        node = detach(node)
        node.flags &= ~EXPONENTIAL
    return node


def _accumulate(owner: Tensor, cotangent: Any, create_graph: bool) -> None:
    grad = get_grad(owner)
    if grad is None or create_graph:
        set_grad(owner, hold(cotangent if grad is None else read(grad) + cotangent))
    else:
        storage.write(grad, read(grad) + cotangent)


def finish_step(tensors: list[Tensor]) -> None:
    """Evaluate what an optimizer step made, with the loss, which shares most of its work."""
    if mode.trace is None:
        loss = vars(_last_loss).pop("tensor", lambda: None)()
        nodes = [read(x) for x in tensors] + ([] if loss is None else [read(loss)])
        evaluate([node for node in nodes if not node.flags & SYMBOLIC])

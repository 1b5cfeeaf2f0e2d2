"""`x.data = y`, after which `x` has the elements of `y`, and earlier views keep the old ones."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fusile._base.devices import CPU
from fusile._base.dtypes import INEXACT
from fusile._base.errors import error
from fusile._graph.elementwise import cast, on_device
from fusile._graph.node import HISTORY, mode
from fusile._tensor import gradients
from fusile._tensor.borrowing import end_loans
from fusile._tensor.operands import as_node
from fusile._tensor.sharing import Link
from fusile._tensor.storage import (
    TensorBase,
    as_leaf,
    base_of,
    detached,
    device_of,
    hold,
    is_leaf,
    read,
    read_fixed,
    view_through,
)
from fusile._tensor.sweeping import live_views
from fusile._tensor.views import Detached, Expanded

if TYPE_CHECKING:
    from fusile._tensor.functions.arguments import Operand
    from fusile._tensor.tensor import Tensor


def set_data(tensor: Tensor, value: Operand) -> None:
    """The shape, the dtype and the device may change. Whether it requires a gradient does not."""
    view = detached(value) if isinstance(value, TensorBase) else None  # type: ignore[arg-type]
    if view is not None and view._base is tensor and len(view._view) == 1:  # as in `x.data -= y`
        return
    if mode.trace is not None:
        mode.trace.rebind(tensor)
    node = gradients.plain(read_fixed(value) if view is not None else as_node("data", value))
    end_loans()
    leaf = is_leaf(tensor, read(tensor))
    if leaf and node.dtype not in INEXACT:
        raise error(TypeError, "data", f"only floats have gradients, got {node.dtype}")
    is_reshaped, device = node.shape != tensor.shape, node.device or CPU
    is_retyped = node.dtype is not tensor.dtype or device is not device_of(tensor)
    if tensor._base is None:
        _leave_to_views(tensor)
    tensor._alias = tensor._base = tensor._views = None
    tensor._node = as_leaf(tensor, node) if leaf else node
    if view is not None:
        share(tensor, view)
    if (is_reshaped or is_retyped) and (grad := gradients.get_grad(tensor)) is not None:
        converted = on_device(cast(read(grad), node.dtype), device)
        gradients.set_grad(tensor, None if is_reshaped else hold(converted))


def share(base: Tensor, other: Tensor) -> None:
    """Let two tensors that have the same values see each other's writes, if `other` is writable."""
    view = detached(other)
    if any(isinstance(step, Expanded) for step in view._view):
        return
    read_fixed(owner := base_of(view))
    if isinstance(link := owner._alias, Link):  # so that no chain of links can grow
        view = view_through(link.view, view._view)
    base._alias = Link(view, read_fixed(base_of(view)))


def _leave_to_views(base: Tensor) -> None:
    """Hand a base's elements over to a new one, which its views then show."""
    if not (views := live_views(base)):
        return
    heir = with_history = hold(gradients.plain(base._node))
    heir._alias = base._alias
    if base._node.flags & HISTORY and any(type(x._view[0]) is not Detached for x in views):
        share(with_history := hold(base._node), heir)
    for view in views:
        view._base = owner = heir if type(view._view[0]) is Detached else with_history
        owner._views = owner._views or {}
        owner._views[id(view)] = base._views[id(view)]  # type: ignore[index]

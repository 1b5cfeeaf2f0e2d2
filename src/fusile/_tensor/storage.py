"""What a tensor is: a base that points at an immutable node, or a view of a base.

A write builds a new node and repoints the base, so earlier results keep what they read. The
compiler turns that into a write in place when nothing needs the old node.
"""

from __future__ import annotations

import math
import sys
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from fusile._backends.memory import Buffer
from fusile._base import locks
from fusile._base.devices import CPU
from fusile._base.dtypes import DType, float32
from fusile._base.errors import error, user_site
from fusile._graph.elementwise import on_device
from fusile._graph.indexing import SCATTER, scatter_in_place
from fusile._graph.movement import EXPAND
from fusile._graph.node import EXPONENTIAL, HISTORY, SPENT, TRACKED, Node, Shape, changed_mode, mode
from fusile._graph.sources import (
    VARIABLE,
    data,
    detach,
    empty,
    identity,
    redirect,
    scalar,
    variable,
)
from fusile._graph.stabilise.rewrites import ALWAYS_EXAMINED, stabilised
from fusile._graph.stabilise.structure import beneath
from fusile._lazy.evaluation import BUDGET, WRITE_BUDGET, account, evaluate, from_array, to_array
from fusile._lazy.liveness import is_unshared
from fusile._tensor.borrowing import before_holding, borrow, end_loans, is_worth_borrowing
from fusile._tensor.sharing import Alias, Link, have_same_bytes
from fusile._tensor.sweeping import BYTES_BETWEEN_SWEEPS, RESULTS_BETWEEN_SWEEPS, sweep
from fusile._tensor.tracing import decline, note_layout
from fusile._tensor.views import (
    Detached,
    Expanded,
    ReadOnly,
    Reshaped,
    Strided,
    ViewStep,
    reshaped_strides,
    view_strides,
)

if TYPE_CHECKING:
    from fusile._tensor.tensor import Tensor

SMALL_PART = 8  # a view is small if its base has this many times its elements
FEW_ELEMENTS = 256  # computing so many is quicker than a kernel that picks some of them
_new = object.__new__
_NO_STEPS: tuple[ViewStep, ...] = ()


class TensorBase:
    """The state of a `Tensor`. The array functions build on this, and `Tensor` on them."""

    __slots__ = ("__weakref__", "_alias", "_base", "_cells", "_node", "_trace", "_view", "_views")

    _result_type: ClassVar[type[Tensor]]

    _node: Node  # of a base only
    _alias: Alias | Link | None  # of a base only: what else has its elements
    _views: dict[int, weakref.ref[Tensor]] | None  # of a base only; some may be dead
    _base: Tensor | None
    _view: tuple[ViewStep, ...]  # of a view only
    _cells: dict[str, Any] | None  # holds the gradient
    _trace: Any  # the `jit` trace that made it

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self._node.shape if self._base is None else self._view[-1].shape

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return (self if self._base is None else self._base)._node.dtype

    @property
    def device(self) -> str:
        """Where the elements are."""
        return device_of(self)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._node.shape if self._base is None else self._view[-1].shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)


def device_of(tensor: TensorBase) -> str:
    """The engine asks this, since a subclass may give `device` another meaning."""
    return (tensor if tensor._base is None else tensor._base)._node.device or CPU


def hold(node: Node, tensor: Any = None) -> Tensor:
    """Make a base that points at `node`, as it is."""
    if mode.loans:
        before_holding(node)
    if tensor is None:
        tensor = _new(TensorBase._result_type)
    tensor._node = node
    tensor._alias = tensor._base = tensor._cells = tensor._views = None
    tensor._trace = mode.trace
    if node.inputs:
        (results := mode.results).append(weakref.ref(tensor))
        if len(results) > RESULTS_BETWEEN_SWEEPS or mode.allocated > BYTES_BETWEEN_SWEEPS:
            sweep()
    return tensor


def wrap(node: Node) -> Tensor:
    """The result of an op that the user asked for."""
    if node.flags & HISTORY and not mode.recording & HISTORY:  # an operand, passed on as it is
        node = detach(node)
    elif node.flags & HISTORY and (node.site or node.buffer is not None or node.op is VARIABLE):
        node = identity(node)  # or the result's gradient could not be told from the operand's
    if node.flags & EXPONENTIAL or node.op in ALWAYS_EXAMINED:
        node = stabilised(node)
    if node.site is None and node.buffer is None:
        node.site = user_site(3)
        if node.inputs:
            account(node, BUDGET)
    return hold(node)


def _node_references(tensor: Tensor) -> int:
    return sys.getrefcount(tensor._node)


def is_sole_owner(tensor: Tensor, others: int = 0) -> bool:
    """Whether only the tensor leads to its memory, apart from so many references to the buffer."""
    if tensor._base is not None or _node_references(tensor) != _HELD_ONCE:
        return False
    if type(tensor._alias) is Alias and _is_lent(tensor):  # ops read the array, and not its node
        return False
    return tensor._node.buffer is not None and is_unshared(tensor._node, others)


_HELD_ONCE = _node_references(hold(scalar(0, float32), _new(TensorBase)))


def base_of(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def owner_of(tensor: Tensor) -> Tensor:
    """The one base that stands for all the tensors which share these elements."""
    base = tensor if tensor._base is None else tensor._base
    return base._alias.view._base if isinstance(base._alias, Link) else base


def read(tensor: TensorBase) -> Node:
    """The tensor's value now."""
    if tensor._base is None:
        trace = mode.trace
        if trace is not None and tensor._trace is not trace:
            return trace.read(tensor)
        if tensor._alias is None:
            return tensor._node
        return _borrowed(tensor) or read_fixed(tensor)
    if tensor._base._alias is not None and (node := _borrowed(tensor)):
        return node
    node = read(tensor._base)
    for step in tensor._view:
        node = step.read(node)
    return node


def read_fixed(tensor: Any) -> Node:
    """Like `read`, but it borrows nothing, and a base gives one node until its value changes."""
    base = base_of(tensor)
    if base._alias is None or (mode.trace is not None and base._trace is not mode.trace):
        return read(tensor)
    _follow_alias(base, base._alias)
    node = base._node
    for step in () if tensor is base else tensor._view:
        node = step.read(node)
    return node


def _is_lent(tensor: Any) -> bool:
    """Whether a shared array is all there is to the tensor's value, and is worth borrowing."""
    node = base_of(tensor)._node
    is_detached = tensor._base is not None and type(tensor._view[0]) is Detached
    flags = node.flags & ~HISTORY if is_detached else node.flags
    return not flags and node.device in (None, CPU) and is_worth_borrowing(node)


def _shared_part(tensor: Any) -> Any:
    """What the tensor shows of a shared array, if that can be used in place of the base's node."""
    base = base_of(tensor)
    if type(base._alias) is not Alias or mode.trace is not None:
        return None
    is_plain = not base._node.flags and device_of(base) is CPU
    if _is_lent(tensor) or (is_plain and _is_small_view(tensor)):
        with suppress(ValueError):  # the array's own strides may not allow a reshape
            return through(tensor, base._alias.array)
    return None


def _is_small_view(tensor: Any) -> bool:
    base = tensor._base
    return base is not None and SMALL_PART * math.prod(tensor.shape) <= base._node.size


def _borrowed(tensor: Any) -> Node | None:
    base = base_of(tensor)
    alias, old = base._alias, base._node
    if type(alias) is Alias and _is_lent(base) and alias.is_abandoned():
        base._node, base._alias = _taken(alias.array, old), None
    if (part := _shared_part(tensor)) is None:
        return None
    if alias.copies is None:  # type: ignore[union-attr]
        alias.copies = weakref.WeakValueDictionary()  # type: ignore[union-attr]
    return borrow(part, old.dtype, old.device, alias.copies)  # type: ignore[union-attr]


def _taken(array: Any, like: Node) -> Node:
    """A node with the memory of an array that nobody else can reach."""
    node = data(None, like.shape, like.dtype, like.device)
    node.buffer = Buffer.taking(array) if array.flags.carray else Buffer.copy_of(array, like.dtype)
    return node


def _blank(shape: Shape, dtype: DType, device: str | None) -> Node:
    """For a base whose value is in a shared array alone."""
    node = empty(shape, dtype)
    node.device = device
    return node


def through(tensor: Tensor, array: Any) -> Any:
    """What the tensor shows of a NumPy array that has its base's elements."""
    for step in () if tensor._base is None else tensor._view:
        array = step.of_array(array)
    return array


def _snapshot(array: Any, dtype: DType) -> Node:
    node = from_array(array, dtype)
    node.device = CPU
    return node


def _follow_alias(base: Any, alias: Alias | Link) -> None:
    """Take in what was written by another name. Gradients go on as if nothing had been."""
    if (node := _written_through(alias, base.dtype)) is not None:
        old = base._node
        node = on_device(node, old.device or CPU) if type(alias) is Alias else node
        if is_leaf(base, old):
            node = as_leaf(base, node)
        elif history := old.flags & (TRACKED | SPENT | mode.watching):
            with changed_mode(recording=mode.recording | history):
                node = redirect(node, old)
        base._node = node
    if alias.is_abandoned():
        base._alias = None


def _written_through(alias: Alias | Link, dtype: DType) -> Node | None:
    """The shared elements, if they have changed since the tensor last saw them."""
    if isinstance(alias, Link):
        return read_fixed(alias.view) if alias.note(read_fixed(base_of(alias.view))) else None
    if not alias.has_changed():
        return None
    node = _snapshot(alias.array, dtype)
    alias.snapshot = to_array(node)
    return node


def repoint(base: Tensor, node: Node) -> None:
    trace = mode.trace
    if trace is not None and base._trace is not trace:
        trace.write(base, node)
        return
    if mode.loans:
        before_holding(node)
    if (alias := base._alias) is not None and (
        node.buffer is None or node.buffer is not base._node.buffer
    ):
        _write_through(alias, node)
    base._node = node


def _write_through(alias: Alias | Link, node: Node) -> None:
    if isinstance(alias, Link):
        write(alias.view, detach(node) if node.flags & HISTORY else node)
        alias.note(read_fixed(base_of(alias.view)))
        return
    values = to_array(node)
    if alias.array.flags.writeable:
        end_loans()
        alias.show(values)
    elif have_same_bytes(alias.array, values):
        alias.snapshot = values
    else:
        raise error(ValueError, "write", "the tensor shares a read-only NumPy array")


def sharing(array: Any, dtype: DType, device: str | None = CPU) -> Tensor:
    """A tensor whose elements are those of `array`."""
    decline("it shares a tensor's elements with an array")
    if mode.trace is None and is_worth_borrowing(array):
        tensor = hold(_blank(array.shape, dtype, device))
        tensor._alias = Alias(array, None)
        return tensor
    tensor = hold(node := _snapshot(array, dtype))
    node.device = device
    if mode.trace is None:  # or the array is a constant of the trace
        tensor._alias = Alias(array, to_array(node))
    return tensor


def shared_array(tensor: Tensor) -> Any:
    """A writable NumPy array whose elements are the tensor's."""
    base = base_of(tensor)
    if mode.trace is not None:
        values = to_array(read(tensor))
        decline("it shares a tensor's elements with an array")
        return values.copy()
    if isinstance(base._alias, Link):
        return through(tensor, shared_array(base._alias.view))
    if base._alias is None:
        base._alias = _new_alias(base)
    return through(tensor, base._alias.array)


def _new_alias(base: Tensor) -> Alias:
    """An array with a base's elements. It takes over their memory, unless something else has it."""
    evaluate([base._node])
    if not _is_lent(base):
        return Alias((snapshot := to_array(base._node)).copy(), snapshot)
    shape, dtype = base._node.shape, base._node.dtype
    with locks.graph:
        array = base._node.buffer.given_up(shape, dtype) if is_sole_owner(base) else None
        array = to_array(base._node).copy() if array is None else array
        base._node = _blank(shape, dtype, base._node.device)
    return Alias(array, None)


def values_of(tensor: Tensor) -> Any:
    """A NumPy array to be read at once. A view of a computed tensor needs no kernel."""
    if base_of(tensor)._alias is not None and (part := _shared_part(tensor)) is not None:
        return np.asarray(part)
    base = tensor._base
    if base is not None and base._alias is None and mode.trace is None and device_of(base) is CPU:
        node = base._node
        if node.buffer is not None or math.prod(node.shape) <= FEW_ELEMENTS:
            return through(tensor, to_array(node))
    return to_array(read(tensor))


def is_leaf(base: Tensor, node: Node) -> bool:
    """Whether `backward()` collects a gradient for `base`, whose value is `node`."""
    return node.op is VARIABLE and node.attrs is not None and node.attrs() is base


def as_leaf(base: Tensor, node: Node) -> Node:
    leaf = variable(detach(node) if node.flags & HISTORY else node, TRACKED, weakref.ref(base))
    if node.buffer is not None:
        leaf.buffer, leaf.inputs = node.buffer, ()
    return leaf


def write(tensor: Tensor, value: Node) -> None:
    """Replace the tensor's elements. `value` has its shape and dtype."""
    base, view = (tensor, ()) if tensor._base is None else (tensor._base, tensor._view)
    if base._alias is not None and _write_to_array(tensor, value):
        return
    old = read(base) if base._alias is None else read_fixed(base)
    history = old.flags and old.flags & (TRACKED | SPENT | mode.watching)
    detached = view and type(view[0]) is Detached
    unseen = history and (detached or not history & mode.recording)
    leaf = history and is_leaf(base, old)
    if leaf and not unseen and mode.recording & TRACKED:
        message = "a tensor that requires a gradient can be changed only under fs.no_grad()"
        raise error(RuntimeError, "write", message)
    sources, value = [old], stabilised(value)
    if old.device is not None and value.device is not old.device:
        value = on_device(value, old.device)
    if view:
        for step in view[:-1]:
            sources.append(step.read(sources[-1]))
        for step in reversed(view):
            value = step.write(sources.pop(), value)
    if leaf:
        value = as_leaf(base, value)
    elif unseen:  # gradients go on as if nothing had been written
        with changed_mode(recording=mode.recording | history):
            value = redirect(value, old)
    elif value.flags & HISTORY and not mode.recording & HISTORY:
        value = detach(value)
    repoint(base, value)
    del old, sources  # or the old value would look as if it were still wanted
    if mode.trace is None and not value.flags & HISTORY:
        mode.written[id(base)] = weakref.ref(base)
    if value.site is None and value.buffer is None:
        value.site = user_site(3)
        if value.inputs:
            account(value, WRITE_BUDGET if view and not value.flags & HISTORY else BUDGET)


def _write_to_array(tensor: Tensor, value: Node) -> bool:
    """Write only what the tensor shows of a shared array, unless its node has more to keep."""
    kept = HISTORY if _is_small_view(tensor) else HISTORY | EXPONENTIAL
    if value.flags & kept or (part := _shared_part(tensor)) is None or not part.flags.writeable:
        return False
    values = to_array(beneath(stabilised(value) if value.flags else value, EXPAND))
    end_loans()
    part[...] = values
    return True


def write_scattered(tensor: Tensor, scatter: Node) -> None:
    """Write a scatter into the tensor that it read. The caller must have no more use for either."""
    if base_of(tensor)._alias is None or not _scatter_to_array(tensor, scatter):
        write(tensor, scatter)


def _scatter_to_array(tensor: Tensor, scatter: Node) -> bool:
    """Write only the elements of a shared array that are picked, if they are few."""
    if scatter.op is not SCATTER or scatter.flags & HISTORY or not _is_lent(tensor):
        return False
    (old, *operands), part = scatter.inputs, _shared_part(tensor)
    if part is None or not part.flags.writeable or SMALL_PART * operands[0].size > part.size:
        return False
    evaluate(operands)
    value, *indices = map(to_array, operands)
    end_loans(sparing=old)
    scatter_in_place(np.asarray(part), value, indices, *scatter.attrs)
    return True


def view_of(tensor: Tensor, step: ViewStep, replacing: bool = False) -> Tensor:
    """A view through one more step, or through `step` in place of the last."""
    view = _new(TensorBase._result_type)
    if (base := tensor._base) is None:
        base, steps = tensor, _NO_STEPS
    else:
        steps = tensor._view[: -1 if replacing else None]
    view._base = base
    flags = base._node.flags
    hidden = flags and flags & (TRACKED | mode.watching) and not mode.recording & HISTORY
    if (hidden or type(step) is Detached) and not (steps and type(steps[0]) is Detached):
        steps = (Detached(base.shape), *steps)  # first, so that the other steps still compose
    view._view = steps if type(step) is Detached else (*steps, step)
    view._cells, view._trace = None, mode.trace
    if base._views is None:
        base._views = {}
    base._views[id(view)] = weakref.ref(view)  # a dead view's address is soon used again
    return view


def view_through(tensor: Tensor, steps: Sequence[ViewStep]) -> Tensor:
    for step in steps:
        tensor = view_of(tensor, step)
    return tensor


def last_strided(tensor: Tensor) -> tuple[Strided, bool]:
    """The step that further indexing composes with, and whether it is already in the chain."""
    if tensor._base is not None and isinstance(step := tensor._view[-1], Strided):
        return step, True
    return Strided.whole(tensor.shape), False


def permuted(tensor: Tensor, order: Sequence[int]) -> Tensor:
    step, replacing = last_strided(tensor)
    return view_of(tensor, step.permuted(order), replacing)


def flipped(tensor: Tensor, axes: Sequence[int]) -> Tensor:
    step, replacing = last_strided(tensor)
    return view_of(tensor, step.flipped(axes), replacing)


def reshaped(tensor: Tensor, shape: Shape) -> Tensor | None:
    """A view with another shape, or None where NumPy would copy."""
    old = tensor.shape
    if [n for n in old if n != 1] == [n for n in shape if n != 1]:
        step, replacing = last_strided(tensor)
        return view_of(tensor, step.with_unit_axes(shape), replacing)
    note_layout(tensor)
    if isinstance(alias := base_of(tensor)._alias, Alias):  # it may lie otherwise than a new array
        try:
            Reshaped(shape).of_array(through(tensor, alias.array))
        except ValueError:
            return None
    if tensor._base is None:
        return view_of(tensor, Reshaped(shape))
    if reshaped_strides(old, view_strides(tensor._base.shape, tensor._view), shape) is None:
        return None
    return view_of(tensor, Reshaped(shape), type(tensor._view[-1]) is Reshaped)


def broadcast(tensor: Tensor, shape: Shape) -> Tensor:
    return view_of(tensor, Expanded(shape))


def read_only(tensor: Tensor) -> Tensor:
    return view_of(tensor, ReadOnly(tensor.shape))


def detached(tensor: Tensor) -> Tensor:
    """A view that gradients do not pass through."""
    return view_of(tensor, Detached(tensor.shape))

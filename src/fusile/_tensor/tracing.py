"""How the engine tells `jit` of the state and the Python code that it uses.

`jit` steps through the user's code and sees what that does. The engine's own functions run
directly, so they reach anything that may change between calls through these. With no trace open,
each does the obvious thing.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from fusile._base.errors import user_site
from fusile._graph.node import mode

if TYPE_CHECKING:
    from fusile._tensor.tensor import Tensor

_T = TypeVar("_T")


class Constant:
    """The base of engine objects that never change, so that replays return the trace's own."""


def jit_trace() -> Any:
    """The trace that `jit` has open, even from inside `vmap` or `scan`, or None."""
    return mode.trace and mode.trace.jit


def follow(function: Callable[..., _T]) -> Callable[..., _T]:
    """One of the user's functions, in the form in which the engine has to call it."""
    return function if (trace := jit_trace()) is None else trace.follow(function)


def call_formula(function: Callable[..., _T], *args: Any, **kwargs: Any) -> _T:
    """Call code of ours that uses only its arguments, so `jit` need not follow its callbacks."""
    if (trace := jit_trace()) is None:
        return function(*args, **kwargs)
    return trace.python.call_formula(function, args, kwargs)


def fetch(function: Callable[..., _T], *objects: Any) -> _T:
    """`function(*objects)`, which looks something up and has no effects. `jit` repeats it."""
    return function(*objects) if (trace := jit_trace()) is None else trace.fetch(function, *objects)


def decline(reason: str) -> None:
    """Have `jit` run the function as plain code, since what comes next cannot be replayed."""
    if (trace := jit_trace()) is not None and trace.is_for_replay:
        trace.refuse(reason)


def variable(function: Any, name: str) -> Any:
    """A variable from outside a function that its code names, or else `NotImplemented`."""
    code, trace = function.__code__, jit_trace()
    try:
        if trace is not None:
            return trace.variable(function, name)
        if name in code.co_freevars:
            return function.__closure__[code.co_freevars.index(name)].cell_contents
    except (NameError, ValueError):
        return NotImplemented
    return function.__globals__.get(name, vars(builtins).get(name, NotImplemented))


def note_layout(tensor: Tensor) -> None:
    """Say that the result depends on the tensor's strides, as whether a reshape copies does."""
    if (trace := jit_trace()) is not None:
        trace.laid_out.add(id(tensor if tensor._base is None else tensor._base))


def note_squeeze(tensor: Tensor, kept: Sequence[int]) -> None:
    """Say that these axes of a result would have been dropped, if their lengths were 1."""
    if (trace := jit_trace()) is not None and any(type(tensor.shape[a]) is not int for a in kept):
        base = tensor if tensor._base is None else tensor._base
        trace.squeezed.append((base._node, tensor.shape, user_site()))


def cells_of(tensor: Tensor) -> dict[str, Any]:
    if tensor._cells is None:
        tensor._cells = {}
    return tensor._cells


def load(tensor: Tensor, key: str) -> Any:
    """Something that a tensor carries, such as its gradient or its hooks, or None."""
    if mode.trace is not None and (trace := mode.trace.jit) is not None:
        return trace.load(tensor, key)
    return tensor._cells.get(key) if tensor._cells else None


def store(tensor: Tensor, key: str, value: Any) -> None:
    if mode.trace is not None and (trace := mode.trace.jit) is not None:
        trace.store(tensor, key, value)
    else:
        cells_of(tensor)[key] = value

"""Work on numbers and on other libraries' arrays, which the script does anew at each call.

Only what is known to have no effects is followed, since the script may yet fail a later guard.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fusile._tensor.live import LIVE, Live, LiveArray, LiveSize
from fusile._tensor.tensor import Tensor
from fusile._transforms.jit.python.kinds import is_array, is_number
from fusile._transforms.jit.python.state import State

MAKERS = frozenset(
    getattr(np, name)
    for name in """arange array asarray asanyarray ascontiguousarray dtype empty eye finfo full
    iinfo indices isscalar issubdtype ndindex ones promote_types tri tril_indices triu_indices zeros
    identity broadcast_shapes""".split()
)
_WRITERS = frozenset(
    """copyto fill_diagonal place put put_along_axis putmask save savetxt savez savez_compressed
    apply_along_axis apply_over_axes piecewise nan_to_num""".split()
)
_PROPERTIES = frozenset(
    "T mT denominator device dtype imag itemsize nbytes ndim numerator real shape size".split()
)
_METHODS = frozenset(
    """all any argmax argmin argsort astype bit_length bool clip clone conj conjugate contiguous
    copy cpu cumsum detach dim dot double flatten float half int is_integer item long max mean min
    nonzero numel numpy permute prod ravel repeat reshape round size squeeze std sum swapaxes t take
    to tolist transpose unsqueeze var view __abs__ __bool__ __contains__ __getitem__ __invert__
    __len__ __neg__ __pos__""".split()
)
_OPERATORS = frozenset(
    f"__{side}{name}__"
    for side in ("", "r")
    for name in "add sub mul truediv floordiv mod pow matmul and or xor lt le eq ne gt ge".split()
)


def is_pure(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether it is a NumPy function, called so that it changes nothing."""
    if kwargs.keys() & {"out", "overwrite_input"}:
        return False
    if type(function) is np.ufunc:
        return len(args) <= function.nin
    if type(function) is type(np.sum):
        return function.__name__ not in _WRITERS and not _is_given_out(function, args)
    return function in MAKERS or (isinstance(function, type) and issubclass(function, np.generic))


def only_reads(method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a call of an array's method is known to change nothing."""
    is_given_out = "out" in kwargs or any(type(x) is LiveArray for x in args[2:])
    return method in _METHODS and not is_given_out


def _is_given_out(function: Any, args: tuple[Any, ...]) -> bool:
    """Whether an argument after the second is an array, and `out` may be among those."""
    if not any(type(x) is LiveArray for x in args[2:]):
        return False
    try:
        return "out" in list(inspect.signature(function).parameters)[: len(args)]
    except ValueError:
        return function is not np.where


def is_worked_out_by_script(*operands: Any) -> bool:
    """Whether an operator on these is one that `Live` and tensors do not see to themselves."""
    kinds = set(map(type, operands))
    if not all(k in (*LIVE, bool, complex) or is_number(k) or is_array(k) for k in kinds):
        return False
    return not kinds.isdisjoint(LIVE) and not kinds <= {Live, LiveSize, int, float, bool}


def operate(state: State, function: Callable[..., Any], a: Any, b: Any, is_in_place: bool) -> Any:
    if is_in_place and (type(a) is LiveArray or is_array(type(a))):
        state.trace.refuse("it changes an array in place")
    return state.computed(function, a, b)


def attribute(state: State, x: Live | LiveArray, name: str) -> Any:
    if name == "__class__":
        return type(x.value)
    if not hasattr(x.value, name):
        raise AttributeError(f"{type(x.value).__name__!r} object has no attribute {name!r}")
    if callable(getattr(x.value, name)):
        return functools.partial(call_method, state, x, name)
    if name not in _PROPERTIES:
        state.trace.refuse(f"it reads {name} of a {type(x.value).__name__}")
    return state.computed(operator.attrgetter(name), x)


def call_method(state: State, x: Live | LiveArray, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if name in _OPERATORS and isinstance(args[0], Tensor):
        return NotImplemented
    if not only_reads(name, (x, *args), kwargs):
        state.trace.refuse(f"it calls {type(x.value).__name__}.{name}")
    return state.computed(getattr(type(x.value), name), x, *args, **kwargs)

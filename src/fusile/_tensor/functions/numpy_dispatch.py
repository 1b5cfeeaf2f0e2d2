"""What NumPy's functions and ufuncs do when they are given a tensor.

They work on its values, unless that would lose a gradient. Then their namesake here takes the
call, and if there is none they raise.
"""

from __future__ import annotations

import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from fusile._base.dtypes import INEXACT
from fusile._base.errors import error
from fusile._graph.node import HISTORY, SYMBOLIC, TRACKED, mode
from fusile._tensor.functions.escapes import would_lose
from fusile._tensor.functions.overloads import Parameters
from fusile._tensor.gradients import no_grad
from fusile._tensor.storage import TensorBase, read

if TYPE_CHECKING:
    from fusile._tensor.tensor import Tensor

# `array * tensor` arrives as one of these, and always gives a tensor.
_OPERATORS = {
    *(np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.remainder, np.power),
    *(np.matmul, np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.left_shift, np.right_shift),
    *(np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
}
_NAMESPACES = {"numpy": "fusile", "numpy.linalg": "fusile.linalg", "numpy.fft": "fusile.fft"}
_OUR_NAMES = {
    "around": "round",
    "conjugate": "conj",
    "copy": "array",
    "fabs": "abs",
    "left_shift": "bitwise_left_shift",
    "right_shift": "bitwise_right_shift",
}
_OUR_KEYWORDS = {"a_min": "min", "a_max": "max"}
_NO_RESULT: Any = object()


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _has_gradient(values: Any) -> bool:
    flags = TRACKED | mode.watching
    return any(isinstance(x, TensorBase) and would_lose(x, flags) for x in _leaves(values))


def _has_floats(values: Any) -> bool:
    return any(
        isinstance(x, float | complex) or getattr(x, "dtype", None) in INEXACT
        for x in _leaves(values)
    )


def _lost(name: str, cause: str) -> TypeError:
    message = f"{cause}, so a gradient would be lost; use fusile's functions, or detach() it"
    return error(TypeError, name, message)


@cache
def _namesake(function: Any) -> Callable[..., Any] | None:
    """Our array function of that name, in NumPy's form. SciPy's special ufuncs have some too."""
    name = function.__name__
    if isinstance(function, np.ufunc):
        homes = np, sys.modules.get("scipy.special")
        home = "fusile" if any(getattr(x, name, None) is function for x in homes) else None
        if home and name in importlib.import_module("fusile.special").__all__:
            home = "fusile.special"
    else:
        home = _NAMESPACES.get(function.__module__)
    found = home and vars(importlib.import_module(home)).get(_OUR_NAMES.get(name, name))
    found = inspect.unwrap(found) if inspect.isfunction(found) else None
    return found if found and found.__globals__["__package__"] == __package__ else None


_parameters_of_ours = cache(Parameters)


@cache
def _parameters(function: Any) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except ValueError:  # some of NumPy's that are written in C
        return {}


def _call_namesake(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """The operands go by position and the rest by name, since the orders differ after them."""
    is_method = isinstance(getattr(function, "__self__", None), np.ufunc)  # such as `add.reduce`
    if is_method or (ours := _namesake(function)) is None:
        return _NO_RESULT
    own, theirs = _parameters_of_ours(ours), _parameters(function)
    if theirs and not own.is_variadic and not isinstance(function, np.ufunc):
        count = max(len(own.unnamed), 1)
        options = dict(zip(theirs, args)) | options
        args = tuple([options.pop(name) for name in list(theirs)[:count] if name in options])
    given = {
        _OUR_KEYWORDS.get(name, name): value
        for name, value in options.items()
        if name not in theirs or value is not theirs[name].default
    }
    fits = own.keywords.issuperset(given) and len(args) <= own.most and "out" not in given
    return ours(*args, **given) if fits else _NO_RESULT


def _keeping_gradients(
    function: Any, args: tuple[Any, ...], options: dict[str, Any], on_values: Callable[[], Any]
) -> Any:
    """A result that has no gradient, such as that of `argmax` or `allclose`, is still NumPy's."""
    name = function.__name__
    if _has_floats(options.get("out")):
        raise _lost(name, "a NumPy array cannot hold a tensor's history (write a = a + t for +=)")
    result = _call_namesake(function, args, options)
    tensors = [x for x in _leaves(result) if isinstance(x, TensorBase)]
    if result is None or any(read(x).flags & (HISTORY | SYMBOLIC) for x in tensors):
        return result
    with no_grad():
        values = on_values()
    is_written = values is None and mode.watching  # as by `copyto`
    if result is _NO_RESULT and (is_written or _has_floats(values)):
        raise _lost(name, "fusile has no such function, or not with these arguments")
    return values


def _as_arrays(values: Any) -> list[Any]:
    return [np.asarray(x) if isinstance(x, TensorBase) else x for x in values]


def apply_ufunc(self: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if method == "__call__" and not options and ufunc in _OPERATORS:
        return _namesake(ufunc)(*inputs)  # type: ignore[misc]
    written = inputs[:1] if method == "at" else options.get("out", ())
    if any(isinstance(x, TensorBase) for x in written):
        message = "NumPy cannot write into a tensor; use fusile's function, or assign the result"
        raise error(TypeError, ufunc.__name__, message)
    function = ufunc if method == "__call__" else getattr(ufunc, method)

    def on_values() -> Any:
        return function(*_as_arrays(inputs), **dict(zip(options, _as_arrays(options.values()))))

    if not _has_gradient([inputs, *options.values()]):
        return on_values()
    return _keeping_gradients(
        function, inputs, options | ({"out": written} if written else {}), on_values
    )


def apply_function(
    self: Tensor, function: Any, types: Any, args: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    is_known = all(issubclass(kind, TensorBase | np.ndarray) for kind in types)
    if not is_known or not hasattr(function, "_implementation"):
        return NotImplemented

    def on_values() -> Any:
        return function._implementation(*args, **options)

    if not _has_gradient([args, *options.values()]):
        return on_values()
    return _keeping_gradients(function, args, options, on_values)

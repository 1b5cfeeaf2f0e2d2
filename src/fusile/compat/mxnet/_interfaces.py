"""Whether a program uses `mx.np`, and the crossing between its arrays and the classic ones.

The dialect's own layers and helpers are written for classic arrays. Under `npx.set_np()` they get
those, with the same elements and history, and the program gets `mx.np`'s back.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

from fusile.compat._common import missing
from fusile.compat.mxnet.ndarray._array import NDArray

_chosen = {"shape": False, "array": False}


class _Thread(threading.local):
    is_inside = False  # classic code is running for a program that uses `mx.np`


_thread = _Thread()


def set_np(shape: bool = True, array: bool = True) -> None:
    """Have Gluon give arrays of `mx.np`, which may have no axes whatever `shape` is."""
    if array and not shape:
        raise ValueError("NumPy's arrays need NumPy's shapes")
    _chosen.update(shape=shape, array=array)


def reset_np() -> None:
    set_np(False, False)


def is_np_shape() -> bool:
    return _chosen["shape"]


def is_np_array() -> bool:
    return _chosen["array"] and not _thread.is_inside


def use_np(func: Any) -> Any:
    """Call a function under `set_np()`. A block needs no more than arrays of `mx.np` as inputs."""
    if isinstance(func, type):
        if not hasattr(func, "collect_params"):
            missing.feature("mxnet.util.use_np for a class that is not a block")
        return func

    @functools.wraps(func)
    def call(*args: Any, **kwargs: Any) -> Any:
        before = dict(_chosen)
        set_np()
        try:
            return func(*args, **kwargs)
        finally:
            _chosen.update(before)

    return call


def converted(x: Any, to_numpy: bool) -> Any:
    if isinstance(x, NDArray):
        return x.as_np_ndarray() if to_numpy else x.as_nd_ndarray()
    if type(x) is dict:
        return {key: converted(item, to_numpy) for key, item in x.items()}
    return type(x)(converted(item, to_numpy) for item in x) if type(x) in (list, tuple) else x


def shown(x: Any) -> Any:
    """Arrays of the kind that the running code uses."""
    return converted(x, True) if is_np_array() else x


def is_involved(args: tuple[Any, ...]) -> bool:
    """Whether a call with these arguments is part of a program that uses `mx.np`."""
    return _chosen["array"] or _thread.is_inside or any(map(_is_numpy, args))


def _is_numpy(x: Any) -> bool:
    return isinstance(x, NDArray) and x._is_numpy


def crossing(is_classic: bool, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a function that is written for one kind of array, and convert what it gives."""
    was_inside, _thread.is_inside = _thread.is_inside, is_classic
    try:
        result = function(*converted(args, not is_classic), **converted(kwargs, not is_classic))
    finally:
        _thread.is_inside = was_inside
    return converted(result, not was_inside)


def classic(function: Callable[..., Any]) -> Callable[..., Any]:
    """Offer a function of classic arrays to programs of both kinds."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if is_involved(args):
            return crossing(True, function, *args, **kwargs)
        return function(*args, **kwargs)

    return call

"""The names that a checkpoint may use, and what each builds. None of them runs the file's code."""

from __future__ import annotations

import argparse
import inspect
import math
import re
from abc import ABC, abstractmethod
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from fusile._base.dtypes import DType
from fusile._io.refusals import Allowance, Unreadable

_LARGEST_KEY = 256  # items, since hashing a nest of tuples has no limit of its own
_BYTES_PER_ITEM = 64  # of a set or a dictionary, roughly


class Storage:
    """A flat run of elements in the file, which tensors are views of."""

    def __init__(self, dtype: DType, count: int, read: Callable[[], Any]) -> None:
        self.dtype, self._count, self._read = dtype, count, read
        self._was_read, self._kept = False, None

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, part: slice) -> Storage:
        return Storage(self.dtype, part.stop - part.start, lambda: self.elements()[part])

    def elements(self) -> Any:
        """They are kept from the second call on, so only shared storages stay in memory."""
        elements = self._read().view(self.dtype) if self._kept is None else self._kept
        self._kept, self._was_read = elements if self._was_read else None, True
        return elements


class Vocabulary(ABC):
    """Plain data and NumPy's arrays, for one reading of a file. A subclass adds its tensors."""

    def __init__(self, size: int) -> None:
        self.allowance = Allowance(size)
        self.names: dict[str, Any] = dict(_NAMES)  # what each dotted name stands for
        self.calls: dict[Any, Callable[..., Any]] = dict(_CALLS)  # what calling those does
        self.records: set[type] = {argparse.Namespace}  # classes that are just their attributes

    def define(self, name: str, build: Callable[..., Any]) -> None:
        """Let a checkpoint call `build` by this name."""
        self.names[name] = self.calls[build] = build

    def find(self, module: str, name: str) -> Any:
        """What a pickle gets for a name."""
        module, name = exactly(module, str), exactly(name, str)
        spelling = module.replace("__builtin__", "builtins").replace("numpy._core", "numpy.core")
        if f"{spelling}.{name}" in self.names:
            return self.names[f"{spelling}.{name}"]
        return self.find_other(module, name)

    def make(self, maker: Any, arguments: Any, is_new_object: bool) -> Any:
        """The result of a pickle's call."""
        self._spend_on(*exactly(arguments, tuple))
        if isinstance(maker, type) or inspect.isroutine(maker):
            if is_new_object and not arguments and maker in self.records:
                return object.__new__(maker)  # type: ignore[arg-type]
            if maker in self.calls:
                return self.calls[maker](*arguments)
        raise Unreadable("it calls something that a checkpoint may not, and loading runs no code")

    def restore(self, target: Any, state: Any) -> None:
        """Give an object that `make` returned its state."""
        self._spend_on(*state if type(state) is tuple else [state])
        if type(target) in self.records:
            vars(target).update(attributes(target, state))
        elif type(target) is _Dtype:
            target.dtype = target.dtype.newbyteorder(exactly(exactly(state, tuple)[1], str))
        elif type(target) is np.ndarray:
            _fill_array(target, *exactly(state, tuple)[1:])
        elif type(target) is OrderedDict:
            if type(state) is dict and _is_metadata(metadata := state.get("_metadata")):
                vars(target)["_metadata"] = metadata  # the versions of a state's modules
        else:
            raise Unreadable(f"it sets the state of a {type(target).__name__}")

    def _spend_on(self, *values: Any) -> None:
        """A pickle can have one long value copied any number of times."""
        cost = _BYTES_PER_ITEM * len(values)
        cost += sum(len(x) for x in values if type(x) in (str, bytes, bytearray))
        cost += sum(_BYTES_PER_ITEM * len(x) for x in values if type(x) in (list, tuple, dict))
        self.allowance.spend(cost, "its objects")

    @abstractmethod
    def find_other(self, module: str, name: str) -> Any:
        """What a name that is not in `names` stands for. It raises if there is nothing."""

    @abstractmethod
    def dtype_of(self, kind: Any) -> DType | None:
        """The dtype of a class of storages, or None if `kind` is no such class."""

    @abstractmethod
    def placed(self, storage: Storage, location: str) -> Any:
        """What a pickle gets for a storage that was saved from this device."""

    @abstractmethod
    def tensor(self, storage: Any, offset: int, size: Any, stride: Any) -> Any:
        """A tensor as PyTorch described one up to 0.3, when no axes meant no elements."""


def checked_key(key: Any) -> Any:
    """`key`, if it is safe to hash."""
    items = [key]
    for item in items:
        if isinstance(item, tuple | frozenset):
            items += item
        if len(items) > _LARGEST_KEY:
            raise Unreadable("a key in it is too large")
    return key


def exactly(value: Any, *kinds: type) -> Any:
    """`value`, if its type is one of these."""
    if type(value) not in kinds:
        got, wanted = type(value).__name__, kinds[0].__name__
        raise Unreadable(f"it is damaged: a {got} stands for a {wanted}")
    return value


def attributes(target: Any, state: Any) -> dict[str, Any]:
    """`state`, if it is a dictionary of attributes that hide no method of `target`."""
    for name in exactly(state, dict):
        if inspect.isfunction(getattr(type(target), exactly(name, str), None)):
            raise Unreadable(f"it replaces the method {name} of a {type(target).__name__}")
    return state


def _is_metadata(x: Any) -> bool:
    return isinstance(x, dict) and all(isinstance(notes, dict) for notes in x.values())


def _keys(items: Any) -> list[Any]:
    return [checked_key(key) for key in exactly(items, list, tuple)]


def _ordered_dict(items: Any = ()) -> Any:
    return OrderedDict((checked_key(key), value) for key, value in exactly(items, list, tuple))


def _defaultdict(factory: Any = None) -> Any:
    if not any(factory is x for x in (None, dict, list, int, float, set)):
        raise Unreadable("it holds a defaultdict whose factory is not allowed")
    return defaultdict(factory)


def _bytes(data: Any = b"", encoding: str = "latin1") -> bytes:
    """Python 2's strings are read as Latin-1, and protocol 2 writes bytes in that way."""
    return data.encode("latin1") if type(data) is str else bytes(exactly(data, bytes, bytearray))


class _Dtype:
    """NumPy's own would take any state."""

    def __init__(self, code: str, *flags: Any) -> None:
        if not re.fullmatch(r"[biufcSU]\d{1,4}", exactly(code, str)):
            raise Unreadable(f"it holds an array of {code[:20]!r}, neither numbers nor text")
        self.dtype = np.dtype(code)


def _scalar(dtype: _Dtype, data: Any) -> Any:
    return np.frombuffer(_bytes(data), exactly(dtype, _Dtype).dtype)[0]


def _empty_array(*_: Any) -> Any:
    return np.zeros(0)


def _fill_array(target: Any, shape: Any, dtype: Any, is_fortran: Any, data: Any) -> None:
    shape = tuple(exactly(n, int) for n in exactly(shape, tuple)[:64])
    dtype, data = exactly(dtype, _Dtype).dtype, _bytes(data)
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != len(data):
        raise Unreadable("an array in it does not have the size that it claims")
    target.__setstate__((1, shape, dtype, exactly(is_fortran, bool, int), data))


def _array(data: Any, dtype: Any, shape: Any, order: str) -> Any:
    """How protocol 5 writes an array."""
    _fill_array(array := _empty_array(), shape, dtype, exactly(order, str) == "F", data)
    return array


_NAMES: dict[str, Any] = {
    **{f"builtins.{x.__name__}": x for x in (dict, list, int, float, complex, set, frozenset)},
    **{f"collections.{x.__name__}": x for x in (OrderedDict, defaultdict, Counter)},
    "builtins.bytes": _bytes,
    "builtins.bytearray": bytearray,
    "_codecs.encode": _bytes,
    "argparse.Namespace": argparse.Namespace,
    "numpy.dtype": _Dtype,
    "numpy.ndarray": np.ndarray,
    "numpy.core.multiarray._reconstruct": _empty_array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _array,
}
_CALLS: dict[Any, Callable[..., Any]] = {
    **{x: x for x in (_bytes, _Dtype, _scalar, _empty_array, _array)},
    OrderedDict: _ordered_dict,
    defaultdict: _defaultdict,
    Counter: lambda counts: Counter(exactly(counts, dict)),
    bytearray: lambda *data: bytearray(_bytes(*data)),
    complex: lambda real, imag: complex(exactly(real, float), exactly(imag, float)),
    set: lambda items=(): set(_keys(items)),
    frozenset: lambda items=(): frozenset(_keys(items)),
}

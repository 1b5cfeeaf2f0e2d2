"""Saves into a dictionary of arrays, and loads from one. Its keys are paths such as `fc/W`."""

import contextlib
import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from fusile.compat import cupy
from fusile.compat._common.arguments import listed
from fusile.compat.chainer.serializer import Deserializer, Serializer


class _AtPath:
    path: str

    def __getitem__(self, key: str) -> Any:
        child = copy.copy(self)
        child.path = f"{self.path}{key.strip('/')}/"
        return child


class DictionarySerializer(_AtPath, Serializer):
    def __init__(self, target: Any = None, path: str = "") -> None:
        self.target, self.path = {} if target is None else target, path

    def __call__(self, key: str, value: Any) -> Any:
        self.target[self.path + key.lstrip("/")] = cupy.asnumpy(value)
        return value


def serialize(obj: Any) -> dict[str, Any]:
    (serializer := DictionarySerializer()).save(obj)
    return serializer.target


def entries_of(obj: Any) -> dict[str, Any]:
    """A dictionary stands for itself."""
    return {k: cupy.asnumpy(x) for k, x in obj.items()} if isinstance(obj, dict) else serialize(obj)


def is_none(entry: Any) -> bool:
    return entry.dtype == object and entry.shape == () and entry[()] is None


class NpzDeserializer(_AtPath, Deserializer):
    def __init__(
        self, npz: Mapping[str, Any], path: str = "", strict: bool = True, ignore_names: Any = None
    ) -> None:
        self.npz, self.path, self.strict, self.ignore_names = npz, path, strict, ignore_names or []
        self._source, self._is_rehearsal = "the checkpoint", False

    def __call__(self, key: str, value: Any) -> Any:
        key = self.path + key.lstrip("/")
        if self._is_ignored(key) or not (self.strict or key in self.npz):
            return value
        if key not in self.npz:
            raise KeyError(f"{key} is not in {self._source}")
        entry = np.asarray(self.npz[key])
        if value is not None and not is_none(entry):
            self._check(key, entry, value)
        if self._is_rehearsal:
            return value
        if is_none(entry):
            return None
        if value is None:
            return entry
        if isinstance(value, np.ndarray | cupy.ndarray):
            value[...] = entry
            return value
        item = entry.item()
        return type(value)(item.decode() if isinstance(item, bytes) else item)

    def _is_ignored(self, key: str) -> bool:
        tests = listed(self.ignore_names)
        return any(test(key) if callable(test) else test == key for test in tests)

    def _check(self, key: str, entry: Any, value: Any) -> None:
        shape, dtype = np.shape(value), getattr(value, "dtype", None) or np.dtype(type(value))
        sizes = zip(entry.shape[::-1], (*shape[::-1], *[1] * entry.ndim))
        if any(own not in (1, wanted) for own, wanted in sizes):
            raise ValueError(f"{key} has shape {entry.shape} in {self._source}, not {shape}")
        if dtype.kind not in "OU" and not np.can_cast(entry.dtype, dtype, "same_kind"):
            raise TypeError(f"{key} is {entry.dtype} in {self._source}, which is not like {dtype}")

    def load_whole(self, obj: Any, source: str) -> None:
        """A rehearsal comes first, so that entries which do not fit leave a model as it was."""
        self._source = repr(source)
        rehearsal = copy.copy(self)
        rehearsal._is_rehearsal = True
        if hasattr(obj, "updater"):  # a trainer, whose extensions may act on what they are given
            rehearsal["updater"].load(obj.updater)
        elif hasattr(obj, "namedparams") or hasattr(obj, "target"):
            with contextlib.suppress(AttributeError):  # of the None that stood for an entry
                rehearsal.load(obj)
        self.load(obj)

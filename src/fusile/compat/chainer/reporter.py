"""Values that links report, and their statistics.

A reported variable is not read. The optimizer's step computes it along with the parameters.
"""

import collections
import contextlib
import json
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

import fusile as fs
from fusile.compat import cupy
from fusile.compat.chainer import _leftovers
from fusile.compat.chainer.configuration import config
from fusile.compat.chainer.serializer import Deserializer
from fusile.compat.chainer.variable import Variable


class _Active(threading.local):
    def __init__(self) -> None:
        self.reporters: list[Reporter] = []


_active = _Active()


class Reporter:
    def __init__(self) -> None:
        self._observer_names: dict[int, str] = {}
        self.observation: dict[str, Any] = {}

    def __enter__(self) -> None:
        _active.reporters.append(self)

    def __exit__(self, *failure: object) -> None:
        _active.reporters.pop()

    @contextlib.contextmanager
    def scope(self, observation: dict[str, Any]) -> Iterator[None]:
        outer, self.observation = self.observation, observation
        try:
            with self:
                yield
        finally:
            self.observation = outer

    def add_observer(self, name: str, observer: Any) -> None:
        self._observer_names[id(observer)] = name

    def add_observers(self, prefix: str, observers: Iterable[tuple[str, Any]]) -> None:
        for name, observer in observers:
            self.add_observer(prefix + name, observer)

    def add_links(self, name: str, link: Any) -> None:
        """A link under this name, and those in it under their paths."""
        self.add_observer(name, link)
        self.add_observers(name, link.namedlinks(skipself=True))

    def report(self, values: Mapping[str, Any], observer: Any = None) -> None:
        if observer is not None and id(observer) not in self._observer_names:
            raise KeyError(f"the reporter has no observer that is this {type(observer).__name__}")
        for key, value in values.items():
            if isinstance(value, Variable) and not config.keep_graph_on_report:
                value = value._constant()
            name = key if observer is None else f"{self._observer_names[id(observer)]}/{key}"
            self.observation[name] = value
            _note([value])


def get_current_reporter() -> Reporter:
    return _active.reporters[-1]


def report(values: Mapping[str, Any], observer: Any = None) -> None:
    if _active.reporters:
        get_current_reporter().report(values, observer)
    else:  # the program will read them itself, as `classifier.accuracy`
        _note(values.values())


def report_scope(observation: dict[str, Any]) -> Any:
    return get_current_reporter().scope(observation)


def _plain(value: Any) -> Any:
    return value._values() if isinstance(value, Variable) else value


def _scalar_tensors(entries: Iterable[Any]) -> list[fs.Tensor]:
    """An entry is a value, or a value and its weight."""
    values = (x[0] if type(x) is tuple and x else x for x in entries)
    tensors = (x._data if isinstance(x, Variable) else x for x in values)
    return [x for x in tensors if isinstance(x, fs.Tensor) and not x.shape]


def _note(entries: Iterable[Any]) -> None:
    for tensor in _scalar_tensors(entries):
        _leftovers.note(tensor)


def _is_scalar(value: Any) -> bool:
    return np.isscalar(value) or getattr(value, "ndim", None) == 0


class Summary:
    """The mean and deviation of weighted numbers. Of a GPU's arrays, they are such arrays."""

    def __init__(self) -> None:
        self._x = self._x2 = 0.0
        self._n: float = 0
        self._on_gpu = False

    def add(self, value: Any, weight: Any = 1) -> None:
        self._on_gpu |= isinstance(value, cupy.ndarray) or getattr(value, "_on_gpu", False)
        value, weight = np.asarray(_plain(value), float)[()], np.asarray(_plain(weight)).item()
        with np.errstate(all="ignore"):
            self._x = self._x + weight * value
            self._x2 = self._x2 + weight * value * value
        self._n += weight

    def _placed(self, value: Any) -> Any:
        return cupy.asarray(value, np.float32) if self._on_gpu else value

    def compute_mean(self) -> Any:
        return self._placed(self._x / self._n)

    def make_statistics(self) -> tuple[Any, Any]:
        mean = self._x / self._n
        deviation = np.sqrt(np.maximum(self._x2 / self._n - mean * mean, 0))
        return self._placed(mean), self._placed(deviation)

    def serialize(self, serializer: Any) -> None:
        with contextlib.suppress(KeyError):  # older snapshots have no summaries
            self._x, self._x2 = serializer("_x", self._x), serializer("_x2", self._x2)
            loading = isinstance(serializer, Deserializer)
            self._n = serializer("_n", float(self._n) if loading else self._n)


class DictSummary:
    def __init__(self) -> None:
        self._summaries: dict[str, Summary] = collections.defaultdict(Summary)

    def add(self, d: Mapping[str, Any]) -> None:
        """A value is a scalar, or a scalar and its weight. Others are passed over."""
        fs.eval(_scalar_tensors(d.values()))
        for name, entry in d.items():
            value, weight = entry[:2] if isinstance(entry, tuple) else (entry, 1)
            if not _is_scalar(weight):
                raise ValueError(f"the weight of {name!r} must be a scalar")
            if _is_scalar(value):
                self._summaries[name].add(value, weight)

    def compute_mean(self) -> dict[str, Any]:
        return {name: summary.compute_mean() for name, summary in self._summaries.items()}

    def make_statistics(self) -> dict[str, Any]:
        found = {}
        for name, summary in self._summaries.items():
            found[name], found[name + ".std"] = summary.make_statistics()
        return found

    def serialize(self, serializer: Any) -> None:
        with contextlib.suppress(KeyError):  # older snapshots have no summaries
            names = json.loads(serializer("_names", json.dumps(list(self._summaries))))
            self._summaries = collections.defaultdict(
                Summary, {name: self._summaries[name] for name in names}
            )
            for number, summary in enumerate(self._summaries.values()):
                summary.serialize(serializer["_summaries"][str(number)])

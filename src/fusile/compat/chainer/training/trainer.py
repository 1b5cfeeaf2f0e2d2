"""The training loop."""

import contextlib
import dataclasses
import itertools
import os
import time
import traceback
from collections.abc import Iterable, Iterator
from typing import Any

from fusile.compat._common import files
from fusile.compat.chainer.reporter import Reporter
from fusile.compat.chainer.serializer import Deserializer
from fusile.compat.chainer.training.extension import Extension
from fusile.compat.chainer.training.triggers import get_trigger


@dataclasses.dataclass
class _Entry:
    extension: Any
    trigger: Any
    priority: int
    call_before_training: bool

    def tell(self, event: str, *args: Any) -> None:
        if method := getattr(self.extension, event, None):
            method(*args)


class Trainer:
    def __init__(
        self,
        updater: Any,
        stop_trigger: Any = None,
        out: Any = "result",
        extensions: Iterable[Any] | None = None,
    ) -> None:
        self.updater, self.stop_trigger, self.out = (
            updater,
            get_trigger(stop_trigger),
            files.located(out),
        )
        self.observation: dict[str, Any] = {}
        self.reporter = Reporter()
        for name, optimizer in updater.get_all_optimizers().items():
            self.reporter.add_links(name, optimizer.target)
        self._extensions: dict[str, _Entry] = {}
        self._start_at: float | None = None
        self._snapshot_elapsed_time = self._final_elapsed_time = 0.0
        self._done = False
        updater.connect_trainer(self)
        for extension in extensions or ():
            self.extend(extension)

    @property
    def is_before_training(self) -> bool:
        return self.updater.iteration == 0

    @property
    def elapsed_time(self) -> float:
        if self._done:
            return self._final_elapsed_time
        running = 0 if self._start_at is None else time.perf_counter() - self._start_at
        return self._snapshot_elapsed_time + running

    def extend(
        self,
        extension: Any,
        name: str | None = None,
        trigger: Any = None,
        priority: int | None = None,
        *,
        call_before_training: bool = False,
    ) -> None:
        for attribute in "name", "default_name", "__name__":
            name = name or getattr(extension, attribute, None)
        if name is None:
            raise TypeError("the extension has no name of its own, so it has to be given one")
        if name == "training":
            raise ValueError("an extension cannot be named 'training'")
        if trigger is None:
            trigger = getattr(extension, "trigger", Extension.trigger)
        if priority is None:
            priority = getattr(extension, "priority", Extension.priority)
        names = itertools.chain([name], (f"{name}_{k}" for k in itertools.count(1)))
        extension.name = name = next(x for x in names if x not in self._extensions)
        entry = _Entry(extension, get_trigger(trigger), priority, call_before_training)
        self._extensions[name] = entry

    def get_extension(self, name: str) -> Any:
        if name not in self._extensions:
            raise ValueError(f"the extensions are {list(self._extensions)}; got {name!r}")
        return self._extensions[name].extension

    def run(self, show_loop_exception_msg: bool = True) -> None:
        if self._done:
            raise RuntimeError("a trainer can run only once")
        with contextlib.suppress(OSError):  # which matters only to what writes there
            os.makedirs(self.out, exist_ok=True)
        entries = sorted(self._extensions.values(), key=lambda entry: -entry.priority)
        self._start_at = time.perf_counter()
        with self._finishing(entries):
            for entry in entries:
                if not getattr(entry.trigger, "finished", False):
                    entry.tell("initialize", self)
            with self._observing():
                for entry in entries:
                    if entry.call_before_training and self.is_before_training:
                        entry.extension(self)
            while not self.stop_trigger(self):
                with self._observing():
                    self.updater.update()
                    for entry in entries:
                        if entry.trigger(self):
                            entry.extension(self)
        self._final_elapsed_time, self._done = self.elapsed_time, True

    def _observing(self) -> Any:
        self.observation = {}
        return self.reporter.scope(self.observation)

    @contextlib.contextmanager
    def _finishing(self, entries: list[_Entry]) -> Iterator[None]:
        try:
            yield
        except Exception as failure:
            for entry in entries:
                try:
                    entry.tell("on_error", self, failure, failure.__traceback__)
                except Exception:  # it must not hide the first
                    traceback.print_exc(chain=False)
            raise
        finally:
            for entry in entries:
                entry.tell("finalize")
            self.updater.finalize()

    def serialize(self, serializer: Any) -> None:
        parts = {"updater": self.updater, "stop_trigger": self.stop_trigger}
        for name, entry in self._extensions.items():
            parts[f"extensions/{name}"] = entry.extension
            parts[f"extension_triggers/{name}"] = entry.trigger
        for path, part in parts.items():
            if hasattr(part, "serialize"):
                part.serialize(serializer[path])
        elapsed = serializer("_snapshot_elapsed_time", self.elapsed_time)
        if isinstance(serializer, Deserializer):
            self._snapshot_elapsed_time = elapsed

"""The means of what was reported, as a file, a table and a plot."""

import importlib.util
import io
import json
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from fusile.compat._common import files, missing
from fusile.compat.chainer.training.extension import Extension
from fusile.compat.chainer.training.extensions._progress import CLEAR_BELOW, flush
from fusile.compat.chainer.training.triggers import Averaging


class _Report(Averaging, Extension):
    def _entry(self, trainer: Any) -> dict[str, Any] | None:
        if (means := self._means(trainer, trainer.is_before_training)) is None:
            return None
        updater, elapsed = trainer.updater, trainer.elapsed_time
        return means | {
            "epoch": updater.epoch,
            "iteration": updater.iteration,
            "elapsed_time": elapsed,
        }


class LogReport(_Report):
    def __init__(
        self,
        keys: Any = None,
        trigger: Any = (1, "epoch"),
        postprocess: Any = None,
        filename: str | None = None,
        *,
        log_name: str | None = "log",
    ) -> None:
        super().__init__(keys, trigger)
        self._postprocess, self._log_name = postprocess, filename or log_name
        self._log: list[dict[str, Any]] = []

    @property
    def log(self) -> list[dict[str, Any]]:
        return self._log

    def __call__(self, trainer: Any) -> None:
        if (entry := self._entry(trainer)) is None:
            return
        if self._postprocess is not None:
            self._postprocess(entry)
        self._log.append(entry)
        if self._log_name is not None:
            path = os.path.join(trainer.out, self._log_name.format(**entry))
            files.write(path, [json.dumps(self._log, indent=4, default=float).encode()])

    def serialize(self, serializer: Any) -> None:
        if hasattr(self._trigger, "serialize"):
            self._trigger.serialize(serializer["_trigger"])
        self._summary.serialize(serializer["_summary"])
        self._log[:] = json.loads(serializer("_log", json.dumps(self._log, default=float)))


class PrintReport(Extension):
    def __init__(
        self, entries: Sequence[str], log_report: Any = "LogReport", out: Any = None
    ) -> None:
        self._entries, self._log_report, self._out = entries, log_report, out or sys.stdout
        self._widths = [max(len(name), 10) for name in entries]
        self._header = "  ".join(map(str.ljust, entries, self._widths)) + "\n"
        self._log_len = 0

    def __call__(self, trainer: Any) -> None:
        if self._header:
            self._out.write(self._header)
            self._header = ""
        if isinstance(report := self._log_report, str):
            report = trainer.get_extension(report)
        else:
            report(trainer)
        for entry in report.log[self._log_len :]:
            self._out.write(CLEAR_BELOW)
            self._print(entry)
        self._log_len = len(report.log)

    def _print(self, entry: dict[str, Any]) -> None:
        cells = [format(entry[name], "g") if name in entry else "" for name in self._entries]
        self._out.write("".join(x.ljust(n) + "  " for x, n in zip(cells, self._widths)) + "\n")
        flush(self._out)

    def serialize(self, serializer: Any) -> None:
        if not isinstance(self._log_report, str):
            self._log_report.serialize(serializer["_log_report"])


class PlotReport(_Report):
    """Without matplotlib it warns and draws nothing, as Chainer's does."""

    def __init__(
        self,
        y_keys: Any,
        x_key: str = "iteration",
        trigger: Any = (1, "epoch"),
        postprocess: Any = None,
        filename: str | None = None,
        marker: str = "x",
        grid: bool = True,
        *,
        file_name: str = "plot.png",
    ) -> None:
        super().__init__([y_keys] if isinstance(y_keys, str) else y_keys, trigger)
        self._x_key, self._postprocess, self._file_name = x_key, postprocess, filename or file_name
        self._marker, self._grid, self._can_draw = marker, grid, self.available()
        self._data: dict[str, list[Any]] = {key: [] for key in self._keys}

    @staticmethod
    def available() -> bool:
        if importlib.util.find_spec("matplotlib") is None:
            warnings.warn("nothing is plotted without pip install 'fusile[plots]'", stacklevel=2)
            return False
        return True

    def __call__(self, trainer: Any) -> None:
        summary = self._summary
        if not self._can_draw or (entry := self._entry(trainer)) is None:
            return
        for key in self._keys:
            if key in entry:
                self._data.setdefault(key, []).append((entry[self._x_key], entry[key]))
        if any(self._data.values()):
            files.write(os.path.join(trainer.out, self._file_name), [self._picture(summary)])

    def _picture(self, summary: Any) -> bytes:
        figure = missing.extra("matplotlib.figure", "plots").Figure()
        axes = figure.subplots()
        axes.set_xlabel(self._x_key)
        axes.grid(self._grid)
        for key, points in self._data.items():
            if points:
                axes.plot(*zip(*points), marker=self._marker, label=key)
        if self._postprocess is not None:
            self._postprocess(figure, axes, summary)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
        picture, kind = io.BytesIO(), os.path.splitext(self._file_name)[1][1:]
        figure.savefig(picture, format=kind or "png", bbox_inches="tight")
        return picture.getvalue()

    def serialize(self, serializer: Any) -> None:
        self._data = json.loads(serializer(f"_plot_{self._file_name}", json.dumps(self._data)))

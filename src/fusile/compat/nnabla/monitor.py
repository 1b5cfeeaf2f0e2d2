"""Monitors log a run's numbers and pictures, and keep them in a folder."""

import math
import os
import time
from pathlib import Path
from typing import Any

import numpy as np

from fusile.compat._common import files, missing
from fusile.compat.nnabla._graph.variable import as_variable
from fusile.compat.nnabla.logger import logger
from fusile.compat.nnabla.utils.image_utils import imsave


class Monitor:
    def __init__(self, save_path: Any) -> None:
        self.save_path = files.located(save_path)
        Path(self.save_path).mkdir(parents=True, exist_ok=True)

    def _place(self, name: str) -> str:
        return os.path.join(self.save_path, "-".join(name.split(" ")))


class _Table:
    """A line once `interval` indices have passed."""

    def __init__(self, name: str, monitor: Any, interval: int, verbose: bool, suffix: str) -> None:
        self.name, self.interval, self.verbose, self.flush_at = name, interval, verbose, -1
        self._path = monitor and Path(monitor._place(name) + suffix)
        if self._path:
            self._path.write_text("")

    def _report(self, index: int, shown: Any, columns: str) -> None:
        self.flush_at = index
        if self.verbose:
            logger.info("iter=%s {%s}=%s", index, self.name, shown)
        if self._path:
            with self._path.open("a") as file:
                file.write(f"{index} {columns}\n")


class MonitorSeries(_Table):
    """Each line has the mean of the values since the last."""

    def __init__(
        self, name: str, monitor: Any = None, interval: int = 1, verbose: bool = True
    ) -> None:
        super().__init__(name, monitor, interval, verbose, ".series.txt")
        self.buf: list[Any] = []

    def add(self, index: int, value: Any) -> None:
        self.buf.append(np.array(value))
        if index >= self.flush_at + self.interval:
            mean, self.buf = np.mean(self.buf), []
            self._report(index, mean, f"{mean:g}")


class MonitorTimeElapsed(_Table):
    """Each line has the seconds and the steps since the last, and the seconds in all."""

    def __init__(
        self, name: str, monitor: Any = None, interval: int = 100, verbose: bool = True
    ) -> None:
        super().__init__(name, monitor, interval, verbose, ".timer.txt")
        self.start = self.lap = time.time()

    def add(self, index: int) -> None:
        if (steps := index - self.flush_at) >= self.interval:
            before, self.lap = self.lap, time.time()
            part, whole = self.lap - before, self.lap - self.start
            self._report(index, f"{part}[sec/{steps}iter] {whole}[sec]", f"{part} {steps} {whole}")


class MonitorImage:
    """Saves the first pictures of a batch, at index 0 and at the end of each interval."""

    def __init__(
        self,
        name: str,
        monitor: Monitor,
        interval: int = 1000,
        verbose: bool = True,
        num_images: int = 16,
        normalize_method: Any = None,
    ) -> None:
        self.name, self.interval, self.verbose = name, interval, verbose
        self.num_images = num_images
        self.normalize_method = normalize_method or self.default_normalize_method
        self.save_dir = Monitor(monitor._place(name)).save_path

    def default_normalize_method(self, x: Any) -> Any:
        return (x - x.min()) / (np.ptp(x) or 1)

    def add(self, index: int, var: Any) -> None:
        if index == 0 or index % self.interval == self.interval - 1:
            batch = as_variable(var).data.get_data("r")
            batch = np.array(batch.reshape(-1, *batch.shape[-3:])[: self.num_images])
            batch = self.normalize_method(batch)[:, :3]
            if batch.shape[1] == 2:  # blue is full
                batch = np.pad(batch, [(0, 0), (0, 1), (0, 0), (0, 0)], constant_values=1)
            self._save(os.path.join(self.save_dir, f"{index:06}"), batch)
            if self.verbose:
                logger.info("iter=%s {%s} is in %s", index, self.name, self.save_dir)

    def _save(self, stem: str, batch: Any) -> None:
        for k, picture in enumerate(batch):
            imsave(f"{stem}-{k:03}.png", picture, channel_first=True)


class MonitorImageTile(MonitorImage):
    """Saves them as one picture."""

    def _save(self, stem: str, batch: Any) -> None:
        imsave(f"{stem}.png", tile_images(batch))


def tile_images(data: Any, padsize: int = 1, padval: float = 0) -> Any:
    """(N, C, H, W) as one square grid, with the channels last, or dropped if there is one."""
    count, channels, height, width = data.shape
    side, steps = math.ceil(count**0.5), (height + padsize, width + padsize)
    sheet = np.full((side * steps[0], side * steps[1], channels), padval, data.dtype)
    for k, picture in enumerate(data):
        top, left = np.multiply(divmod(k, side), steps)
        sheet[top : top + height, left : left + width] = np.moveaxis(picture, 0, 2)
    return sheet[..., 0] if channels == 1 else sheet


def _plot(filename: Any, column: int, scale: float, options: Any) -> None:
    rows = np.loadtxt(files.located(filename), ndmin=2)
    pyplot = missing.extra("matplotlib.pyplot", "plots")
    pyplot.plot(rows[:, 0], rows[:, column] / scale, **options or {})


def plot_series(filename: Any, plot_kwargs: Any = None) -> None:
    _plot(filename, 1, 1, plot_kwargs)


def plot_time_elapsed(
    filename: Any, elapsed: bool = False, unit: str = "s", plot_kwargs: Any = None
) -> None:
    seconds = {"s": 1, "m": 60, "h": 3600, "d": 86400}
    if unit not in seconds:
        raise ValueError(f"the units are {', '.join(seconds)}; got {unit!r}")
    _plot(filename, 3 if elapsed else 1, seconds[unit], plot_kwargs)

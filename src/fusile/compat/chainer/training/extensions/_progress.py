"""The progress bar."""

import collections
import datetime
import sys
import time
from typing import Any

from fusile.compat.chainer.training.extension import Extension

CLEAR_BELOW = "\x1b[J"


def bar(label: str, share: float, length: int) -> str:
    return f"{label:>10} [{'#' * int(share * length):.<{length}}] {share:6.2%}"


def show(out: Any, lines: list[str]) -> None:
    """The cursor is left above the lines, so that whatever comes next replaces them."""
    back = f"\x1b[{len(lines)}A" if lines else ""
    out.write(CLEAR_BELOW + "".join(line + "\n" for line in lines) + back)
    flush(out)


def flush(out: Any) -> None:
    if hasattr(out, "flush"):
        out.flush()


class ProgressBar(Extension):
    def __init__(
        self,
        training_length: Any = None,
        update_interval: int = 100,
        bar_length: int = 50,
        out: Any = None,
    ) -> None:
        self._training_length, self._update_interval = training_length, update_interval
        self._bar_length, self._out = bar_length, out or sys.stdout
        self._recent: Any = collections.deque(maxlen=100)

    def __call__(self, trainer: Any) -> None:
        updater = trainer.updater
        if updater.iteration % self._update_interval:
            return
        length, unit = self._training_length or trainer.stop_trigger.get_training_length()
        share = min((updater.epoch_detail if unit == "epoch" else updater.iteration) / length, 1)
        self._recent.append((time.perf_counter(), updater.iteration, share))
        seconds, iterations, gain = (b - a for a, b in zip(self._recent[0], self._recent[-1]))
        left = datetime.timedelta(seconds=round((1 - share) * seconds / gain) if gain else 0)
        lines = [
            bar("total", share, self._bar_length),
            bar("this epoch", updater.epoch_detail % 1, self._bar_length),
            f"{updater.iteration:10} iter, {updater.epoch} epoch / {length} {unit}s",
            f"{iterations / (seconds or 1):10.5g} iters/sec, with about {left} to go",
        ]
        show(self._out, lines)

    def finalize(self) -> None:
        show(self._out, [])

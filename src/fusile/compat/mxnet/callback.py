"""What `Module.fit` calls after a batch or an epoch."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any

from fusile.compat.mxnet.model import save_checkpoint


def _every(period: int, save: Callable[..., None]) -> Callable[..., None]:
    """`save` gets the number of finished epochs, and then the symbol and the parameters."""

    def after_epoch(epoch: int, *model: Any) -> None:
        if (epoch + 1) % max(int(period), 1) == 0:
            save(epoch + 1, *model)

    return after_epoch


def do_checkpoint(prefix: str, period: int = 1) -> Callable[..., None]:
    return _every(period, lambda *state: save_checkpoint(prefix, *state))


def module_checkpoint(
    mod: Any, prefix: str, period: int = 1, save_optimizer_states: bool = False
) -> Callable[..., None]:
    return _every(period, lambda n, *_: mod.save_checkpoint(prefix, n, save_optimizer_states))


def _scores(metric: Any, reset: bool = False) -> list[tuple[str, float]]:
    if metric is None:
        return []
    scores = metric.get_name_value()
    if reset:
        metric.reset_local()
    return scores


# Scripts parse these lines, so their layouts are the original's.


def log_train_metric(period: int, auto_reset: bool = False) -> Callable[[Any], None]:
    def after_batch(param: Any) -> None:
        if param.nbatch % period == 0:
            for score in _scores(param.eval_metric, auto_reset):
                logging.info("Iter[%d] Batch[%d] Train-%s=%f", param.epoch, param.nbatch, *score)

    return after_batch


class Speedometer:
    """Logs the speed and the metrics every `frequent` batches."""

    def __init__(self, batch_size: int, frequent: int = 50, auto_reset: bool = True) -> None:
        self.batch_size, self.frequent, self.auto_reset = batch_size, frequent, auto_reset
        self._latest, self._since = math.inf, 0.0

    def __call__(self, param: Any) -> None:
        now, last = time.perf_counter(), param.nbatch
        is_new_epoch, self._latest = last < self._latest, last
        if is_new_epoch:
            self._since = now
        elif last % self.frequent == 0:
            speed = self.frequent * self.batch_size / max(now - self._since, 1e-9)
            first, self._since = last - self.frequent if self.auto_reset else 0, now
            scores = _scores(param.eval_metric, self.auto_reset)
            fields = [f"Epoch[{param.epoch}] Batch [{first}-{last}]"]
            fields += [f"Speed: {speed:.2f} samples/sec", *(f"{k}={x:f}" for k, x in scores)]
            logging.info("%s", "\t".join(fields))


class ProgressBar:
    def __init__(self, total: int, length: int = 80) -> None:
        self.total, self.bar_len = total, length

    def __call__(self, param: Any) -> None:
        done = param.nbatch / self.total
        bar = ("=" * round(self.bar_len * done)).ljust(self.bar_len, "-")
        logging.info("[%s] %d%%\r", bar, math.ceil(100 * done))


class LogValidationMetricsCallback:
    def __call__(self, param: Any) -> None:
        for score in _scores(param.eval_metric):
            logging.info("Epoch[%d] Validation-%s=%f", param.epoch, *score)

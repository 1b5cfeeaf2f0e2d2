"""Triggers say when to stop, and when to run an extension."""

import contextlib
import math
import operator
import warnings
from collections.abc import Callable
from typing import Any

from fusile.compat.chainer.reporter import DictSummary


def get_trigger(trigger: Any) -> Any:
    if trigger is None:
        return _never_fire_trigger
    return trigger if callable(trigger) else IntervalTrigger(*trigger)


def _never_fire_trigger(trainer: Any) -> bool:
    return False


def serialize_attributes(owner: Any, serializer: Any, *names: str, prefix: str = "") -> None:
    """Each name is a key, and after `prefix` an attribute. Older snapshots may lack some."""
    for name in names:
        with contextlib.suppress(KeyError):
            value = serializer(name, getattr(owner, prefix + name))
            setattr(owner, prefix + name, value.item() if hasattr(value, "item") else value)


class _Timed:
    """Looks at how far training has gone since it was last asked."""

    def __init__(self, unit: str) -> None:
        if unit not in ("epoch", "iteration"):
            raise ValueError(f"a trigger's unit is 'epoch' or 'iteration', got {unit!r}")
        self.unit, self._previous_iteration, self._previous_epoch_detail = unit, 0, 0.0

    def _progress(self, updater: Any) -> tuple[float, float]:
        before = self._previous_iteration, self._previous_epoch_detail
        now = updater.iteration, getattr(updater, "epoch_detail", 0.0)
        self._previous_iteration, self._previous_epoch_detail = now[0], float(now[1])
        return (before[1], updater.epoch_detail) if self.unit == "epoch" else (before[0], now[0])

    def serialize(self, serializer: Any) -> None:
        names = "previous_iteration", "previous_epoch_detail"
        serialize_attributes(self, serializer, *names, prefix="_")


class IntervalTrigger(_Timed):
    def __init__(self, period: float, unit: str) -> None:
        super().__init__(unit)
        self.period, self.count = period, 0.0

    def __call__(self, trainer: Any) -> bool:
        before, now = self._progress(trainer.updater)
        self.count = now // self.period
        return before // self.period != self.count

    def __str__(self) -> str:
        return f"{type(self).__name__}({self.period}, {self.unit!r})"

    def get_training_length(self) -> tuple[float, str]:
        return self.period, self.unit


class ManualScheduleTrigger(_Timed):
    def __init__(self, points: Any, unit: str) -> None:
        super().__init__(unit)
        self.points = list(points) if hasattr(points, "__iter__") else [points]
        self.finished = False

    def __call__(self, trainer: Any) -> bool:
        before, now = self._progress(trainer.updater)
        self.finished = all(point <= now for point in self.points)
        return any(before < point <= now for point in self.points)

    def serialize(self, serializer: Any) -> None:
        super().serialize(serializer)
        serialize_attributes(self, serializer, "finished")


class OnceTrigger:
    def __init__(self, call_on_resume: bool = False) -> None:
        self._flag_first, self._is_owed = True, call_on_resume

    @property
    def finished(self) -> bool:
        return not self._flag_first and not self._is_owed

    def __call__(self, trainer: Any) -> bool:
        finished, self._flag_first, self._is_owed = self.finished, False, False
        return not finished

    def serialize(self, serializer: Any) -> None:
        serialize_attributes(self, serializer, "_flag_first")


class TimeTrigger:
    def __init__(self, period: float) -> None:
        self._period = self._next_time = float(period)

    def __call__(self, trainer: Any) -> bool:
        is_due = trainer.elapsed_time > self._next_time
        self._next_time += is_due * self._period
        return is_due

    def serialize(self, serializer: Any) -> None:
        serialize_attributes(self, serializer, "next_time", prefix="_")


class Averaging:
    """Averages what was observed, from one firing of a trigger to the next."""

    def __init__(self, keys: Any, trigger: Any) -> None:
        self._keys, self._trigger, self._summary = keys, get_trigger(trigger), DictSummary()

    def _means(self, trainer: Any, at_once: bool = False) -> dict[str, float] | None:
        """None until the trigger fires."""
        seen = trainer.observation
        keys = seen if self._keys is None else self._keys
        self._summary.add({key: seen[key] for key in keys if key in seen})
        if not (at_once or self._trigger(trainer)):
            return None
        summary, self._summary = self._summary, DictSummary()
        return {key: float(mean) for key, mean in summary.compute_mean().items()}


class BestValueTrigger(Averaging):
    def __init__(
        self, key: str, compare: Callable[[Any, Any], bool], trigger: Any = (1, "epoch")
    ) -> None:
        super().__init__([key], trigger)
        self._key, self._compare = key, compare
        self._best_value: float | None = None

    def __call__(self, trainer: Any) -> bool:
        if (means := self._means(trainer)) is None:
            return False
        value = means[self._key]
        is_best = self._best_value is None or self._compare(self._best_value, value)
        self._best_value = value if is_best else self._best_value
        return is_best

    def serialize(self, serializer: Any) -> None:
        if hasattr(self._trigger, "serialize"):
            self._trigger.serialize(serializer["interval_trigger"])
        self._summary.serialize(serializer["summary"])
        serialize_attributes(self, serializer, "best_value", prefix="_")


class MaxValueTrigger(BestValueTrigger):
    def __init__(self, key: str, trigger: Any = (1, "epoch")) -> None:
        super().__init__(key, operator.lt, trigger)


class MinValueTrigger(BestValueTrigger):
    def __init__(self, key: str, trigger: Any = (1, "epoch")) -> None:
        super().__init__(key, operator.gt, trigger)


class EarlyStoppingTrigger(Averaging):
    def __init__(
        self,
        check_trigger: Any = (1, "epoch"),
        monitor: str = "main/loss",
        patience: int = 3,
        mode: str = "auto",
        verbose: bool = False,
        max_trigger: Any = (100, "epoch"),
        *,
        patients: int | None = None,
    ) -> None:
        super().__init__([monitor], check_trigger)
        self.monitor, self.verbose, self._max_trigger = monitor, verbose, get_trigger(max_trigger)
        self.patience = next((x for x in (patients, patience) if x is not None), 3)
        self._sign = 1 if mode == "max" or (mode != "min" and "accuracy" in monitor) else -1
        self.best, self.count = -self._sign * math.inf, 0

    def __call__(self, trainer: Any) -> bool:
        if self._max_trigger(trainer):
            return True
        if (means := self._means(trainer)) is None:
            return False
        if self.monitor not in means:
            warnings.warn(f"{self.monitor} has not been reported", stacklevel=2)
            return False
        value = means[self.monitor]
        is_better = self._sign * value > self._sign * self.best
        self.best, self.count = (value, 0) if is_better else (self.best, self.count + 1)
        if self.verbose and self.count >= self.patience:
            print(f"Stopping early, at epoch {trainer.updater.epoch}")
        return self.count >= self.patience

    def get_training_length(self) -> tuple[float, str]:
        return self._max_trigger.get_training_length()

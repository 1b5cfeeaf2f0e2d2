"""Schedules for a hyperparameter. Each is a function of how often it has been called."""

from collections.abc import Sequence
from typing import Any

from fusile.compat.chainer.training.extension import Extension
from fusile.compat.chainer.training.triggers import serialize_attributes


class _Shift(Extension):
    def __init__(self, attr: str, init: Any, target: Any, optimizer: Any) -> None:
        self._attr, self._init, self._target, self._optimizer = attr, init, target, optimizer
        self._t, self._last_value = 0, None

    def _value(self) -> Any:
        raise NotImplementedError

    def _get_optimizer(self, trainer: Any) -> Any:
        return self._optimizer or trainer.updater.get_optimizer("main")

    def _update_value(self, optimizer: Any, value: Any) -> None:
        if value is not None:
            self._last_value = value
            setattr(optimizer, self._attr, value)

    def initialize(self, trainer: Any) -> None:
        optimizer = self._get_optimizer(trainer)
        if self._init is None:
            self._init = getattr(optimizer, self._attr)
        value = self._value() if self._last_value is None else self._last_value
        self._update_value(optimizer, value)

    def __call__(self, trainer: Any) -> None:
        self._t += 1
        self._update_value(self._get_optimizer(trainer), self._value())

    def _scaled(self, factor: float, grows: bool) -> float:
        """The first value times `factor`, which stops at the target."""
        value = self._init * factor
        if self._target is None or not self._t:
            return value
        return (min if grows else max)(value, self._target, key=abs)

    def serialize(self, serializer: Any) -> None:
        if self._last_value is not None:
            self._last_value = float(self._last_value)
        serialize_attributes(self, serializer, "_t", "_last_value")


class ExponentialShift(_Shift):
    def __init__(
        self, attr: str, rate: float, init: Any = None, target: Any = None, optimizer: Any = None
    ) -> None:
        if rate < 0:
            raise ValueError(f"the rate cannot be negative, got {rate}")
        super().__init__(attr, init, target, optimizer)
        self._rate = rate

    def _value(self) -> float:
        return self._scaled(self._rate**self._t, self._rate > 1)


class StepShift(_Shift):
    def __init__(
        self,
        attr: str,
        gamma: float,
        step: int,
        init: Any = None,
        target: Any = None,
        optimizer: Any = None,
    ) -> None:
        super().__init__(attr, init, target, optimizer)
        self._gamma, self._step = gamma, step

    def _value(self) -> float:
        return self._scaled(self._gamma ** (self._t // self._step), self._gamma > 1)


class InverseShift(_Shift):
    def __init__(
        self,
        attr: str,
        gamma: float,
        power: float,
        init: Any = None,
        target: Any = None,
        optimizer: Any = None,
    ) -> None:
        if gamma < 0:
            raise ValueError(f"gamma cannot be negative, got {gamma}")
        super().__init__(attr, init, target, optimizer)
        self._gamma, self._power = gamma, power

    def _value(self) -> float:
        return self._scaled((1 + self._gamma * self._t) ** -self._power, self._power < 0)


class PolynomialShift(_Shift):
    def __init__(
        self,
        attr: str,
        rate: float,
        max_count: int,
        init: Any = None,
        target: Any = None,
        optimizer: Any = None,
    ) -> None:
        super().__init__(attr, init, target, optimizer)
        self._rate, self._max_count = rate, max_count

    def _value(self) -> float:
        return self._scaled(max(1 - self._t / self._max_count, 0) ** self._rate, self._rate <= 0)


class MultistepShift(_Shift):
    def __init__(
        self, attr: str, gamma: float, step_value: Sequence[int], init: Any, optimizer: Any = None
    ) -> None:
        super().__init__(attr, init, None, optimizer)
        self._gamma, self._step_value = gamma, step_value

    def _value(self) -> float:
        passed = sum(step <= self._t for step in self._step_value)
        return self._init * self._gamma ** min(passed, self._t)


class LinearShift(_Shift):
    def __init__(self, attr: str, value_range: Any, time_range: Any, optimizer: Any = None) -> None:
        super().__init__(attr, value_range[0], None, optimizer)
        self._value_range, self._time_range = value_range, time_range

    def _value(self) -> float:
        (first, last), (start, end) = self._value_range, self._time_range
        if not start < self._t < end:
            return first if self._t <= start else last
        return first + (last - first) * (self._t - start) / (end - start)


class WarmupShift(_Shift):
    """Afterwards it leaves the hyperparameter to others."""

    def __init__(
        self, attr: str, warmup_start: Any, warmup_iter: int, init: float, optimizer: Any = None
    ) -> None:
        super().__init__(attr, warmup_start, None, optimizer)
        self._warmup_iter, self._end = warmup_iter, init

    def _value(self) -> float | None:
        if self._t > self._warmup_iter:
            return None
        return self._init + (self._end - self._init) * self._t / (self._warmup_iter or 1)

"""Learning rates as functions of the number of updates."""

import bisect
import itertools
import math
from collections.abc import Sequence
from typing import Any


class LRScheduler:
    def __init__(
        self,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        if warmup_steps < 0 or warmup_begin_lr > base_lr:
            raise ValueError("a warm-up needs warmup_steps >= 0 and warmup_begin_lr <= base_lr")
        if warmup_mode not in ("linear", "constant"):
            raise ValueError(f"warmup_mode must be 'linear' or 'constant', got {warmup_mode!r}")
        self.base_lr = self.warmup_final_lr = base_lr
        self.warmup_steps, self.warmup_begin_lr = warmup_steps, warmup_begin_lr
        self.warmup_mode = warmup_mode

    def get_warmup_lr(self, num_update: int) -> float:
        done = num_update / self.warmup_steps if self.warmup_mode == "linear" else 0
        return self.warmup_begin_lr + done * (self.warmup_final_lr - self.warmup_begin_lr)

    def __call__(self, num_update: int) -> float:
        if num_update < self.warmup_steps:
            return self.get_warmup_lr(num_update)
        self._advance(num_update)
        return self.base_lr

    def _advance(self, num_update: int) -> None:
        """Bring `base_lr` up to date. It is the current rate, and an optimizer may overwrite it."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class FactorScheduler(LRScheduler):
    def __init__(
        self, step: int, factor: float = 1, stop_factor_lr: float = 1e-8, *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        if step < 1 or factor > 1:
            raise ValueError(f"expected step >= 1 and factor <= 1, got {step} and {factor}")
        self.step, self.factor, self.stop_factor_lr = step, factor, stop_factor_lr
        self.count = 0  # the update of the latest drop

    def _advance(self, num_update: int) -> None:
        if (due := math.ceil((num_update - self.count) / self.step) - 1) > 0:
            self.count += due * self.step
            self.base_lr = max(self.base_lr * self.factor**due, self.stop_factor_lr)


class MultiFactorScheduler(LRScheduler):
    def __init__(self, step: Sequence[int], factor: float = 1, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if factor > 1 or any(a >= b for a, b in itertools.pairwise([0, *step])):
            raise ValueError(f"expected rising steps from 1 and factor <= 1, got {step}, {factor}")
        self.step, self.factor = step, factor
        self.count = self.cur_step_ind = 0  # the update of the latest drop, and how many there were

    def _advance(self, num_update: int) -> None:
        if (due := bisect.bisect_left(self.step, num_update) - self.cur_step_ind) > 0:
            self.cur_step_ind += due
            self.count = self.step[self.cur_step_ind - 1]
            self.base_lr *= self.factor**due


class _Curve(LRScheduler):
    """Falls from the rate that it was made with to `final_lr`, which it reaches at `max_update`."""

    def __init__(
        self, max_update: int, base_lr: float = 0.01, final_lr: float = 0, *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(base_lr, *args, **kwargs)
        if max_update < 1:
            raise ValueError(f"max_update must be at least 1, got {max_update}")
        self.max_update, self.base_lr_orig, self.final_lr = max_update, base_lr, final_lr

    def _height(self, done: float) -> float:
        raise NotImplementedError

    def _advance(self, num_update: int) -> None:
        if num_update <= self.max_update:
            done = (num_update - self.warmup_steps) / (self.max_update - self.warmup_steps)
            self.base_lr = self.final_lr + (self.base_lr_orig - self.final_lr) * self._height(done)


class PolyScheduler(_Curve):
    def __init__(
        self, max_update: int, base_lr: float = 0.01, pwr: float = 2, *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(max_update, base_lr, *args, **kwargs)
        self.power = pwr

    def _height(self, done: float) -> float:
        return (1 - done) ** self.power


class CosineScheduler(_Curve):
    def _height(self, done: float) -> float:
        return math.cos(math.pi * done / 2) ** 2

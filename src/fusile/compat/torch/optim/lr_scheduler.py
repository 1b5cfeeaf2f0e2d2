"""Schedules for the learning rate. `step` comes before each epoch, the first included."""

import bisect
import math
from collections.abc import Callable, Sequence
from typing import Any

import fusile as fs
from fusile.compat.torch.optim.optimizer import Optimizer


class _LRScheduler:
    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self.optimizer = optimizer
        for group in optimizer.param_groups:
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError("to resume, each group must have an 'initial_lr'")
            group.setdefault("initial_lr", group["lr"])
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self.step(last_epoch + 1)
        self.last_epoch = last_epoch

    def _factor(self, epoch: int) -> float:
        raise NotImplementedError(f"{type(self).__name__} has no get_lr method")

    def get_lr(self) -> list[float]:
        return [rate * self._factor(self.last_epoch) for rate in self.base_lrs]

    def step(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        for group, rate in zip(self.optimizer.param_groups, self.get_lr()):
            group["lr"] = rate


class LambdaLR(_LRScheduler):
    def __init__(self, optimizer: Optimizer, lr_lambda: Any, last_epoch: int = -1) -> None:
        count = len(optimizer.param_groups)
        self.lr_lambdas: list[Callable[[int], float]] = (
            [lr_lambda] * count if callable(lr_lambda) else list(lr_lambda)
        )
        if len(self.lr_lambdas) != count:
            raise ValueError(f"got {len(self.lr_lambdas)} functions for {count} groups")
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [rate * f(self.last_epoch) for rate, f in zip(self.base_lrs, self.lr_lambdas)]


class StepLR(_LRScheduler):
    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)


class MultiStepLR(_LRScheduler):
    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Sequence[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = sorted(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** bisect.bisect_right(self.milestones, epoch)


class ExponentialLR(_LRScheduler):
    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma**epoch


class CosineAnnealingLR(_LRScheduler):
    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        share = (1 + math.cos(math.pi * self.last_epoch / self.T_max)) / 2
        return [self.eta_min + (rate - self.eta_min) * share for rate in self.base_lrs]


class ReduceLROnPlateau(fs.optim.lr_scheduler.ReduceLROnPlateau):
    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        verbose: bool = False,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        holder = fs.optim.Optimizer([fs.zeros(1)], {})  # the engine checks the type
        holder.param_groups = optimizer.param_groups
        super().__init__(holder, mode, factor, patience, *args, **kwargs)
        self.optimizer: Any = optimizer
        self.verbose, self.last_epoch = verbose, -1

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        before = [group["lr"] for group in self.optimizer.param_groups]
        super().step(float(metrics))
        self.last_epoch = self.last_epoch if epoch is None else epoch
        for k, (old, new) in enumerate(zip(before, self.get_last_lr())):
            if self.verbose and new != old:
                print(f"Epoch {self.last_epoch}: the learning rate of group {k} is now {new:.4e}")

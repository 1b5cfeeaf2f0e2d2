"""Learning rates as functions of the step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass


class BaseLearningRateScheduler:
    def get_learning_rate(self, iter: int) -> float:
        raise NotImplementedError(f"{type(self).__name__} must define get_learning_rate")


@dataclass
class PolynomialScheduler(BaseLearningRateScheduler):
    init_lr: float
    max_iter: int
    power: float

    def get_learning_rate(self, iter: int) -> float:
        return self.init_lr * pow(1 - iter / self.max_iter, self.power)


@dataclass
class CosineScheduler(BaseLearningRateScheduler):
    init_lr: float
    max_iter: int

    def get_learning_rate(self, iter: int) -> float:
        return self.init_lr * math.cos(math.pi / 2 * iter / self.max_iter) ** 2


@dataclass
class ExponentialScheduler(BaseLearningRateScheduler):
    init_lr: float
    gamma: float
    iter_interval: int = 1

    def get_learning_rate(self, iter: int) -> float:
        return self.init_lr * pow(self.gamma, iter // self.iter_interval)


@dataclass
class StepScheduler(BaseLearningRateScheduler):
    init_lr: float
    gamma: float
    iter_steps: Sequence[int]

    def get_learning_rate(self, iter: int) -> float:
        return self.init_lr * pow(self.gamma, sum(step <= iter for step in self.iter_steps))


@dataclass
class LinearWarmupScheduler(BaseLearningRateScheduler):
    scheduler: BaseLearningRateScheduler
    warmup_iter: int

    def get_learning_rate(self, iter: int) -> float:
        share = (iter + 1) / max(self.warmup_iter, iter + 1)
        return share * self.scheduler.get_learning_rate(iter)

"""Distributions over Tensors or Variables. A sample has no gradient, and `log_prob` has one."""

import math
from typing import Any

from fusile.compat.torch._operations import FUNCTIONS
from fusile.compat.torch._values import Value

__all__ = ["Bernoulli", "Categorical", "Distribution", "Normal"]


class Distribution:
    def sample(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no sample method")

    def sample_n(self, n: int) -> Any:
        return FUNCTIONS["stack"]([self.sample() for _ in range(n)])

    def log_prob(self, value: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no log_prob method")


class Bernoulli(Distribution):
    def __init__(self, probs: Any) -> None:
        self.probs = probs

    def sample(self) -> Any:
        return self.probs.bernoulli()

    def log_prob(self, value: Any) -> Any:
        value = value.type_as(self.probs)
        return (value * self.probs + (1 - value) * (1 - self.probs)).log()


class Categorical(Distribution):
    """`probs` is a vector of weights, or a matrix with one in each row."""

    def __init__(self, probs: Any) -> None:
        if probs.dim() not in (1, 2):
            raise ValueError(f"probs must have 1 or 2 dimensions, got {probs.size()}")
        self.probs = probs

    def sample(self) -> Any:
        return self.probs.multinomial(1, True).squeeze(-1)

    def sample_n(self, n: int) -> Any:
        return self.probs.multinomial(n, True).transpose(0, -1)

    def log_prob(self, value: Any) -> Any:
        chances = self.probs / self.probs.sum(-1, keepdim=True).expand_as(self.probs)
        if chances.dim() == 1:
            return chances.gather(0, value).log()
        return chances.gather(1, value.unsqueeze(1)).squeeze(1).log()


class Normal(Distribution):
    def __init__(self, mean: Any, std: Any) -> None:
        self.mean, self.std = mean, std

    def sample(self) -> Any:
        return FUNCTIONS["normal"](self.mean, self.std)

    def log_prob(self, value: Any) -> Any:
        log_std = self.std.log() if isinstance(self.std, Value) else math.log(self.std)
        return -(((value - self.mean) / self.std) ** 2) / 2 - log_std - math.log(2 * math.pi) / 2

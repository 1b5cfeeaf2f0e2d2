"""Hooks that change the gradients before an update. None of them reads a value."""

import math
from typing import Any

import fusile as fs
from fusile import Tensor
from fusile.compat._common.formulas import widened
from fusile.compat.chainer._arrays import to_tensor


class _ForEachParameter:
    call_for_each_param, timing = True, "pre"

    def __call__(self, rule: Any, param: Any) -> None:
        if param._data is not None and (g := param._grad) is not None:
            with fs.no_grad():
                g.copy_(self._changed(g, param, rule))

    def _changed(self, g: Tensor, param: Any, rule: Any) -> Tensor:
        raise NotImplementedError


class WeightDecay(_ForEachParameter):
    name = "WeightDecay"

    def __init__(self, rate: float) -> None:
        self.rate = rate

    def _changed(self, g: Tensor, param: Any, rule: Any) -> Tensor:
        return g + param._values() * (self.rate * (param._loss_scale or 1))


class Lasso(_ForEachParameter):
    name = "Lasso"

    def __init__(self, rate: float) -> None:
        self.rate = rate

    def _changed(self, g: Tensor, param: Any, rule: Any) -> Tensor:
        return g + fs.sign(param._values()) * self.rate


class GradientHardClipping(_ForEachParameter):
    name = "GradientHardClipping"

    def __init__(self, lower_bound: float, upper_bound: float) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def _changed(self, g: Tensor, param: Any, rule: Any) -> Tensor:
        return fs.clip(g, self.lower_bound, self.upper_bound)


def exponential_decay_noise(xp: Any, shape: Any, dtype: Any, hook: Any, opt: Any) -> Any:
    return xp.random.normal(0, math.sqrt(hook.eta * (1 + opt.t) ** -0.55), shape).astype(dtype)


class GradientNoise(_ForEachParameter):
    name = "GradientNoise"

    def __init__(self, eta: float, noise_func: Any = exponential_decay_noise) -> None:
        self.eta, self.noise_func = eta, noise_func

    def _changed(self, g: Tensor, param: Any, rule: Any) -> Tensor:
        return g + to_tensor(self.noise_func(param.xp, g.shape, g.dtype, self, rule))


class GradientLARS(_ForEachParameter):
    name = "GradientLARS"

    def __init__(
        self, threshold: float = 1e-2, weight_decay: float = 0.0, eps: float = 1e-9
    ) -> None:
        self.threshold, self.weight_decay, self.eps = threshold, weight_decay, eps

    def _changed(self, g: Tensor, param: Any, rule: Any) -> Tensor:
        w = param._values()
        size = fs.linalg.vector_norm(w)
        trust = size / (fs.linalg.vector_norm(g) + size * self.weight_decay + self.eps)
        return (g + w * self.weight_decay) * fs.where(size > self.threshold, trust, 1.0)


class GradientClipping:
    name, timing = "GradientClipping", "pre"

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold

    def __call__(self, opt: Any) -> None:
        gradients = [g for param in opt.target.params(False) if (g := param._grad) is not None]
        with fs.no_grad():
            squares: Any = sum(fs.sum(fs.square(widened(g))) for g in gradients)
            factor = fs.minimum(self.threshold / fs.sqrt(squares), 1.0)
            for g in gradients:
                g *= factor

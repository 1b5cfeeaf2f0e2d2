"""Initial values. They draw from NumPy as the original does, so a seed gives the same weights."""

import math
from typing import Any

import numpy as np

from fusile.compat.nnabla import random


class BaseInitializer:
    """Calling it with a shape gives a NumPy array."""

    def __call__(self, shape: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class _Drawing(BaseInitializer):
    def __init__(self, rng: Any) -> None:
        self.rng: Any = rng or random.prng


class NormalInitializer(_Drawing):
    def __init__(self, sigma: float = 1.0, rng: Any = None) -> None:
        super().__init__(rng)
        self.sigma = sigma

    def __call__(self, shape: Any) -> Any:
        return np.asarray(self.sigma * self.rng.standard_normal(shape), np.float32)


class UniformInitializer(_Drawing):
    def __init__(self, lim: Any = (-1, 1), rng: Any = None) -> None:
        super().__init__(rng)
        self.lim = lim

    def __call__(self, shape: Any) -> Any:
        return np.asarray(self.rng.uniform(*self.lim, shape), np.float32)


class UniformIntInitializer(UniformInitializer):
    def __init__(self, lim: Any = (0, 10), rng: Any = None) -> None:
        super().__init__(lim, rng)

    def __call__(self, shape: Any) -> Any:
        return self.rng.randint(*self.lim, shape)


class OrthogonalInitializer(_Drawing):
    def __init__(self, gain: float = 1.0, rng: Any = None) -> None:
        super().__init__(rng)
        self.gain = gain

    def __call__(self, shape: Any) -> Any:
        noise = self.rng.standard_normal(shape).reshape(shape[0], -1)
        left, _, right = np.linalg.svd(noise, full_matrices=False)
        basis = right if noise.shape[0] < noise.shape[1] else left
        return np.asarray(self.gain * basis.reshape(shape), np.float32)


class ConstantInitializer(BaseInitializer):
    def __init__(self, value: Any = 0) -> None:
        self.value = value

    def __call__(self, shape: Any) -> Any:
        return np.full(shape, self.value, np.float32)


class RangeInitializer(BaseInitializer):
    """Counts along the last axis."""

    def __init__(self, start: float = 0, step: float = 1) -> None:
        self.start, self.step = start, step

    def __call__(self, shape: Any) -> Any:
        return np.zeros(shape, int) + np.arange(shape[-1]) * self.step + self.start


class WeightNormalizationScaleInitializer(BaseInitializer):
    """The norms of a weight's slices along `dim`."""

    def __init__(self, w: Any, dim: int = 0, eps: float = 1e-12) -> None:
        self.w, self.dim, self.eps = w.get_unlinked_variable(), dim, eps

    def __call__(self, shape: Any) -> Any:
        rows = np.moveaxis(self.w.data.get_data("r"), self.dim, 0).reshape(shape[0], -1)
        return np.sqrt(np.square(rows).sum(1) + self.eps).astype(np.float32)


def _spread(gain: float, maps: int, kernel: Any) -> Any:
    return np.sqrt(gain / (maps * math.prod(np.ravel(kernel))))


def calc_normal_std_he_forward(inmaps: int, outmaps: int, kernel: Any = (1, 1)) -> Any:
    return _spread(2, inmaps, kernel)


def calc_normal_std_he_backward(inmaps: int, outmaps: int, kernel: Any = (1, 1)) -> Any:
    return _spread(2, outmaps, kernel)


def calc_normal_std_glorot(inmaps: int, outmaps: int, kernel: Any = (1, 1)) -> Any:
    return _spread(2, inmaps + outmaps, kernel)


def calc_uniform_lim_glorot(inmaps: int, outmaps: int, kernel: Any = (1, 1)) -> tuple[Any, Any]:
    limit = _spread(6, inmaps + outmaps, kernel)
    return -limit, limit

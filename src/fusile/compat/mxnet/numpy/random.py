"""The samplers. The common ones are the engine's, with gradients, and the rest are NumPy's."""

from typing import Any

import numpy as np

import fusile as fs
from fusile.compat._common import missing
from fusile.compat.mxnet.numpy._array import offered, on_host
from fusile.compat.mxnet.random import seed as seed

_BY_ENGINE = "beta chisquare choice exponential gamma gumbel logistic lognormal"
_ON_HOST = "multinomial multivariate_normal pareto power rayleigh weibull"


def _blank(size: Any, dtype: Any, *parameters: Any) -> fs.Tensor:
    shape = np.broadcast_shapes(*map(np.shape, parameters)) if size is None else size
    return fs.empty(shape, dtype=np.dtype(dtype or "float32"))


def _normal(loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = None) -> fs.Tensor:
    return _blank(size, dtype, loc, scale).normal_() * scale + loc


def _uniform(low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = None) -> fs.Tensor:
    return _blank(size, dtype, low, high).uniform_() * (high - low) + low


def _randint(low: int, high: int | None = None, size: Any = (), dtype: Any = "int64") -> fs.Tensor:
    low, high = (0, low) if high is None else (low, high)
    return fs.random.randint(low, high, size).astype(np.dtype(dtype))


normal, uniform = offered(_normal, "normal"), offered(_uniform, "uniform")
randint = offered(_randint, "randint")
globals().update({name: offered(getattr(fs.random, name), name) for name in _BY_ENGINE.split()})


def rand(*size: int, **options: Any) -> Any:
    return uniform(size=size, **options)


def randn(*size: int, **options: Any) -> Any:
    return normal(size=size, **options)


def shuffle(x: Any) -> None:
    x[:] = x[fs.random.permutation(len(x))]


def __getattr__(name: str) -> Any:
    def draw(*args: Any, **options: Any) -> Any:
        source = np.random.RandomState(fs.random.randint(0, 2**31, 4).numpy())
        return np.asarray(getattr(source, name)(*args, **options))

    if name not in _ON_HOST.split():
        return missing.names_of("mxnet.np.random")(name)
    return on_host(draw, f"random.{name}")

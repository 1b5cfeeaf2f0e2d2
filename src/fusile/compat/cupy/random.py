"""Random arrays. The module's functions draw from fusile's shared stream, as Chainer's do."""

import inspect
import sys
from typing import Any

import numpy as np

import fusile as fs
from fusile.compat._common import paths
from fusile.compat._common.numpy_like.operands import Function, as_tensor
from fusile.compat.cupy._array import computed_by_numpy, ndarray

_FLOATS = """
    beta chisquare dirichlet exponential gamma gumbel laplace logistic lognormal standard_gamma
    standard_t
"""
_COUNTS = "binomial geometric negative_binomial poisson"
# Drawn by NumPy, with a seed from the stream.
_BY_NUMPY = """
    f hypergeometric logseries multinomial multivariate_normal noncentral_chisquare noncentral_f
    pareto power rayleigh standard_cauchy triangular vonmises wald weibull zipf
"""


def _drawing(method: Function) -> Function:
    return ndarray.offering(method, method.__name__, creates=True)


class RandomState:
    def __init__(self, seed: Any = None, method: Any = None) -> None:
        self._stream: Any = fs.random.Generator()
        self.seed(seed)

    def seed(self, seed: Any = None) -> None:
        self._stream.seed(None if seed is None else int(seed))

    @_drawing
    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = float) -> Any:
        return self._stream.uniform(low, high, size, dtype=np.dtype(dtype))

    @_drawing
    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = float) -> Any:
        return self._stream.normal(loc, scale, size, dtype=np.dtype(dtype))

    @_drawing
    def randint(self, low: int, high: Any = None, size: Any = None, dtype: Any = "l") -> Any:
        return self._stream.randint(low, high, () if size is None else size, dtype=np.dtype(dtype))

    @_drawing
    def permutation(self, a: Any) -> Any:
        return self._stream.permutation(a if isinstance(a, int | np.integer) else as_tensor(a))

    @_drawing
    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
        values = a if isinstance(a, int | np.integer) else as_tensor(a)
        return self._stream.choice(values, size, replace, p)

    def random_sample(self, size: Any = None, dtype: Any = float) -> Any:
        return self.uniform(size=size, dtype=dtype)

    def rand(self, *size: int, dtype: Any = float) -> Any:
        return self.uniform(size=size, dtype=dtype)

    def standard_normal(self, size: Any = None, dtype: Any = float) -> Any:
        return self.normal(size=size, dtype=dtype)

    def randn(self, *size: int, dtype: Any = float) -> Any:
        return self.normal(size=size, dtype=dtype)

    def random_integers(self, low: int, high: Any = None, size: Any = None) -> Any:
        return self.randint(*((1, low + 1) if high is None else (low, high + 1)), size)

    def standard_exponential(self, size: Any = None, dtype: Any = float) -> Any:
        return self.exponential(size=size, dtype=dtype)  # type: ignore[attr-defined]

    def shuffle(self, a: ndarray) -> None:
        a[...] = self.permutation(a)

    random = ranf = sample = random_sample


def _by_engine(name: str, default: type) -> Function:
    def draw(self: RandomState, *args: Any, dtype: Any = default, **options: Any) -> Any:
        sampler = getattr(self._stream, name)
        if len(args) > list(inspect.signature(sampler).parameters).index("size") + 1:
            *args, dtype = args  # type: ignore[assignment]
        return sampler(*args, dtype=np.dtype(dtype or default), **options)

    return ndarray.offering(draw, name, creates=True)


def _by_numpy(name: str) -> Function:
    def draw(self: RandomState, *args: Any, dtype: Any = None, **options: Any) -> Any:
        source = np.random.RandomState(int(self._stream.randint(2**32)))
        values = computed_by_numpy(source, name)(*args, **options)
        return ndarray.of(as_tensor(values, dtype))

    return draw


def seed(seed: Any = None) -> None:
    _shared.seed(seed)


def get_random_state() -> RandomState:
    return _shared


def set_random_state(rs: RandomState) -> None:
    _shared._stream.set_state(rs._stream.get_state())


for _names, _dtype in (_FLOATS, float), (_COUNTS, int):
    for _name in _names.split():
        setattr(RandomState, _name, _by_engine(_name, _dtype))
for _name in _BY_NUMPY.split():
    setattr(RandomState, _name, _by_numpy(_name))

_shared = RandomState()
_shared._stream = fs.random
globals().update({name: getattr(_shared, name) for name in vars(RandomState) if name[0] != "_"})
paths.provide(sys.modules[__name__], sys.modules[__name__], "generator")

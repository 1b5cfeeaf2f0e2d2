"""The distributions that variational models and policies use, as formulas on variables."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from fusile.compat.chainer import functions as F
from fusile.compat.chainer.variable import as_variable

_LOG_ROOT_TAU = math.log(math.tau) / 2
_DIVERGENCES: dict[tuple[type, type], Callable[..., Any]] = {}


class Distribution:
    """A subclass has `batch_shape`, `log_prob` and `sample_n`."""

    batch_shape: Any
    event_shape: Any = ()
    log_prob: Any
    sample_n: Any
    variance: Any

    @property
    def stddev(self) -> Any:
        return F.sqrt(self.variance)

    def prob(self, x: Any) -> Any:
        return F.exp(self.log_prob(x))

    def sample(self, sample_shape: Any = ()) -> Any:
        shape = (sample_shape,) if isinstance(sample_shape, int) else tuple(sample_shape)
        return self.sample_n(math.prod(shape)).reshape(shape + self.batch_shape + self.event_shape)


def _parameters(**given: Any) -> dict[str, Any]:
    """Of a parameter's two forms, one is given. The other is worked out when it is wanted."""
    found = {name: as_variable(x) for name, x in given.items() if x is not None}
    if len(found) != 1:
        raise ValueError(f"give exactly one of {' and '.join(given)}")
    return found


class Normal(Distribution):
    def __init__(self, loc: Any, scale: Any = None, *, log_scale: Any = None) -> None:
        self.loc = self.mean = as_variable(loc)
        self.batch_shape = self.loc.shape
        vars(self).update(_parameters(scale=scale, log_scale=log_scale))

    @cached_property
    def scale(self) -> Any:
        return F.exp(self.log_scale)

    @cached_property
    def log_scale(self) -> Any:
        return F.log(self.scale)

    stddev = property(lambda self: self.scale)
    variance = property(lambda self: self.scale**2)
    entropy = property(lambda self: self.log_scale + (_LOG_ROOT_TAU + 0.5))

    def log_prob(self, x: Any) -> Any:
        return -((x - self.loc) ** 2) / (2 * self.variance) - self.log_scale - _LOG_ROOT_TAU

    def cdf(self, x: Any) -> Any:
        return F.ndtr((x - self.loc) / self.scale)

    def sample_n(self, n: int) -> Any:
        return self.loc + self.scale * self.loc.xp.random.standard_normal((n, *self.batch_shape))


class Bernoulli(Distribution):
    def __init__(self, p: Any = None, logit: Any = None, binary_check: bool = False) -> None:
        vars(self).update(given := _parameters(p=p, logit=logit))
        self.batch_shape, self.binary_check = next(iter(given.values())).shape, binary_check

    @cached_property
    def p(self) -> Any:
        return F.sigmoid(self.logit)

    @cached_property
    def logit(self) -> Any:
        return F.log(self.p) - F.log1p(-self.p)

    mean = property(lambda self: self.p)
    variance = property(lambda self: self.p * (1 - self.p))
    entropy = property(lambda self: -self._expected_log(self.p))

    def _expected_log(self, x: Any) -> Any:
        """With 0 log 0 = 0, so that a certain outcome gives no NaN."""
        logit = F.clip(self.logit, -(top := float(np.finfo(x.dtype).max)), top)
        return -x * F.softplus(-logit) - (1 - x) * F.softplus(logit)

    def log_prob(self, x: Any) -> Any:
        x = F.cast(x, self.logit.dtype)
        found = self._expected_log(x)
        if not self.binary_check:
            return found
        is_binary = (x.array == 0) | (x.array == 1)
        return found + x.xp.where(is_binary, 0, -np.inf)

    def sample_n(self, n: int) -> Any:
        hits = self.p.xp.random.rand(n, *self.batch_shape) < self.p.array
        return as_variable(hits.astype(np.int64))


class Categorical(Distribution):
    def __init__(self, p: Any = None, *, logit: Any = None) -> None:
        (given,) = _parameters(p=p, logit=logit).values()
        self.log_p = F.log(given) if logit is None else F.log_softmax(given, -1)
        self.p = given if logit is None else F.exp(self.log_p)
        self.batch_shape = given.shape[:-1]

    entropy = property(lambda self: -self._expected(self.log_p))

    def _expected(self, values: Any) -> Any:
        return F.sum(self.p * F.where(self.p.array > 0, values, self.p * 0), -1)

    def log_prob(self, x: Any) -> Any:
        return self.log_p[*np.indices(self.batch_shape, sparse=True), F.cast(x, np.int32)]

    def sample_n(self, n: int) -> Any:
        noise = self.p.xp.random.gumbel(size=(n, *self.p.shape))
        return F.argmax(self.log_p + noise, -1)


class Independent(Distribution):
    """The last batch axes of `distribution`, by default all but one, count as one event."""

    def __init__(self, distribution: Any, reinterpreted_batch_ndims: int | None = None) -> None:
        shape, count = distribution.batch_shape, reinterpreted_batch_ndims
        count = max(len(shape) - 1, 0) if count is None else count
        if count > len(shape):
            raise ValueError(f"a batch of shape {shape} does not have {count} axes")
        self.distribution, self.reinterpreted_batch_ndims = distribution, count
        self.batch_shape = shape[: len(shape) - count]
        self.event_shape = shape[len(shape) - count :] + distribution.event_shape
        self.sample_n = distribution.sample_n

    mean = property(lambda self: self.distribution.mean)
    variance = property(lambda self: self.distribution.variance)
    entropy = property(lambda self: self._total(self.distribution.entropy))

    def _total(self, parts: Any) -> Any:
        return F.sum(parts, tuple(range(-self.reinterpreted_batch_ndims, 0)))

    def log_prob(self, x: Any) -> Any:
        return self._total(self.distribution.log_prob(x))


def register_kl(first: type, second: type) -> Callable[..., Any]:
    def register(formula: Callable[..., Any]) -> Callable[..., Any]:
        _DIVERGENCES[first, second] = formula
        return formula

    return register


def kl_divergence(dist1: Any, dist2: Any) -> Any:
    if (formula := _DIVERGENCES.get((type(dist1), type(dist2)))) is None:
        kinds = f"{type(dist1).__name__} and {type(dist2).__name__}"
        raise NotImplementedError(f"no divergence of {kinds} has been given to register_kl")
    return formula(dist1, dist2)


def cross_entropy(dist1: Any, dist2: Any) -> Any:
    return dist1.entropy + kl_divergence(dist1, dist2)


@register_kl(Normal, Normal)
def _of_normals(a: Normal, b: Normal) -> Any:
    spread = (a.variance + (a.loc - b.loc) ** 2) / b.variance
    return (spread - 1) / 2 + b.log_scale - a.log_scale


@register_kl(Bernoulli, Bernoulli)
def _of_bernoullis(a: Bernoulli, b: Bernoulli) -> Any:
    return a._expected_log(a.p) - b._expected_log(a.p)


@register_kl(Categorical, Categorical)
def _of_categoricals(a: Categorical, b: Categorical) -> Any:
    return a._expected(a.log_p - b.log_p)


@register_kl(Independent, Independent)
def _of_independents(a: Independent, b: Independent) -> Any:
    if a.event_shape != b.event_shape:
        raise ValueError(f"the events have the shapes {a.event_shape} and {b.event_shape}")
    return a._total(kl_divergence(a.distribution, b.distribution))

"""Kullback and Leibler's divergence, by a rule for each pair of classes."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import fusile as fs
from fusile import Tensor, log
from fusile._base.errors import error
from fusile.distributions._classes import Categorical
from fusile.distributions._composites import Independent, TransformedDistribution
from fusile.distributions._counts import Binomial
from fusile.distributions._distribution import Distribution
from fusile.distributions._family import Family
from fusile.distributions._half_line import Exponential, Gamma, gamma_kl
from fusile.distributions._intervals import Uniform
from fusile.distributions._real_line import Laplace, Normal
from fusile.distributions._shared import LOG_2PI, required, spread
from fusile.distributions.constraints import Interval

_Rule = TypeVar("_Rule", bound=Callable[..., Any])

_rules: dict[type, dict[type, Callable[..., Any]]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[_Rule], _Rule]:
    """A decorator for a function of `(p, q)` that gives `kl_divergence` for these classes.

    It serves their subclasses too, and may return `NotImplemented`.
    """
    if not all(isinstance(x, type) and issubclass(x, Distribution) for x in (type_p, type_q)):
        raise error(
            TypeError,
            "register_kl",
            f"expected two classes of distribution, got {type_p} and {type_q}",
        )

    def register(rule: _Rule) -> _Rule:
        _rules.setdefault(type_p, {})[type_q] = rule
        return rule

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """KL(p ‖ q), the mean of `p.log_prob(x) - q.log_prob(x)` over draws from `p`."""
    if p.event_shape != q.event_shape:
        raise error(
            ValueError,
            "kl_divergence",
            f"the events have shapes {p.event_shape} and {q.event_shape}",
        )
    for first in type(p).__mro__:
        for second in type(q).__mro__ if first in _rules else ():
            if (
                second in _rules[first]
                and (found := _rules[first][second](p, q)) is not NotImplemented
            ):
                return found
    message = f"there is no rule for {p._name} and {q._name}; add one with register_kl"
    raise error(NotImplementedError, "kl_divergence", message)


def _between(formula: Callable[..., Tensor], p: Family, q: Family) -> Tensor:
    """A formula of the parameters of both."""
    dtype = p._dtype(*q._parameters.values())
    working = fs.result_type(p._working(dtype), q._working(dtype))
    found = formula(*p._operands_in(working), *q._operands_in(working))
    return spread(fs.asarray(found, dtype), fs.broadcast_shapes(p.batch_shape, q.batch_shape))


@register_kl(Family, Family)
def _within_family(p: Family, q: Family) -> Any:
    formula = p._formulas.kl
    return _between(formula, p, q) if formula and p._formulas is q._formulas else NotImplemented


@register_kl(Categorical, Categorical)
def _classes(p: Categorical, q: Categorical) -> Any:
    if p._count != q._count:
        raise error(ValueError, "kl_divergence", f"got {p._count} and {q._count} classes")
    return _within_family(p, q)


@register_kl(Binomial, Binomial)
def _binomials(p: Binomial, q: Binomial) -> Tensor:
    n, n2 = p._parameters["total_count"], q._parameters["total_count"]
    message = "there is no closed form where q has the larger total_count"
    return required(
        "kl_divergence", message, n >= n2, fs.where(n > n2, math.inf, _within_family(p, q))
    )


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Any:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        return NotImplemented
    return p._summed(kl_divergence(p.base_dist, q.base_dist))


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Any:
    is_same_bijection = p._whole.bijective and p._whole == q._whole
    return kl_divergence(p.base_dist, q.base_dist) if is_same_bijection else NotImplemented


@register_kl(Exponential, Gamma)
def _exponential_gamma(p: Family, q: Family) -> Tensor:
    return _between(lambda b, a2, b2: gamma_kl(fs.ones_like(b), b, a2, b2), p, q)


@register_kl(Normal, Laplace)
def _normal_laplace(p: Family, q: Family) -> Tensor:
    def formula(m: Tensor, s: Tensor, m2: Tensor, s2: Tensor) -> Tensor:
        z = (m - m2) / (s * math.sqrt(2))
        distance = s * math.sqrt(2) * (fs.exp(-z * z) / math.sqrt(math.pi) + z * fs.erf(z))
        return distance / s2 + log(2 * s2 / s) - (1 + LOG_2PI) / 2

    return _between(formula, p, q)


def _by_moments(kind: type, cross_entropy: Callable[..., Tensor]) -> None:
    """A rule for a `q` whose cross-entropy with any density needs only its mean and variance."""

    @register_kl(Family, kind)
    def rule(p: Family, q: Family) -> Any:
        ours, inner, outer = p._formulas, p.support, q.support
        if ours is q._formulas or not (ours.entropy and ours.mean and ours.variance):
            return NotImplemented
        if not isinstance(inner, Interval) or inner.is_discrete:
            return NotImplemented
        count = len(p._operands_in(fs.float32))

        def formula(*operands: Tensor) -> Tensor:
            mean, variance, entropy = (
                p._formula(x)(*operands[:count]) for x in ("mean", "variance", "entropy")
            )
            return cross_entropy(mean, variance, *operands[count:]) - entropy

        is_beyond = (inner.lower_bound < outer.lower_bound) | (
            inner.upper_bound > outer.upper_bound
        )
        return fs.where(is_beyond, math.inf, _between(formula, p, q))


_by_moments(
    Normal,
    lambda mean, variance, m, s: fs.where(
        variance < math.inf,
        (variance + (mean - m) ** 2) / (2 * s**2) + log(s) + LOG_2PI / 2,
        math.inf,
    ),
)
_by_moments(
    Exponential,
    lambda mean, variance, rate: fs.where(mean < math.inf, rate * mean - log(rate), math.inf),
)
_by_moments(Uniform, lambda mean, variance, low, high: log(high - low))

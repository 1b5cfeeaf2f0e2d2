"""Distributions over the numbers between two bounds."""

import math
from typing import Any

import fusile as fs
from fusile import Tensor, exp, expm1, log, log1p, where
from fusile.distributions import constraints
from fusile.distributions._family import Family, Formulas
from fusile.distributions._shared import EULER, required
from fusile.distributions.constraints import positive, real, unit_interval
from fusile.special import betainc, betaln, digamma, xlog1py, xlogy


class Uniform(Family):
    """The same density everywhere from `low` to `high`."""

    arg_constraints = {"low": real, "high": real}
    _formulas = Formulas(
        log_prob=lambda x, a, b: where(fs.isnan(x), x, -log(b - a)),
        draw=lambda size, a, b: fs.minimum(fs.random.uniform(a, b, size), b),
        mean=lambda a, b: (a + b) / 2,
        variance=lambda a, b: (b - a) ** 2 / 12,
        mode=lambda a, b: fs.full_like(a, math.nan),
        entropy=lambda a, b: log(b - a),
        cdf=lambda x, a, b: (x - a) / (b - a),
        icdf=lambda u, a, b: a + u * (b - a),
        kl=lambda a, b, a2, b2: where((a < a2) | (b > b2), math.inf, log((b2 - a2) / (b - a))),
    )

    def __init__(self, low: Any, high: Any, validate_args: bool | None = None) -> None:
        self._take(validate_args, low=low, high=high)
        if self._validate_args:
            ends = self._parameters
            name = "low" if isinstance(ends["low"], Tensor) else "high"
            ends[name] = required(
                "Uniform", "high must be above low", ends["low"] < ends["high"], ends[name]
            )

    @property
    def support(self) -> constraints.Constraint:
        return constraints.interval(self._parameters["low"], self._parameters["high"])


def _beta_cross_entropy(a: Tensor, b: Tensor, a2: Tensor, b2: Tensor) -> Tensor:
    total = digamma(a + b)
    return betaln(a2, b2) - (a2 - 1) * (digamma(a) - total) - (b2 - 1) * (digamma(b) - total)


class _Concentrated(Family):
    """A family on [0, 1], with a concentration that draws it to each end."""

    arg_constraints = {"concentration1": positive, "concentration0": positive}
    support = unit_interval

    def __init__(
        self, concentration1: Any, concentration0: Any, validate_args: bool | None = None
    ) -> None:
        self._take(validate_args, concentration1=concentration1, concentration0=concentration0)


class Beta(_Concentrated):
    """The beta distribution, whose density is in proportion to x^(c1 - 1) (1 - x)^(c0 - 1)."""

    _formulas = Formulas(
        log_prob=lambda x, a, b: xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b),
        draw=lambda size, a, b: fs.random.beta(a, b, size),
        mean=lambda a, b: a / (a + b),
        variance=lambda a, b: a * b / ((a + b) ** 2 * (a + b + 1)),
        mode=lambda a, b: where(
            (a > 1) & (b > 1), (a - 1) / (a + b - 2), where(a == b, math.nan, a > b)
        ),
        entropy=lambda a, b: _beta_cross_entropy(a, b, a, b),
        cdf=lambda x, a, b: betainc(a, b, x),
        kl=lambda a, b, a2, b2: _beta_cross_entropy(a, b, a2, b2) - _beta_cross_entropy(a, b, a, b),
        cancels=True,
    )


def _kumaraswamy_moment(n: int, a: Tensor, b: Tensor) -> Tensor:
    return b * exp(betaln(1 + n / a, b))


class Kumaraswamy(_Concentrated):
    """Like `Beta`, but with the distribution function 1 - (1 - x^c1)^c0."""

    _formulas = Formulas(
        log_prob=lambda x, a, b: xlogy(a - 1, x) + xlogy(b - 1, -expm1(a * log(x))) + log(a * b),
        draw=lambda size, a, b: (
            (-expm1(-fs.random.exponential(size=size, dtype=a.dtype) / b)) ** (1 / a)
        ),
        mean=lambda a, b: _kumaraswamy_moment(1, a, b),
        variance=lambda a, b: _kumaraswamy_moment(2, a, b) - _kumaraswamy_moment(1, a, b) ** 2,
        mode=lambda a, b: where((a < 1) | (b < 1), math.nan, ((a - 1) / (a * b - 1)) ** (1 / a)),
        entropy=lambda a, b: 1 - 1 / b + (1 - 1 / a) * (digamma(b + 1) + EULER) - log(a * b),
        cdf=lambda x, a, b: -expm1(b * log1p(-(x**a))),
        icdf=lambda u, a, b: (-expm1(log1p(-u) / b)) ** (1 / a),
        cancels=True,
    )

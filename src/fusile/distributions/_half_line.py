"""Distributions over the numbers above a bound."""

import math
from typing import Any

import fusile as fs
from fusile import Tensor, exp, expm1, log, log1p, where
from fusile.distributions import constraints
from fusile.distributions._family import Family, Formulas
from fusile.distributions._real_line import cauchy_kl, cauchy_noise, cotangent, normal_kl
from fusile.distributions._shared import EULER, LOG_2PI
from fusile.distributions.constraints import nonnegative, positive, real
from fusile.special import (
    betainc,
    betaln,
    digamma,
    erf,
    erfinv,
    gammainc,
    gammaincc,
    gammaln,
    ndtr,
    ndtri,
    xlogy,
)


def _waits(size: tuple[int, ...], like: Tensor) -> Tensor:
    return fs.random.exponential(size=size, dtype=like.dtype)


class Exponential(Family):
    """The wait for an event that comes at a constant `rate`."""

    arg_constraints = {"rate": positive}
    support = nonnegative
    _formulas = Formulas(
        log_prob=lambda x, rate: log(rate) - rate * x,
        draw=lambda size, rate: _waits(size, rate) / rate,
        mean=lambda rate: 1 / rate,
        variance=lambda rate: rate**-2,
        mode=fs.zeros_like,
        entropy=lambda rate: 1 - log(rate),
        cdf=lambda x, rate: -expm1(-rate * x),
        icdf=lambda u, rate: -log1p(-u) / rate,
        kl=lambda rate, rate2: rate2 / rate - 1 - log(rate2 / rate),
    )

    def __init__(self, rate: Any, validate_args: bool | None = None) -> None:
        self._take(validate_args, rate=rate)


class HalfNormal(Family):
    """The size of a draw from `Normal(0, scale)`."""

    arg_constraints = {"scale": positive}
    support = nonnegative
    _formulas = Formulas(
        log_prob=lambda x, s: -((x / s) ** 2) / 2 - log(s * math.sqrt(math.pi / 2)),
        draw=lambda size, s: s * abs(fs.random.randn(size, dtype=s.dtype)),
        mean=lambda s: s * math.sqrt(2 / math.pi),
        variance=lambda s: s**2 * (1 - 2 / math.pi),
        mode=fs.zeros_like,
        entropy=lambda s: log(s) + math.log(math.pi * math.e / 2) / 2,
        cdf=lambda x, s: erf(x / (s * math.sqrt(2))),
        icdf=lambda u, s: s * math.sqrt(2) * erfinv(u),
        kl=lambda s, s2: normal_kl(0, s, 0, s2),
    )

    def __init__(self, scale: Any, validate_args: bool | None = None) -> None:
        self._take(validate_args, scale=scale)


class HalfCauchy(Family):
    """The size of a draw from `Cauchy(0, scale)`."""

    arg_constraints = {"scale": positive}
    support = nonnegative
    _formulas = Formulas(
        log_prob=lambda x, s: -log1p((x / s) ** 2) - log(math.pi / 2 * s),
        draw=lambda size, s: s * abs(cauchy_noise(size, s)),
        mean=lambda s: fs.full_like(s, math.inf),
        variance=lambda s: fs.full_like(s, math.inf),
        mode=fs.zeros_like,
        entropy=lambda s: log(2 * math.pi * s),
        cdf=lambda x, s: fs.atan(x / s) * (2 / math.pi),
        icdf=lambda u, s: s * where(u < 0.5, fs.tan(math.pi / 2 * u), cotangent((1 - u) / 2)),
        kl=lambda s, s2: cauchy_kl(0, s, 0, s2),
    )

    def __init__(self, scale: Any, validate_args: bool | None = None) -> None:
        self._take(validate_args, scale=scale)


class LogNormal(Family):
    """The exponential of a draw from `Normal(loc, scale)`."""

    arg_constraints = {"loc": real, "scale": positive}
    support = positive
    _formulas = Formulas(
        log_prob=lambda x, m, s: where(
            x == 0, -math.inf, -(((log(x) - m) / s) ** 2) / 2 - log(x) - (log(s) + LOG_2PI / 2)
        ),
        draw=lambda size, m, s: exp(m + s * fs.random.randn(size, dtype=m.dtype)),
        mean=lambda m, s: exp(m + s**2 / 2),
        variance=lambda m, s: expm1(s**2) * exp(2 * m + s**2),
        mode=lambda m, s: exp(m - s**2),
        entropy=lambda m, s: m + log(s) + (1 + LOG_2PI) / 2,
        cdf=lambda x, m, s: ndtr((log(x) - m) / s),
        icdf=lambda u, m, s: exp(m + s * ndtri(u)),
        kl=normal_kl,
    )

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        self._take(validate_args, loc=loc, scale=scale)


def gamma_kl(a: Tensor, b: Tensor, a2: Tensor, b2: Tensor) -> Tensor:
    return (a - a2) * digamma(a) - gammaln(a) + gammaln(a2) + a2 * log(b / b2) + a * (b2 - b) / b


class Gamma(Family):
    """The gamma distribution, whose mean is `concentration / rate`."""

    arg_constraints = {"concentration": positive, "rate": positive}
    support = nonnegative
    _formulas = Formulas(
        log_prob=lambda x, a, b: xlogy(a - 1, x) - b * x + (a * log(b) - gammaln(a)),
        draw=lambda size, a, b: fs.random.standard_gamma(a, size) / b,
        mean=lambda a, b: a / b,
        variance=lambda a, b: a / b**2,
        mode=lambda a, b: fs.relu(a - 1) / b,
        entropy=lambda a, b: a - log(b) + gammaln(a) + (1 - a) * digamma(a),
        cdf=lambda x, a, b: gammainc(a, b * x),
        kl=gamma_kl,
        cancels=True,
    )

    def __init__(self, concentration: Any, rate: Any, validate_args: bool | None = None) -> None:
        self._take(validate_args, concentration=concentration, rate=rate)


class Chi2(Gamma):
    """The sum of the squares of `df` standard normal draws: `Gamma(df / 2, 1 / 2)`."""

    arg_constraints = {"df": positive}

    def __init__(self, df: Any, validate_args: bool | None = None) -> None:
        self._take(validate_args, df=df)

    def _operands(self, *parameters: Tensor) -> tuple[Any, ...]:
        (df,) = parameters
        return df / 2, fs.asarray(0.5, df.dtype)

    def _broadcast(self, name: str) -> Tensor:
        df = super()._broadcast("df")
        return {"df": df, "concentration": df / 2, "rate": fs.full_like(df, 0.5)}[name]


class InverseGamma(Family):
    """The reciprocal of a draw from `Gamma(concentration, rate)`."""

    arg_constraints = {"concentration": positive, "rate": positive}
    support = positive
    _formulas = Formulas(
        log_prob=lambda x, a, b: where(
            x == 0, -math.inf, -(a + 1) * log(x) - b / x + (a * log(b) - gammaln(a))
        ),
        draw=lambda size, a, b: b / fs.random.standard_gamma(a, size),
        mean=lambda a, b: where(a > 1, b / (a - 1), math.inf),
        variance=lambda a, b: where(a > 2, (b / (a - 1)) ** 2 / (a - 2), math.inf),
        mode=lambda a, b: b / (a + 1),
        entropy=lambda a, b: a + log(b) + gammaln(a) - (1 + a) * digamma(a),
        cdf=lambda x, a, b: gammaincc(a, b / x),
        kl=gamma_kl,
        cancels=True,
    )

    def __init__(self, concentration: Any, rate: Any, validate_args: bool | None = None) -> None:
        self._take(validate_args, concentration=concentration, rate=rate)


class FisherSnedecor(Family):
    """The F distribution: a ratio of chi-squared draws, each over its degrees of freedom."""

    arg_constraints = {"df1": positive, "df2": positive}
    support = positive
    _formulas = Formulas(
        log_prob=lambda x, a, b: (
            xlogy(a - 1, x) - (a + b) * log1p(a / b * x) + (a * log(a / b) - betaln(a, b))
        ),
        draw=lambda size, a, b: (
            b / a * fs.random.standard_gamma(a, size) / fs.random.standard_gamma(b, size)
        ),
        mean=lambda a, b: where(b > 1, b / (b - 1), math.nan),
        variance=lambda a, b: where(
            b > 2, (b / (b - 1)) ** 2 * (a + b - 1) / (a * (b - 2)), math.nan
        ),
        mode=lambda a, b: fs.relu(a - 1) / a * b / (b + 1),
        cdf=lambda x, a, b: betainc(a, b, a * x / (a * x + b)),
        cancels=True,
    )

    def __init__(self, df1: Any, df2: Any, validate_args: bool | None = None) -> None:
        self._take(validate_args, df1=df1, df2=df2)

    def _operands(self, *parameters: Tensor) -> tuple[Any, ...]:
        return tuple([df / 2 for df in parameters])


class Weibull(Family):
    """The Weibull distribution: `(x / scale) ** concentration` is a standard exponential."""

    arg_constraints = {"scale": positive, "concentration": positive}
    support = positive
    _formulas = Formulas(
        log_prob=lambda x, s, k: xlogy(k - 1, x / s) - (x / s) ** k + log(k / s),
        draw=lambda size, s, k: s * _waits(size, s) ** (1 / k),
        mean=lambda s, k: s * exp(gammaln(1 + 1 / k)),
        variance=lambda s, k: (
            s**2 * exp(gammaln(1 + 2 / k)) * -expm1(2 * gammaln(1 + 1 / k) - gammaln(1 + 2 / k))
        ),
        mode=lambda s, k: where(k > 1, s * (1 - 1 / k) ** (1 / k), 0),
        entropy=lambda s, k: EULER * (1 - 1 / k) + log(s / k) + 1,
        cdf=lambda x, s, k: -expm1(-((x / s) ** k)),
        icdf=lambda u, s, k: s * (-log1p(-u)) ** (1 / k),
        cancels=True,
    )

    def __init__(self, scale: Any, concentration: Any, validate_args: bool | None = None) -> None:
        self._take(validate_args, scale=scale, concentration=concentration)


class Pareto(Family):
    """A power law from `scale` on: the chance of exceeding x is `(scale / x) ** alpha`."""

    arg_constraints = {"scale": positive, "alpha": positive}
    _formulas = Formulas(
        log_prob=lambda x, s, a: log(a / s) - (a + 1) * log(x / s),
        draw=lambda size, s, a: s * exp(_waits(size, s) / a),
        mean=lambda s, a: where(a > 1, a * s / (a - 1), math.inf),
        variance=lambda s, a: where(a > 2, (s / (a - 1)) ** 2 * a / (a - 2), math.inf),
        mode=lambda s, a: s,
        entropy=lambda s, a: log(s / a) + 1 / a + 1,
        cdf=lambda x, s, a: -expm1(-a * log1p((x - s) / s)),
        icdf=lambda u, s, a: s * exp(-log1p(-u) / a),
        kl=lambda s, a, s2, a2: where(
            s < s2, math.inf, a2 * log(s / s2) + a2 / a - 1 - log(a2 / a)
        ),
    )

    def __init__(self, scale: Any, alpha: Any, validate_args: bool | None = None) -> None:
        self._take(validate_args, scale=scale, alpha=alpha)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.greater_than_eq(self._parameters["scale"])

"""Distributions over all real numbers. In the formulas, m is the location and s the scale."""

import math
from typing import Any

import fusile as fs
from fusile import Tensor, exp, log, log1p, where
from fusile.distributions._family import Family, Formulas
from fusile.distributions._shared import EULER, LOG_2PI
from fusile.distributions.constraints import positive, real
from fusile.special import betainc, betaln, digamma, gammaln, ndtr, ndtri


class _Shifted(Family):
    """A family with a location and a scale."""

    arg_constraints = {"loc": real, "scale": positive}
    support = real

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        self._take(validate_args, loc=loc, scale=scale)


def normal_kl(m: Any, s: Tensor, m2: Any, s2: Tensor) -> Tensor:
    return ((s / s2) ** 2 - 1 + ((m - m2) / s2) ** 2) / 2 - log(s / s2)


class Normal(_Shifted):
    """The Gaussian with mean `loc` and standard deviation `scale`."""

    _formulas = Formulas(
        log_prob=lambda x, m, s: -(((x - m) / s) ** 2) / 2 - (log(s) + LOG_2PI / 2),
        draw=lambda size, m, s: m + s * fs.random.randn(size, dtype=m.dtype),
        mean=lambda m, s: m,
        variance=lambda m, s: s**2,
        mode=lambda m, s: m,
        entropy=lambda m, s: log(s) + (1 + LOG_2PI) / 2,
        cdf=lambda x, m, s: ndtr((x - m) / s),
        icdf=lambda u, m, s: m + s * ndtri(u),
        kl=normal_kl,
    )

    @property
    def stddev(self) -> Tensor:
        return self._broadcast("scale")


class Laplace(_Shifted):
    """An exponential on each side of `loc`."""

    _formulas = Formulas(
        log_prob=lambda x, m, s: -abs(x - m) / s - log(2 * s),
        draw=lambda size, m, s: m + s * fs.random.laplace(size=size, dtype=m.dtype),
        mean=lambda m, s: m,
        variance=lambda m, s: 2 * s**2,
        mode=lambda m, s: m,
        entropy=lambda m, s: 1 + log(2 * s),
        cdf=lambda x, m, s: where(x < m, exp((x - m) / s) / 2, 1 - exp((m - x) / s) / 2),
        icdf=lambda u, m, s: m + s * where(u < 0.5, log(2 * u), -log(2 * (1 - u))),
        kl=lambda m, s, m2, s2: (s * exp(-abs(m - m2) / s) + abs(m - m2)) / s2 - 1 - log(s / s2),
    )


def cauchy_noise(size: tuple[int, ...], like: Tensor) -> Tensor:
    return fs.tan(math.pi * (fs.random.rand(size, dtype=fs.float64) - 0.5)).astype(like.dtype)


def cotangent(u: Tensor) -> Tensor:
    """cot(πu) for u from 0 to 1, from whichever of 0, ½ and 1 is nearest."""
    tails = 1 / fs.tan(math.pi * where(u < 0.5, u, -(1 - u)))
    return where(abs(u - 0.5) < 0.25, fs.tan(math.pi * (0.5 - u)), tails)


def cauchy_kl(m: Any, s: Tensor, m2: Any, s2: Tensor) -> Tensor:
    return log1p(((s - s2) ** 2 + (m - m2) ** 2) / (4 * s * s2))


class Cauchy(_Shifted):
    """The Cauchy distribution, whose quartiles are `scale` away from `loc`."""

    _formulas = Formulas(
        log_prob=lambda x, m, s: -log1p(((x - m) / s) ** 2) - log(math.pi * s),
        draw=lambda size, m, s: m + s * cauchy_noise(size, m),
        mean=lambda m, s: fs.full_like(m, math.nan),
        variance=lambda m, s: fs.full_like(m, math.inf),
        mode=lambda m, s: m,
        entropy=lambda m, s: log(4 * math.pi * s),
        cdf=lambda x, m, s: fs.atan2(s, m - x) / math.pi,
        icdf=lambda u, m, s: m - s * cotangent(u),
        kl=cauchy_kl,
    )


def _gumbel_kl(m: Tensor, s: Tensor, m2: Tensor, s2: Tensor) -> Tensor:
    r, z = s / s2, (m - m2) / s2
    return EULER * (r - 1) - log(r) + z + fs.expm1(gammaln(1 + r) - z)


class Gumbel(_Shifted):
    """The distribution of maxima, whose mode is `loc`."""

    _formulas = Formulas(
        log_prob=lambda x, m, s: (m - x) / s - exp((m - x) / s) - log(s),
        draw=lambda size, m, s: m + s * fs.random.gumbel(size=size, dtype=m.dtype),
        mean=lambda m, s: m + EULER * s,
        variance=lambda m, s: (math.pi * s) ** 2 / 6,
        mode=lambda m, s: m,
        entropy=lambda m, s: log(s) + (1 + EULER),
        cdf=lambda x, m, s: exp(-exp((m - x) / s)),
        icdf=lambda u, m, s: m - s * log(-log(u)),
        kl=_gumbel_kl,
    )


def _student_log_norm(df: Tensor) -> Tensor:
    return betaln(df / 2, 0.5) + log(df) / 2


def _student_cdf(x: Tensor, df: Tensor, m: Tensor, s: Tensor) -> Tensor:
    """From the mass between ±z where that is small, and otherwise from the mass beyond."""
    z = (x - m) / s
    is_near = z * z < fs.minimum(df, 1)
    a, b = where(is_near, 0.5, df / 2), where(is_near, df / 2, 0.5)
    half = betainc(a, b, where(is_near, z * z, df) / (df + z * z)) / 2
    found = where(is_near, 0.5 + fs.sign(z) * half, where(z < 0, half, 1 - half))
    return where(z == 0, 0.5 + z * exp(-_student_log_norm(df)), found)  # which has the slope


class StudentT(Family):
    """Student's t with `df` degrees of freedom, shifted and scaled."""

    arg_constraints = {"df": positive, "loc": real, "scale": positive}
    support = real
    _formulas = Formulas(
        log_prob=lambda x, df, m, s: (
            -(df + 1) / 2 * log1p(((x - m) / s) ** 2 / df) - (_student_log_norm(df) + log(s))
        ),
        draw=lambda size, df, m, s: m + s * fs.random.standard_t(df, size),
        mean=lambda df, m, s: where(df > 1, m, math.nan),
        variance=lambda df, m, s: where(
            df > 2, s**2 * df / (df - 2), where(df > 1, math.inf, math.nan)
        ),
        mode=lambda df, m, s: m,
        entropy=lambda df, m, s: (
            (df + 1) / 2 * (digamma((df + 1) / 2) - digamma(df / 2))
            + _student_log_norm(df)
            + log(s)
        ),
        cdf=_student_cdf,
        cancels=True,
    )

    def __init__(
        self, df: Any, loc: Any = 0.0, scale: Any = 1.0, validate_args: bool | None = None
    ) -> None:
        self._take(validate_args, df=df, loc=loc, scale=scale)

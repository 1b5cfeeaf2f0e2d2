"""Distributions of counts, and of trials with two outcomes. Their draws are whole floats."""

import math
from typing import Any, NamedTuple

import fusile as fs
from fusile import Tensor, floor, log, log1p, where
from fusile._base.errors import error
from fusile.distributions import constraints
from fusile.distributions._family import Family, Formulas
from fusile.distributions._shared import only_one, relative, shielded, weighted
from fusile.distributions.constraints import (
    Interval,
    boolean,
    nonnegative,
    nonnegative_integer,
    positive,
    real,
    unit_interval,
)
from fusile.special import betainc, gammaincc, gammaln, log_expit, logit, xlogy


class Poisson(Family):
    """The number of events, when `rate` of them are expected."""

    arg_constraints = {"rate": nonnegative}
    support = nonnegative_integer
    has_rsample = False
    _formulas = Formulas(
        log_prob=lambda k, rate: xlogy(k, rate) - rate - gammaln(k + 1),
        draw=lambda size, rate: fs.random.poisson(rate, size),
        mean=lambda rate: rate,
        variance=lambda rate: rate,
        mode=floor,
        cdf=lambda k, rate: gammaincc(floor(k) + 1, rate),
        kl=lambda rate, rate2: xlogy(rate, rate) - xlogy(rate, rate2) - rate + rate2,
        cancels=True,
    )

    def __init__(self, rate: Any, validate_args: bool | None = None) -> None:
        self._take(validate_args, rate=rate)


class _Trial(NamedTuple):
    """The chances of a success and of a failure, and their logarithms, each with all its digits."""

    p: Tensor
    q: Tensor
    log_p: Tensor
    log_q: Tensor

    def log_chance(self, successes: Tensor, failures: Tensor) -> Tensor:
        """Of one sequence of outcomes."""
        return weighted(successes, self.log_p) + weighted(failures, self.log_q)

    def kl(self, other: "_Trial") -> Tensor:
        return relative(self.p, self.log_p, other.log_p) + relative(self.q, self.log_q, other.log_q)


class _Trials(Family):
    """A family whose last parameter is `probs` or `logits`. It has both as attributes."""

    arg_constraints: Any = {"probs": unit_interval, "logits": real}
    has_rsample = False

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        self._take(validate_args, **only_one(self._name, probs=probs, logits=logits))

    def _valid(self, name: str, x: Any) -> Any:
        if name == "probs":
            self._unchecked_probs = x  # if it is a sigmoid, 1 - x has digits that a copy loses
        return super()._valid(name, x)

    def _operands(self, *parameters: Tensor) -> tuple[Any, ...]:
        *others, x = parameters
        if "logits" in self._parameters:
            return *others, _Trial(fs.sigmoid(x), fs.sigmoid(-x), log_expit(x), log_expit(-x))
        q = fs.asarray(1 - self._unchecked_probs, x.dtype)
        log_q = where(x < 0.5, log1p(-x), shielded(log(q)))
        return *others, _Trial(x, where(x < 0.5, 1 - x, q), shielded(log(x)), log_q)

    def _broadcast(self, name: str) -> Tensor:
        if name in self._parameters:
            return super()._broadcast(name)
        return (
            fs.sigmoid(self._broadcast("logits"))
            if name == "probs"
            else logit(self._broadcast("probs"))
        )


class Bernoulli(_Trials):
    """1 with the chance `probs`, or `sigmoid(logits)`, and otherwise 0."""

    support = boolean
    has_enumerate_support = True
    _formulas = Formulas(
        log_prob=lambda x, t: t.log_chance(x, 1 - x),
        draw=lambda size, t: fs.random.rand(size, dtype=fs.float64) < t.p,
        mean=lambda t: t.p,
        variance=lambda t: t.p * t.q,
        mode=lambda t: where(t.p == 0.5, math.nan, t.p > 0.5),
        entropy=lambda t: -t.log_chance(t.p, t.q),
        cdf=lambda x, t: t.q + fs.zeros_like(x),
        kl=_Trial.kl,
    )

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(fs.arange(2, dtype=self._dtype()), expand)


class Geometric(_Trials):
    """The number of failures before the first success."""

    arg_constraints = {"probs": Interval(0, 1, "(]", "above 0 and at most 1"), "logits": real}
    support = nonnegative_integer
    _formulas = Formulas(
        log_prob=lambda k, t: t.log_p + weighted(k, t.log_q),
        draw=lambda size, t: floor(
            fs.random.exponential(size=size, dtype=t.p.dtype) / abs(t.log_q)
        ),
        mean=lambda t: t.q / t.p,
        variance=lambda t: t.q / t.p**2,
        mode=lambda t: fs.zeros_like(t.p),
        entropy=lambda t: -t.log_chance(t.p, t.q) / t.p,
        cdf=lambda k, t: -fs.expm1((floor(k) + 1) * t.log_q),
        kl=lambda t, t2: t.kl(t2) / t.p,
    )


def _log_choose(n: Tensor, k: Tensor) -> Tensor:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


class Binomial(_Trials):
    """The number of successes in `total_count` trials."""

    arg_constraints = {"total_count": nonnegative_integer, **_Trials.arg_constraints}
    has_enumerate_support = True
    _formulas = Formulas(
        log_prob=lambda k, n, t: _log_choose(n, k) + t.log_chance(k, n - k),
        draw=lambda size, n, t: fs.random.binomial(n, t.p, size),
        mean=lambda n, t: n * t.p,
        variance=lambda n, t: n * t.p * t.q,
        mode=lambda n, t: fs.minimum(floor((n + 1) * t.p), n),
        cdf=lambda k, n, t: betainc(n - floor(k), floor(k) + 1, t.q),
        kl=lambda n, t, n2, t2: n * t.kl(t2),
        cancels=True,
    )

    def __init__(
        self,
        total_count: Any = 1,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        chance = only_one(self._name, probs=probs, logits=logits)
        self._take(validate_args, total_count=total_count, **chance)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._parameters["total_count"])

    def _outcomes(self) -> Tensor:
        """The counts up to the largest `total_count`, which is read if it is a tensor."""
        n = self._parameters["total_count"]
        return fs.arange(int(fs.max(n) if isinstance(n, Tensor) else n) + 1)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if isinstance(n := self._parameters["total_count"], Tensor) and fs.min(n) != fs.max(n):
            raise error(
                NotImplementedError, "Binomial", "the batch has several values of total_count"
            )
        return self._enumerated(self._outcomes().astype(self._dtype()), expand)

    def entropy(self) -> Tensor:
        counts = self._enumerated(self._outcomes(), False).double()

        def formula(n: Tensor, t: _Trial) -> Tensor:
            log_p = where(counts > n, -math.inf, self._formulas.log_prob(counts, n, t))
            return -fs.sum(weighted(fs.exp(log_p), log_p), 0)

        return self._apply(formula, self.batch_shape)


class NegativeBinomial(_Trials):
    """The number of successes before `total_count` failures, which need not be a whole number."""

    arg_constraints = {
        "total_count": nonnegative,
        "probs": Interval(0, 1, "[)", "at least 0 and below 1"),
        "logits": real,
    }
    support = nonnegative_integer
    _formulas = Formulas(
        log_prob=lambda k, n, t: (
            where(k + n == 0, 0, gammaln(k + n) - gammaln(n) - gammaln(k + 1)) + t.log_chance(k, n)
        ),
        draw=lambda size, n, t: fs.random.negative_binomial(n, t.q, size),
        mean=lambda n, t: n * t.p / t.q,
        variance=lambda n, t: n * t.p / t.q**2,
        mode=lambda n, t: floor(fs.relu(n - 1) * t.p / t.q),
        cdf=lambda k, n, t: where(n == 0, 1, betainc(n, floor(k) + 1, t.q)),
        cancels=True,
    )

    def __init__(
        self,
        total_count: Any,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        chance = only_one(self._name, probs=probs, logits=logits)
        self._take(validate_args, total_count=total_count, **chance)


def _relaxed_log_prob(x: Tensor, heat: Tensor, t: _Trial) -> Tensor:
    gap = t.log_p - t.log_q - heat * logit(x)
    return log(heat) + log_expit(gap) + log_expit(-gap) - log(x) - log1p(-x)


class RelaxedBernoulli(_Trials):
    """A `Bernoulli` softened into (0, 1), so that its draws have gradients."""

    arg_constraints = {"temperature": positive, **_Trials.arg_constraints}
    support = unit_interval
    has_rsample = True
    _formulas = Formulas(
        log_prob=_relaxed_log_prob,
        draw=lambda size, heat, t: fs.sigmoid(
            fs.random.logistic(t.log_p - t.log_q, 1, size) / heat
        ),
    )

    def __init__(
        self,
        temperature: Any,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        chance = only_one(self._name, probs=probs, logits=logits)
        self._take(validate_args, temperature=temperature, **chance)

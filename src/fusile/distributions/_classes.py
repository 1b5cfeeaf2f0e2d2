"""Distributions over a set of classes, which are the last axis of `probs` or `logits`."""

import math
from collections.abc import Sequence
from typing import Any

import fusile as fs
from fusile import Tensor, log
from fusile._tensor.operands import as_int
from fusile.distributions import constraints
from fusile.distributions._counts import Binomial
from fusile.distributions._family import Family, Formulas
from fusile.distributions._shared import only_one, relative, required, shielded, weighted
from fusile.distributions.constraints import (
    nonnegative_integer,
    one_hot,
    positive,
    real_vector,
    simplex,
)
from fusile.special import gammaln


class _Classes(Family):
    """A family whose last parameter is `probs` or `logits`. It has both, normalised, as attributes.

    Its formulas take the chances and their logarithms.
    """

    arg_constraints: Any = {"probs": simplex, "logits": real_vector}
    has_rsample = False

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        self._take(validate_args, **only_one(self._name, probs=probs, logits=logits))

    def _valid(self, name: str, x: Any) -> Any:
        if not self._validate_args or name not in ("probs", "logits"):
            return super()._valid(name, x)
        if name == "probs":
            message = "probs must be finite weights, none negative and some positive"
            holds = fs.all(x >= 0, -1) & (fs.max(x, -1) > 0) & (fs.max(x, -1) < math.inf)
            return required(self._name, message, holds, x)
        message = "logits must have no NaN or inf, and not be all -inf"
        return required(self._name, message, fs.isfinite(fs.max(x, -1)), x)

    def _operands(self, *parameters: Tensor) -> tuple[Any, ...]:
        *others, x = parameters
        if "logits" in self._parameters:
            return *others, fs.softmax(x, -1), fs.log_softmax(x, -1)
        total = fs.sum(x, -1, keepdims=True)
        return *others, x / total, shielded(log(x)) - log(total)

    def _broadcast(self, name: str) -> Tensor:
        if name not in ("probs", "logits"):
            return super()._broadcast(name)
        place = -2 if name == "probs" else -1
        return self._apply(lambda *operands: operands[place], (*self.batch_shape, self._count))

    @property
    def _count(self) -> int:
        return self._parameters["logits" if "logits" in self._parameters else "probs"].shape[-1]


def _cross_entropy(p: Tensor, log_q: Tensor) -> Tensor:
    return -fs.sum(weighted(p, log_q), -1)


def _kl(p: Tensor, log_p: Tensor, q: Tensor, log_q: Tensor) -> Tensor:
    return fs.sum(relative(p, log_p, log_q), -1)


def _picked(k: Tensor, log_p: Tensor) -> Tensor:
    """The entry that each label names. A negative label must not count from the end."""
    rank, k = max(k.ndim + 1, log_p.ndim), k.long()[..., None]
    log_p, k = (x.reshape(*[1] * (rank - x.ndim), *x.shape) for x in (log_p, k))
    return fs.take_along_axis(log_p, fs.where(k < 0, k - log_p.shape[-1], k), -1)[..., 0]


def _one_hot(k: Tensor, like: Tensor) -> Tensor:
    return (k[..., None] == fs.arange(like.shape[-1])).astype(like.dtype)


class Categorical(_Classes):
    """A class, as an int64, with chances in proportion to `probs` or to `exp(logits)`."""

    has_enumerate_support = True
    _formulas = Formulas(
        log_prob=lambda k, p, log_p: _picked(k, log_p),
        draw=lambda size, p, log_p: fs.random.categorical(log_p, size=size),
        mean=lambda p, log_p: fs.asarray(math.nan),
        variance=lambda p, log_p: fs.asarray(math.nan),
        entropy=_cross_entropy,
        kl=_kl,
    )

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.event_shape = ()

    @property
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._count - 1)

    def log_prob(self, value: Any) -> Tensor:
        k = fs.asarray(self._validate_sample(value))  # which may be too large for a float
        return self._apply(lambda p, log_p: _picked(k, log_p), self.batch_shape)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        operands = self._operands_in(self._working(self._dtype()))
        return self._formulas.draw(self._extended_shape(sample_shape), *operands)

    @property
    def mode(self) -> Tensor:
        return fs.argmax(self._broadcast("logits"), -1)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(fs.arange(self._count), expand)


class OneHotCategorical(_Classes):
    """A `Categorical` whose class is given as a one-hot vector."""

    support = one_hot
    has_enumerate_support = True
    _formulas = Formulas(
        log_prob=lambda x, p, log_p: -_cross_entropy(x, log_p),
        draw=lambda size, p, log_p: _one_hot(fs.random.categorical(log_p, size=size), p),
        mean=lambda p, log_p: p,
        variance=lambda p, log_p: p * (1 - p),
        mode=lambda p, log_p: _one_hot(fs.argmax(log_p, -1), p),
        entropy=_cross_entropy,
        kl=_kl,
    )

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(fs.eye(self._count, dtype=self._dtype()), expand)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """A `OneHotCategorical` whose draws pass their gradient on to `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        p = self._broadcast("probs")
        return self.sample(sample_shape) + (p - fs.stop_gradient(p))


def _log_arrangements(counts: Tensor) -> Tensor:
    return gammaln(fs.sum(counts, -1) + 1) - fs.sum(gammaln(counts + 1), -1)


class Multinomial(_Classes):
    """How often each class comes in `total_count` draws. `log_prob` takes smaller totals too."""

    _formulas = Formulas(
        log_prob=lambda x, n, p, log_p: _log_arrangements(x) - _cross_entropy(x, log_p),
        draw=lambda size, n, p, log_p: fs.random.multinomial(n, p, size),
        mean=lambda n, p, log_p: n * p,
        variance=lambda n, p, log_p: n * p * (1 - p),
        cancels=True,
    )

    def __init__(
        self,
        total_count: int = 1,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        if not isinstance(total_count, int):
            total_count = as_int("Multinomial", total_count, "total_count")
        self.total_count = self._checked("total_count", total_count, nonnegative_integer)

    def _operands(self, *parameters: Tensor) -> tuple[Any, ...]:
        return self.total_count, *super()._operands(*parameters)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.multinomial(self.total_count)

    def entropy(self) -> Tensor:
        def formula(n: int, p: Tensor, log_p: Tensor) -> Tensor:
            each = Binomial(n, p, validate_args=False)
            k = each.enumerate_support(expand=False)
            orders = fs.sum(fs.exp(each.log_prob(k)) * gammaln(k + 1), (0, -1))
            return n * _cross_entropy(p, log_p) + orders - math.lgamma(n + 1)

        return self._apply(formula, self.batch_shape)


def _relaxed_log_prob(x: Tensor, heat: Tensor, p: Tensor, log_p: Tensor) -> Tensor:
    count, shares = x.shape[-1], fs.log_softmax(log_p - heat[..., None] * log(x), -1)
    return fs.sum(shares - log(x), -1) + (count - 1) * log(heat) + math.lgamma(count)


def _relaxed_draw(size: tuple[int, ...], heat: Tensor, p: Tensor, log_p: Tensor) -> Tensor:
    return fs.softmax(fs.random.gumbel(log_p, 1, (*size, p.shape[-1])) / heat[..., None], -1)


class RelaxedOneHotCategorical(_Classes):
    """The Gumbel-softmax: a `OneHotCategorical` softened, so that its draws have gradients."""

    arg_constraints = {"temperature": positive, **_Classes.arg_constraints}
    support = simplex
    has_rsample = True
    _formulas = Formulas(log_prob=_relaxed_log_prob, draw=_relaxed_draw)

    def __init__(
        self,
        temperature: Any,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        chances = only_one(self._name, probs=probs, logits=logits)
        self._take(validate_args, temperature=temperature, **chances)

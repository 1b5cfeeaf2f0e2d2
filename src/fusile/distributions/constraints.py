"""Sets of values: what a parameter may be, and where a distribution has its support."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import fusile as fs
from fusile import Tensor
from fusile.distributions._shared import as_value, is_number, over_last

__all__ = [
    "Constraint",
    "boolean",
    "greater_than",
    "greater_than_eq",
    "half_open_interval",
    "independent",
    "integer_interval",
    "interval",
    "less_than",
    "lower_cholesky",
    "lower_triangular",
    "multinomial",
    "nonnegative",
    "nonnegative_integer",
    "one_hot",
    "positive",
    "positive_definite",
    "positive_integer",
    "real",
    "real_vector",
    "simplex",
    "symmetric",
    "unit_interval",
]


class Constraint:
    """A set of values, each of which has `event_dim` axes."""

    event_dim = 0
    is_discrete = False
    text = "within its bounds"  # completes "x must be"

    def check(self, value: Any) -> Any:
        """Whether each value is in the set."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<constraint: {self.text}>"


class Interval(Constraint):
    """The numbers between two bounds. `ends` has a bracket for each, as in "[)"."""

    def __init__(
        self,
        lower_bound: Any,
        upper_bound: Any,
        ends: str,
        text: str = Constraint.text,
        is_discrete: bool = False,
    ) -> None:
        self.lower_bound, self.upper_bound = as_value(lower_bound), as_value(upper_bound)
        self.ends, self.text, self.is_discrete = ends, text, is_discrete

    def check(self, value: Any) -> Any:
        x, low, high = as_value(value), self.lower_bound, self.upper_bound
        inside = x >= low if self.ends[0] == "[" else x > low
        if not (self.ends[1] == "]" and is_number(high, math.inf)):
            inside = inside & (x <= high if self.ends[1] == "]" else x < high)
        return inside & (x % 1 == 0) if self.is_discrete else inside


class Repeated(Constraint):
    """Arrays, each of whose entries is in another set."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint = base = base_constraint
        self.reinterpreted_batch_ndims = count = reinterpreted_batch_ndims
        self.event_dim, self.is_discrete = base.event_dim + count, base.is_discrete
        self.text = base.text

    def check(self, value: Any) -> Tensor:
        return over_last(fs.all, self.base_constraint.check(value), self.reinterpreted_batch_ndims)


class _Arrays(Constraint):
    """The vectors or the matrices that pass a test."""

    def __init__(
        self,
        event_dim: int,
        text: str,
        test: Callable[..., Tensor],
        *settings: Any,
        is_discrete: bool = False,
    ) -> None:
        self.event_dim, self.text, self.is_discrete = event_dim, text, is_discrete
        self._test, self._settings = test, settings

    def check(self, value: Any) -> Tensor:
        return self._test(fs.asarray(value), *self._settings)


def _slack(x: Tensor) -> float:
    """How far rounding may have moved a sum of its elements, relative to its size."""
    return max(float(fs.finfo(fs.result_type(x, 1.0)).eps) ** 0.5, 1e-5)


def _is_simplex(x: Tensor) -> Tensor:
    return fs.all(x >= 0, -1) & (abs(fs.sum(x, -1) - 1) <= _slack(x))


def _are_counts(x: Tensor, least: Any, most: Any) -> Tensor:
    total = fs.sum(x.double(), -1)
    return fs.all((x >= 0) & (x % 1 == 0), -1) & (total >= least) & (total <= most)


def _is_lower(x: Tensor) -> Tensor:
    return fs.all(fs.tril(x) == x, (-2, -1))


def _is_cholesky(x: Tensor) -> Tensor:
    return _is_lower(x) & fs.all(fs.linalg.diagonal(x) > 0, -1)


def _is_symmetric(x: Tensor) -> Tensor:
    return fs.max(abs(x - x.mT), (-2, -1)) <= _slack(x) * fs.max(abs(x), (-2, -1))


def _is_definite(x: Tensor) -> Tensor:
    return _is_symmetric(x) & (fs.linalg.eigvalsh(fs.stop_gradient(x))[..., 0] > 0)


def interval(lower_bound: Any, upper_bound: Any) -> Constraint:
    """The numbers from one bound to the other, with both."""
    return Interval(lower_bound, upper_bound, "[]")


def half_open_interval(lower_bound: Any, upper_bound: Any) -> Constraint:
    """The numbers from one bound to the other, without the upper."""
    return Interval(lower_bound, upper_bound, "[)")


def integer_interval(lower_bound: Any, upper_bound: Any) -> Constraint:
    """The whole numbers from one bound to the other, with both."""
    return Interval(lower_bound, upper_bound, "[]", "a whole number within its bounds", True)


def greater_than(lower_bound: Any) -> Constraint:
    """The numbers above a bound."""
    return Interval(lower_bound, math.inf, "(]", "above its lower bound")


def greater_than_eq(lower_bound: Any) -> Constraint:
    """The numbers from a bound on."""
    return Interval(lower_bound, math.inf, "[]", "at least its lower bound")


def less_than(upper_bound: Any) -> Constraint:
    """The numbers below a bound."""
    return Interval(-math.inf, upper_bound, "[)", "below its upper bound")


def multinomial(upper_bound: Any) -> Constraint:
    """The vectors of counts whose sum is at most a bound."""
    text = "counts whose sum is at most total_count"
    return _Arrays(1, text, _are_counts, 0, upper_bound, is_discrete=True)


def independent(base_constraint: Constraint, reinterpreted_batch_ndims: int) -> Constraint:
    """The arrays with that many more axes, each of whose entries is in `base_constraint`."""
    count = reinterpreted_batch_ndims
    return Repeated(base_constraint, count) if count else base_constraint


real = Interval(-math.inf, math.inf, "[]", "a number, not NaN")
positive = Interval(0, math.inf, "(]", "positive")
nonnegative = Interval(0, math.inf, "[]", "0 or more")
unit_interval = Interval(0, 1, "[]", "from 0 to 1")
boolean = Interval(0, 1, "[]", "0 or 1", True)
nonnegative_integer = Interval(0, math.inf, "[)", "a whole number, 0 or more", True)
positive_integer = Interval(1, math.inf, "[)", "a whole number, 1 or more", True)
real_vector = independent(real, 1)
simplex = _Arrays(1, "a vector of chances that sum to 1", _is_simplex)
one_hot = _Arrays(1, "a one-hot vector", _are_counts, 1, 1, is_discrete=True)
lower_triangular = _Arrays(2, "lower triangular", _is_lower)
lower_cholesky = _Arrays(2, "lower triangular, with a positive diagonal", _is_cholesky)
symmetric = _Arrays(2, "symmetric", _is_symmetric)
positive_definite = _Arrays(2, "symmetric and positive definite", _is_definite)

"""What every distribution has."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import fusile as fs
from fusile import Tensor
from fusile._base.errors import error
from fusile._tensor.operands import as_shape
from fusile.distributions._shared import as_value, but_last, required, shape_of


class Distribution:
    """A batch of distributions. A draw has the shape `(*sample_shape, *batch_shape, *event_shape)`.

    `arg_constraints` and `support` say what parameters and values it takes. Others raise
    `ValueError`, unless `validate_args` is false.
    """

    arg_constraints: Any = None
    support: Any = None
    has_rsample: Any = False
    has_enumerate_support: Any = False
    _validate_args = True

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        self.batch_shape, self.event_shape = tuple(batch_shape), tuple(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        for name, constraint in (self.arg_constraints or {}).items():
            if name in vars(self):  # a subclass has set its parameters by now
                setattr(self, name, self._checked(name, getattr(self, name), constraint))

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Say whether distributions check their arguments, where `validate_args` is None."""
        Distribution._validate_args = bool(value)

    def log_prob(self, value: Any) -> Tensor:
        """The logarithm of the density, or of the chance, of each value."""
        raise self._lacks("log_prob")

    def cdf(self, value: Any) -> Tensor:
        """The chance of a draw that is at most `value`."""
        raise self._lacks("cdf")

    def icdf(self, value: Any) -> Tensor:
        """The inverse of `cdf`."""
        raise self._lacks("icdf")

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws from `fs.random`, with no gradient."""
        return fs.stop_gradient(self.rsample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws that have gradients in the parameters, if it `has_rsample`."""
        raise self._lacks("rsample")

    def entropy(self) -> Tensor:
        """The mean of `-log_prob`."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """`exp(entropy())`."""
        return fs.exp(self.entropy())

    @property
    def mean(self) -> Tensor:
        """The mean of a draw."""
        raise self._lacks("mean")

    @property
    def variance(self) -> Tensor:
        """The variance of each element of a draw."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The root of the variance."""
        return fs.sqrt(self.variance)

    @property
    def mode(self) -> Tensor:
        """The likeliest value."""
        raise self._lacks("mode")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """All its values along a new first axis. Without `expand` the batch axes have length 1."""
        raise self._lacks("enumerate_support")

    def expand(self, batch_shape: Sequence[int]) -> Self:
        """The same distributions, broadcast to a larger batch."""
        raise self._lacks("expand")

    def __repr__(self) -> str:
        return f"{self._name}(batch_shape={self.batch_shape}, event_shape={self.event_shape})"

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _lacks(self, method: str) -> Exception:
        return error(NotImplementedError, self._name, f"it has no {method}")

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> tuple[int, ...]:
        return (*as_shape("sample", sample_shape), *self.batch_shape, *self.event_shape)

    def _with_batch(self, batch_shape: Sequence[int]) -> Self:
        """A copy with a larger batch shape, and nothing else changed."""
        shape = as_shape("expand", batch_shape)
        if fs.broadcast_shapes(self.batch_shape, shape) != shape:
            raise error(ValueError, "expand", f"{self.batch_shape} does not broadcast to {shape}")
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), batch_shape=shape)
        return twin

    def _checked(self, name: str, x: Any, constraint: Any) -> Any:
        if not self._validate_args or constraint is None:
            return x
        return required(self._name, f"{name} must be {constraint.text}", constraint.check(x), x)

    def _fitting(self, value: Any) -> Any:
        """A tensor or a number, whose shape is that of some draws."""
        shape, rank = shape_of(value := as_value(value)), len(self.event_shape)
        if len(shape) < rank or shape[len(shape) - rank :] != self.event_shape:
            message = f"expected a value whose shape ends in {self.event_shape}, got {shape}"
            raise error(ValueError, self._name, message)
        fs.broadcast_shapes(but_last(shape, rank), self.batch_shape)
        return value

    def _validate_sample(self, value: Any) -> Any:
        """The value, which has to be used in its place for the check to run under `scan`."""
        return self._checked("the value", self._fitting(value), self.support)

"""A distribution that is a table of formulas. Shapes, dtypes and checks are dealt with here."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import fusile as fs
from fusile import Tensor
from fusile._base.dtypes import COMPLEXES, DType, computed_in
from fusile._base.errors import error
from fusile.distributions import constraints
from fusile.distributions._distribution import Distribution
from fusile.distributions._shared import as_value, but_last, shape_of, spread

Formula = Callable[..., Tensor]


class Formulas(NamedTuple):
    """Each takes the parameters last, as tensors of one dtype. Results need only broadcast."""

    log_prob: Formula  # of a value
    draw: Formula  # of a shape: that of the sample and the batch
    mean: Formula | None = None
    variance: Formula | None = None
    mode: Formula | None = None
    entropy: Formula | None = None
    cdf: Formula | None = None  # of a value
    icdf: Formula | None = None  # of a chance
    kl: Formula | None = None  # of two sets of parameters
    cancels: bool = False  # large terms leave a small result, so it is computed in float64


class _Parameter:
    """An attribute that gives a parameter, broadcast to the batch."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, family: Family | None, kind: type | None = None) -> Any:
        return self if family is None else family._broadcast(self._name)

    def __set__(self, family: Family, value: Any) -> None:
        message = f"{self._name} cannot be replaced; make a new distribution"
        raise error(AttributeError, family._name, message)


class Family(Distribution):
    """The base of distributions that have `_formulas`."""

    has_rsample = True
    _formulas: Formulas

    def __init_subclass__(cls) -> None:
        for name in cls.arg_constraints or ():
            if not hasattr(cls, name):
                setattr(cls, name, _Parameter(name))

    def _take(self, validate_args: bool | None, **parameters: Any) -> None:
        """Keep the parameters as they are. The last one's own axes give the event's shape."""
        given = {name: as_value(x) for name, x in parameters.items()}
        batches = []
        for name, x in given.items():
            shape, rank = shape_of(x), self.arg_constraints[name].event_dim
            if len(shape) < rank or 0 in shape[len(shape) - rank :]:
                wanted = "a vector" if rank == 1 else "a matrix"
                raise error(ValueError, self._name, f"{name} must be {wanted}, got shape {shape}")
            batches.append(but_last(shape, rank))

        event = shape[-1:] if rank else ()
        super().__init__(fs.broadcast_shapes(*batches), event, validate_args)
        self._parameters = {name: self._valid(name, x) for name, x in given.items()}

    def _valid(self, name: str, x: Any) -> Any:
        return self._checked(name, x, self.arg_constraints[name])

    def _operands(self, *parameters: Tensor) -> tuple[Any, ...]:
        """What the formulas take."""
        return parameters

    def _dtype(self, *values: Any) -> DType:
        """That of results which involve these values."""
        tensors = [x for x in (*self._parameters.values(), *values) if isinstance(x, Tensor)]
        dtype = fs.result_type(*tensors, 1.0) if tensors else fs.float32
        if dtype in COMPLEXES:
            raise error(TypeError, self._name, f"expected real numbers, got {dtype}")
        return dtype

    def _working(self, dtype: DType) -> DType:
        """The dtype in which such results are computed."""
        return fs.float64 if self._formulas.cancels else computed_in(dtype)

    def _operands_in(self, dtype: DType) -> tuple[Any, ...]:
        return self._operands(*[fs.asarray(x, dtype) for x in self._parameters.values()])

    def _apply(self, formula: Formula, shape: tuple[int, ...], *values: Any) -> Tensor:
        working = self._working(dtype := self._dtype(*values))
        found = formula(*[fs.asarray(x, working) for x in values], *self._operands_in(working))
        return self._placed(spread(fs.asarray(found, dtype), shape))

    def _placed(self, x: Tensor) -> Tensor:
        """On the parameters' device, even if it was made from numbers alone."""
        for each in self._parameters.values():
            if isinstance(each, Tensor) and each.device not in ("cpu", x.device):
                return x.to(each.device)
        return x

    def _formula(self, name: str) -> Formula:
        if (formula := getattr(self._formulas, name)) is None:
            raise self._lacks(name)
        return formula

    def _broadcast(self, name: str) -> Tensor:
        x = fs.asarray(self._parameters[name], self._dtype())
        own = x.shape[x.ndim - self.arg_constraints[name].event_dim :]
        return spread(self._placed(x), (*self.batch_shape, *own))

    def _bounds(self) -> tuple[Any, Any]:
        """The ends of a support that is part of the line, or else None for each."""
        support = self.support
        if isinstance(support, constraints.Interval) and support is not constraints.real:
            return support.lower_bound, support.upper_bound
        return None, None

    def log_prob(self, value: Any) -> Tensor:
        x, (low, high) = self._validate_sample(value), self._bounds()
        found = self._apply(self._formulas.log_prob, self.batch_shape, x)
        if self._validate_args or low is None:
            return found
        return fs.where((x < low) | (x > high), -math.inf, found)

    def cdf(self, value: Any) -> Tensor:
        x, (low, high) = (
            self._checked("the value", self._fitting(value), constraints.real),
            self._bounds(),
        )
        found = self._apply(self._formula("cdf"), self.batch_shape, x)
        if low is None:
            return found
        is_below = x < low if self.support.is_discrete else x <= low
        return fs.where(is_below, 0, fs.where(x >= high, 1, found))

    def icdf(self, value: Any) -> Tensor:
        chance = self._checked("the value", self._fitting(value), constraints.unit_interval)
        return self._apply(self._formula("icdf"), self.batch_shape, chance)

    def _draw(self, sample_shape: Sequence[int]) -> Tensor:
        shape, dtype = (
            but_last(self._extended_shape(sample_shape), len(self.event_shape)),
            self._dtype(),
        )
        x = self._formulas.draw(shape, *self._operands_in(self._working(dtype)))
        x, info, support = fs.asarray(x, dtype), fs.finfo(dtype), self.support
        # A draw that has rounded to an end of the support would have an infinite density.
        if support is constraints.positive or support is constraints.nonnegative:
            return fs.clip(x, float(info.smallest_normal), float(info.max))
        if support is constraints.unit_interval or support is constraints.simplex:
            return fs.clip(x, float(info.smallest_normal), 1 - float(info.eps) / 2)
        return x

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        if not self.has_rsample:
            raise self._lacks("rsample")
        return self._draw(sample_shape)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return fs.stop_gradient(self._draw(sample_shape))

    def entropy(self) -> Tensor:
        return self._apply(self._formula("entropy"), self.batch_shape)

    @property
    def mean(self) -> Tensor:
        return self._apply(self._formula("mean"), self._extended_shape())

    @property
    def variance(self) -> Tensor:
        return self._apply(self._formula("variance"), self._extended_shape())

    @property
    def mode(self) -> Tensor:
        return self._apply(self._formula("mode"), self._extended_shape())

    def expand(self, batch_shape: Sequence[int]) -> Self:
        return self._with_batch(batch_shape)

    def _enumerated(self, values: Tensor, expand: bool) -> Tensor:
        """A list of values, lined up with the batch."""
        shape = (values.shape[0], *[1] * len(self.batch_shape), *self.event_shape)
        values = self._placed(values).reshape(shape)
        return spread(values, self._extended_shape()) if expand else values

"""Distributions that are made of others."""

from collections.abc import Sequence
from typing import Any, Self

import fusile as fs
from fusile import Tensor
from fusile._base.errors import error
from fusile.distributions._classes import Categorical
from fusile.distributions._distribution import Distribution
from fusile.distributions._shared import but_last, over_last, required, weighted
from fusile.distributions._transform import ComposeTransform, Transform
from fusile.distributions.constraints import independent


class Independent(Distribution):
    """Counts the last `reinterpreted_batch_ndims` axes of a batch as part of one event."""

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        self.base_dist = base = base_distribution
        self.reinterpreted_batch_ndims = count = reinterpreted_batch_ndims
        if not 0 <= count <= len(base.batch_shape):
            message = f"cannot take {count} axes of the batch shape {base.batch_shape}"
            raise error(ValueError, "Independent", message)
        batch = but_last(base.batch_shape, count)
        super().__init__(batch, base._extended_shape()[len(batch) :], validate_args)
        self.has_rsample = base.has_rsample

    @property
    def support(self) -> Any:
        inner = self.base_dist.support
        return inner and independent(inner, self.reinterpreted_batch_ndims)

    def _summed(self, x: Tensor) -> Tensor:
        return over_last(fs.sum, x, self.reinterpreted_batch_ndims)

    def log_prob(self, value: Any) -> Tensor:
        return self._summed(self.base_dist.log_prob(value))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def entropy(self) -> Tensor:
        return self._summed(self.base_dist.entropy())

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    def expand(self, batch_shape: Sequence[int]) -> Self:
        twin, taken = (
            self._with_batch(batch_shape),
            self.event_shape[: self.reinterpreted_batch_ndims],
        )
        twin.base_dist = self.base_dist.expand(twin.batch_shape + taken)
        return twin


class MixtureSameFamily(Distribution):
    """A mixture of the components along a last batch axis, chosen by a `Categorical`."""

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        self.mixture_distribution = weights = mixture_distribution
        self.component_distribution = parts = component_distribution
        if not isinstance(weights, Categorical):
            raise error(
                ValueError,
                self._name,
                f"the weights must be a Categorical, got {type(weights).__name__}",
            )
        if parts.batch_shape[-1:] != (weights._count,):
            message = (
                f"got {weights._count} weights for components of batch shape {parts.batch_shape}"
            )
            raise error(ValueError, self._name, message)
        batch = fs.broadcast_shapes(weights.batch_shape, parts.batch_shape[:-1])
        super().__init__(batch, parts.event_shape, validate_args)
        self._axis = -1 - len(self.event_shape)  # of the components, in a draw of them all

    @property
    def support(self) -> Any:
        return self.component_distribution.support

    def _for_each(self, value: Any) -> Any:
        value = self._fitting(value)
        return fs.expand_dims(value, self._axis) if isinstance(value, Tensor) else value

    def _averaged(self, x: Tensor) -> Tensor:
        weights = self.mixture_distribution._broadcast("probs")
        return fs.sum(
            weighted(weights.reshape(*weights.shape, *[1] * len(self.event_shape)), x), self._axis
        )

    def log_prob(self, value: Any) -> Tensor:
        each = self.component_distribution.log_prob(self._for_each(value))
        return fs.logsumexp(self.mixture_distribution._broadcast("logits") + each, -1)

    def cdf(self, value: Any) -> Tensor:
        return self._averaged(self.component_distribution.cdf(self._for_each(value)))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        weights, parts = self.mixture_distribution, self.component_distribution
        if parts.batch_shape[:-1] != self.batch_shape:
            parts = parts.expand((*self.batch_shape, weights._count))
        chosen = weights.expand(self.batch_shape).sample(sample_shape)
        chosen = chosen.reshape(*chosen.shape, *[1] * -self._axis)
        return fs.squeeze(
            fs.take_along_axis(parts.sample(sample_shape), chosen, self._axis), self._axis
        )

    @property
    def mean(self) -> Tensor:
        return self._averaged(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        parts = self.component_distribution
        return self._averaged(parts.variance + (parts.mean - self._for_each(self.mean)) ** 2)

    def expand(self, batch_shape: Sequence[int]) -> Self:
        twin, weights = self._with_batch(batch_shape), self.mixture_distribution
        twin.mixture_distribution = weights.expand(twin.batch_shape)
        twin.component_distribution = self.component_distribution.expand(
            (*twin.batch_shape, weights._count)
        )
        return twin


class TransformedDistribution(Distribution):
    """That of a draw from `base_distribution` after one transform, or after each of a list."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        self._whole = whole = ComposeTransform(self.transforms)
        base, needed = base_distribution, whole.domain.event_dim
        if len(given := base._extended_shape()) < needed:
            message = f"the transforms act on {needed} axes, and a draw has shape {given}"
            raise error(ValueError, self._name, message)
        shape = whole.forward_shape(given)
        if (wider := whole.inverse_shape(shape)) != given:  # a transform's settings broadcast
            base = base.expand(but_last(wider, len(base.event_shape)))
        if needed > len(base.event_shape):
            base = Independent(base, needed - len(base.event_shape))
        self.base_dist, self.has_rsample = base, base.has_rsample
        super().__init__(base.batch_shape, shape[len(base.batch_shape) :], validate_args)

    @property
    def support(self) -> Any:
        if not self.transforms:
            return self.base_dist.support
        return independent(last := self._whole.codomain, len(self.event_shape) - last.event_dim)

    def log_prob(self, value: Any) -> Tensor:
        y = value = self._tensor(self._fitting(value))
        total, rank = None, len(self.event_shape)
        for part in reversed(self.transforms):
            x = part.inv(y)
            term = over_last(
                fs.sum, part.log_abs_det_jacobian(x, y), rank - part.codomain.event_dim
            )
            total, y = term if total is None else total + term, x
            rank += part.domain.event_dim - part.codomain.event_dim
        found = self.base_dist.log_prob(y) if total is None else self.base_dist.log_prob(y) - total
        if not self._validate_args or (support := self.support) is None:
            return found
        # The check goes with the result, since a transform's cache knows only the value itself.
        return required(
            self._name, f"the value must be {support.text}", support.check(value), found
        )

    @staticmethod
    def _tensor(value: Any) -> Tensor:
        return value if isinstance(value, Tensor) else fs.asarray(value)

    def _mirrored(self, chance: Any) -> Tensor:
        """1 - chance, where the transforms turn the order around."""
        if (sign := self._whole.sign) is None:
            raise error(NotImplementedError, self._name, "a transform is not monotone")
        return fs.where(sign < 0, 1 - chance, chance)

    def cdf(self, value: Any) -> Tensor:
        return self._mirrored(self.base_dist.cdf(self._whole.inv(value)))

    def icdf(self, value: Any) -> Tensor:
        return self._whole(self.base_dist.icdf(self._mirrored(self._tensor(value))))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        y = self._whole(self.base_dist.sample(sample_shape))
        return fs.stop_gradient(y)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._whole(self.base_dist.rsample(sample_shape))

    def expand(self, batch_shape: Sequence[int]) -> Self:
        twin = self._with_batch(batch_shape)
        twin.base_dist = self.base_dist.expand(twin.batch_shape)
        return twin

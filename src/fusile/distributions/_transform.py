"""What every transform has, and the transforms that are made of others."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import fusile as fs
from fusile import Tensor
from fusile._base.errors import error
from fusile.distributions._shared import over_last
from fusile.distributions.constraints import (
    independent,
    real,
)

Shape = tuple[int, ...]


class Transform:
    """A function from `domain` to `codomain`. A subclass has `_call` and `_inverse`.

    With `cache_size=1`, the inverse of its latest result is that call's own argument.
    """

    domain: Any = real
    codomain: Any = real
    bijective: Any = False
    sign: Any = None  # of the slope, for a monotone function of one number
    _key: Any = None  # a tuple, if any two of its class that agree on it are equal

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise error(
                ValueError, type(self).__name__, f"cache_size must be 0 or 1, got {cache_size}"
            )
        self._cache_size, self._latest = cache_size, (None, None)

    def __call__(self, x: Any) -> Tensor:
        return self._through_cache(0, x)

    def _through_cache(self, side: int, given: Any) -> Tensor:
        latest: Any = self._latest
        if self._cache_size and given is latest[side]:
            return latest[1 - side]
        given = given if isinstance(given, Tensor) else fs.asarray(given)
        found = self._inverse(given) if side else self._call(given)
        if self._cache_size:
            self._latest = (found, given) if side else (given, found)  # type: ignore[assignment]
        return found

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _inverse(self, y: Tensor) -> Tensor:
        raise error(NotImplementedError, type(self).__name__, "it has no inverse")

    @property
    def inv(self) -> Transform:
        """The inverse, as a transform."""
        return _Inverse(self)

    @property
    def event_dim(self) -> int:
        """How many axes it acts on together, if its argument and its result agree on that."""
        if self.domain.event_dim != self.codomain.event_dim:
            raise error(
                ValueError, type(self).__name__, "ask its domain or its codomain for event_dim"
            )
        return self.domain.event_dim

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """log |det ∂y/∂x|, where `y` is the result for `x`."""
        raise error(NotImplementedError, type(self).__name__, "it has no log_abs_det_jacobian")

    def forward_shape(self, shape: Sequence[int]) -> Shape:
        """The shape of the result for an argument of this shape."""
        return tuple(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Shape:
        """The shape of the argument for a result of this shape."""
        return tuple(shape)

    def with_cache(self, cache_size: int = 1) -> Transform:
        """The same function, with this size of cache."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        Transform.__init__(twin, cache_size)
        return twin

    def __eq__(self, other: object) -> bool:
        """Tensors among the settings are not read, and so must be the same objects."""
        if type(other) is not type(self) or self._key is None:
            return other is self
        ours, theirs = self._key, other._key
        return len(ours) == len(theirs) and all(
            a is b or (not isinstance(a, Tensor) and not isinstance(b, Tensor) and a == b)
            for a, b in zip(ours, theirs)
        )

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _Inverse(Transform):
    def __init__(self, forward: Transform) -> None:
        super().__init__()
        self._forward, self._key = forward, (forward,)
        self.domain, self.codomain = forward.codomain, forward.domain
        self.bijective, self.sign = forward.bijective, forward.sign

    def _through_cache(self, side: int, given: Any) -> Tensor:
        return self._forward._through_cache(1 - side, given)

    @property
    def inv(self) -> Transform:
        return self._forward

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._forward.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Sequence[int]) -> Shape:
        return self._forward.inverse_shape(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Shape:
        return self._forward.forward_shape(shape)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self._forward.with_cache(cache_size).inv


class ComposeTransform(Transform):
    """Each of `parts` in turn. With none, it is the identity."""

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__()
        self.parts = [x.with_cache(cache_size) if cache_size else x for x in parts]
        self._key, self.bijective = tuple(self.parts), all(x.bijective for x in self.parts)
        signs = [x.sign for x in self.parts]
        self.sign = None if any(x is None for x in signs) else math.prod(signs)
        needed = gained = 0  # the axes that some part acts on, and those added so far
        for part in self.parts:
            needed = max(needed, part.domain.event_dim - gained)
            gained += part.codomain.event_dim - part.domain.event_dim
        if self.parts:
            first, last = self.parts[0].domain, self.parts[-1].codomain
            self.domain = independent(first, needed - first.event_dim)
            self.codomain = independent(last, needed + gained - last.event_dim)

    def _call(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    @property
    def inv(self) -> Transform:
        return ComposeTransform([part.inv for part in reversed(self.parts)])

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        total, rank = None if self.parts else fs.zeros_like(x), self.domain.event_dim
        for k, part in enumerate(self.parts, 1):
            new = y if k == len(self.parts) else part(x)
            term = over_last(
                fs.sum, part.log_abs_det_jacobian(x, new), rank - part.domain.event_dim
            )
            total, x = term if total is None else total + term, new
            rank += part.codomain.event_dim - part.domain.event_dim
        assert total is not None
        return total

    def forward_shape(self, shape: Sequence[int]) -> Shape:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return tuple(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Shape:
        return self.inv.forward_shape(shape)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return ComposeTransform([part.with_cache(cache_size) for part in self.parts])


class IndependentTransform(Transform):
    """Another transform, whose Jacobian is taken over that many more axes."""

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.base_transform = base = base_transform
        self.reinterpreted_batch_ndims = count = reinterpreted_batch_ndims
        self.domain, self.codomain = (
            independent(base.domain, count),
            independent(base.codomain, count),
        )
        self.bijective, self.sign, self._key = base.bijective, base.sign, (base, count)

    def _call(self, x: Tensor) -> Tensor:
        return self.base_transform(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.base_transform.inv(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        terms = self.base_transform.log_abs_det_jacobian(x, y)
        return over_last(fs.sum, terms, self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Sequence[int]) -> Shape:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Shape:
        return self.base_transform.inverse_shape(shape)

"""The transforms that are one formula."""

import math
from collections.abc import Sequence
from typing import Any

import fusile as fs
from fusile import Tensor, exp, log
from fusile._base.errors import error
from fusile.distributions import constraints
from fusile.distributions._shared import as_value, but_last, over_last, shape_of, spread
from fusile.distributions._transform import Shape, Transform
from fusile.distributions.constraints import independent, positive, real, real_vector, simplex
from fusile.special import log_expit


class _Formula(Transform):
    """A transform that is three functions of one tensor: itself, its inverse and its Jacobian."""

    _key = ()
    _functions: tuple[Any, Any, Any]

    def _call(self, x: Tensor) -> Tensor:
        return self._functions[0](x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._functions[1](y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        if not self.bijective:
            return super().log_abs_det_jacobian(x, y)
        return self._functions[2](x)


class _Rising(_Formula):
    bijective, sign = True, 1


def _short_of_ends(x: Tensor, lowest: float, highest: float) -> Tensor:
    """An inverse, where a result that has rounded to an end counts as just inside it."""
    return fs.where(x == -math.inf, lowest, fs.where(x == math.inf, highest, x))


def _logit(y: Tensor) -> Tensor:
    info = fs.finfo(y.dtype)
    return _short_of_ends(
        log(y) - log(1 - y), math.log(info.smallest_normal), -math.log(info.eps / 2)
    )


def _atanh(y: Tensor) -> Tensor:
    end = math.atanh(1 - float(fs.finfo(y.dtype).eps) / 2)
    return _short_of_ends(fs.atanh(y), -end, end)


class ExpTransform(_Rising):
    """`exp(x)`."""

    codomain = positive
    _functions = exp, log, lambda x: x


class SigmoidTransform(_Rising):
    """`sigmoid(x)`."""

    codomain = constraints.unit_interval
    _functions = fs.sigmoid, _logit, lambda x: log_expit(x) + log_expit(-x)


class TanhTransform(_Rising):
    """`tanh(x)`. It rounds to ±1 early, so give it a cache to score its own results."""

    codomain = constraints.interval(-1, 1)
    _functions = fs.tanh, _atanh, lambda x: math.log(4) + log_expit(2 * x) + log_expit(-2 * x)


class SoftplusTransform(_Rising):
    """`log(1 + exp(x))`."""

    codomain = positive
    _functions = lambda x: -log_expit(-x), lambda y: y + log(-fs.expm1(-y)), log_expit


class AbsTransform(_Formula):
    """`abs(x)`, which is not a bijection."""

    codomain = positive
    _functions = fs.abs, lambda y: y, None


class SoftmaxTransform(_Formula):
    """`softmax(x)` along the last axis, which is not a bijection."""

    domain, codomain = real_vector, simplex
    _functions = lambda x: fs.softmax(x, -1), log, None


def _log_pieces_left(x: Tensor) -> Tensor:
    return log(fs.arange(x.shape[-1], 0, -1, dtype=x.dtype))


def _log_pieces(x: Tensor) -> Tensor:
    """Each entry breaks a share off what is left of a stick. Zeros give equal pieces."""
    z, zero = x - _log_pieces_left(x), fs.zeros((*x.shape[:-1], 1), dtype=x.dtype)
    return fs.concat([log_expit(z), zero], -1) + fs.concat([zero, fs.cumsum(log_expit(-z), -1)], -1)


def _breaks(y: Tensor) -> Tensor:
    rest = fs.flip(fs.cumsum(fs.flip(y[..., 1:], -1), -1), -1)
    return log(y[..., :-1]) - log(rest) + _log_pieces_left(rest)


class StickBreakingTransform(_Formula):
    """A bijection from n numbers to n + 1 chances that sum to 1."""

    domain, codomain, bijective = real_vector, simplex, True
    _functions = lambda x: exp(_log_pieces(x)), _breaks, lambda x: fs.sum(_log_pieces(x), -1)

    def forward_shape(self, shape: Sequence[int]) -> Shape:
        return (*shape[:-1], shape[-1] + 1)

    def inverse_shape(self, shape: Sequence[int]) -> Shape:
        return (*shape[:-1], shape[-1] - 1)


def _with_diagonal(function: Any, x: Tensor) -> Tensor:
    """The lower triangle, with a function of its diagonal."""
    diagonal = function(fs.linalg.diagonal(x))[..., None]
    return fs.where(fs.eye(x.shape[-1], dtype=fs.bool), diagonal, fs.tril(x))


def _gram(root: Tensor) -> Tensor:
    return root @ root.mT


class LowerCholeskyTransform(_Formula):
    """The lower triangle of a matrix, with `exp` of its diagonal. It is not a bijection."""

    domain, codomain = independent(real, 2), constraints.lower_cholesky
    _functions = lambda x: _with_diagonal(exp, x), lambda y: _with_diagonal(log, y), None


class PositiveDefiniteTransform(_Formula):
    """`L @ L.mT`, for the `L` that `LowerCholeskyTransform` gives."""

    domain, codomain = independent(real, 2), constraints.positive_definite
    _functions = (
        lambda x: _gram(_with_diagonal(exp, x)),
        lambda y: _with_diagonal(log, fs.linalg.cholesky(y)),
        None,
    )


class _Broadcasting(Transform):
    """A monotone function of each number, whose settings broadcast against its argument."""

    bijective = True

    def forward_shape(self, shape: Sequence[int]) -> Shape:
        return fs.broadcast_shapes(tuple(shape), *map(shape_of, self._key))

    def inverse_shape(self, shape: Sequence[int]) -> Shape:
        return self.forward_shape(shape)


def _sign(x: Any) -> Any:
    return fs.sign(x) if isinstance(x, Tensor) else (x > 0) - (x < 0)


class AffineTransform(_Broadcasting):
    """`loc + scale * x`. Its Jacobian is taken over the last `event_dim` axes."""

    def __init__(self, loc: Any, scale: Any, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = as_value(loc), as_value(scale)
        self.domain = self.codomain = independent(real, event_dim)
        self._key = self.loc, self.scale, event_dim

    @property
    def sign(self) -> Any:
        return _sign(self.scale)

    def _call(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        slope = log(abs(fs.asarray(self.scale, fs.result_type(y, 1.0))))
        return over_last(fs.sum, spread(slope, y.shape), self.event_dim)


class PowerTransform(_Broadcasting):
    """`x ** exponent`, for positive numbers."""

    domain = codomain = positive

    def __init__(self, exponent: Any, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.exponent = as_value(exponent)
        self._key = (self.exponent,)

    @property
    def sign(self) -> Any:
        return _sign(self.exponent)

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return log(abs(fs.asarray(self.exponent, y.dtype))) + (self.exponent - 1) * log(x)


class CumulativeDistributionTransform(_Broadcasting):
    """`distribution.cdf(x)`."""

    codomain, sign = constraints.unit_interval, 1

    def __init__(self, distribution: Any, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution, self.domain, self._key = (
            distribution,
            distribution.support,
            (distribution,),
        )

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)

    def forward_shape(self, shape: Sequence[int]) -> Shape:
        return fs.broadcast_shapes(tuple(shape), self.distribution.batch_shape)


class ReshapeTransform(Transform):
    """Gives the last axes, which have `in_shape`, the shape `out_shape`."""

    bijective = True

    def __init__(
        self, in_shape: Sequence[int], out_shape: Sequence[int], cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self._key = self.in_shape, self.out_shape = tuple(in_shape), tuple(out_shape)
        if math.prod(in_shape) != math.prod(out_shape):
            raise error(
                ValueError, "ReshapeTransform", f"{in_shape} and {out_shape} differ in size"
            )
        self.domain, self.codomain = (independent(real, len(shape)) for shape in self._key)

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return fs.zeros(but_last(x.shape, len(self.in_shape)), dtype=x.dtype)

    def forward_shape(self, shape: Sequence[int]) -> Shape:
        return _with_ending(tuple(shape), self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Sequence[int]) -> Shape:
        return _with_ending(tuple(shape), self.out_shape, self.in_shape)


def _with_ending(shape: Shape, old: Shape, new: Shape) -> Shape:
    if len(shape) < len(old) or shape[len(shape) - len(old) :] != old:
        raise error(
            ValueError, "ReshapeTransform", f"expected a shape that ends in {old}, got {shape}"
        )
    return but_last(shape, len(old)) + new

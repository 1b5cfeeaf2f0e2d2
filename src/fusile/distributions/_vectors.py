"""Distributions over vectors of real numbers."""

import math
from typing import Any

import fusile as fs
from fusile import Tensor, linalg, log
from fusile._base.errors import error
from fusile.distributions._family import Family, Formulas
from fusile.distributions._shared import LOG_2PI, only_one, spread
from fusile.distributions.constraints import (
    independent,
    lower_cholesky,
    positive,
    positive_definite,
    real_vector,
    simplex,
    symmetric,
)
from fusile.special import digamma, gammaln, xlogy


def _total(x: Tensor) -> Tensor:
    return fs.sum(x, -1, keepdims=True)


def _log_beta(a: Tensor) -> Tensor:
    return fs.sum(gammaln(a), -1) - gammaln(fs.sum(a, -1))


def _cross_entropy(a: Tensor, a2: Tensor) -> Tensor:
    return _log_beta(a2) - fs.sum((a2 - 1) * (digamma(a) - digamma(_total(a))), -1)


def _dirichlet_mode(a: Tensor) -> Tensor:
    excess = fs.relu(a - 1)
    corner = fs.argmax(a, -1, keepdims=True) == fs.arange(a.shape[-1])
    return fs.where(fs.all(a < 1, -1, keepdims=True), corner, excess / _total(excess))


class Dirichlet(Family):
    """Vectors of chances, whose means are in proportion to `concentration`."""

    arg_constraints = {"concentration": independent(positive, 1)}
    support = simplex
    _formulas = Formulas(
        log_prob=lambda x, a: fs.sum(xlogy(a - 1, x), -1) - _log_beta(a),
        draw=lambda size, a: fs.random.dirichlet(a, size),
        mean=lambda a: a / _total(a),
        variance=lambda a: a * (_total(a) - a) / (_total(a) ** 2 * (_total(a) + 1)),
        mode=_dirichlet_mode,
        entropy=lambda a: _cross_entropy(a, a),
        kl=lambda a, a2: _cross_entropy(a, a2) - _cross_entropy(a, a),
        cancels=True,
    )

    def __init__(self, concentration: Any, validate_args: bool | None = None) -> None:
        self._take(validate_args, concentration=concentration)


def _solved(root: Tensor, b: Tensor) -> Tensor:
    return linalg.solve_triangular(root, b, upper=False)


def _inverse(root: Tensor) -> Tensor:
    return _solved(root, fs.eye(root.shape[-1], dtype=root.dtype))


def _squared_distance(gap: Tensor, root: Tensor) -> Tensor:
    """Mahalanobis's. The axes that `root` lacks become columns, so that each matrix is met once."""
    lead = max(gap.ndim - root.ndim + 1, 0)
    columns = fs.moveaxis(gap.reshape(math.prod(gap.shape[:lead]), *gap.shape[lead:]), 0, -1)
    found = fs.moveaxis(fs.sum(_solved(root, columns) ** 2, -2), -1, 0)
    return found.reshape((*gap.shape[:lead], *found.shape[1:]))


def _log_det(root: Tensor) -> Tensor:
    return fs.sum(log(linalg.diagonal(root)), -1)


def _normal_draw(size: tuple[int, ...], m: Tensor, root: Tensor) -> Tensor:
    noise = fs.random.randn((*size, 1, root.shape[-1]), dtype=m.dtype)
    return m + (noise @ root.mT)[..., 0, :]


def _normal_kl(m: Tensor, root: Tensor, m2: Tensor, root2: Tensor) -> Tensor:
    squares = fs.sum(_solved(root2, root) ** 2, (-2, -1)) + _squared_distance(m - m2, root2)
    return (squares - root.shape[-1]) / 2 + _log_det(root2) - _log_det(root)


class MultivariateNormal(Family):
    """The Gaussian over vectors. Give one of the three matrices; it has all as attributes."""

    arg_constraints = {
        "loc": real_vector,
        "covariance_matrix": positive_definite,
        "precision_matrix": positive_definite,
        "scale_tril": lower_cholesky,
    }
    support = real_vector
    _formulas = Formulas(
        log_prob=lambda x, m, root: (
            -(_squared_distance(x - m, root) + root.shape[-1] * LOG_2PI) / 2 - _log_det(root)
        ),
        draw=_normal_draw,
        mean=lambda m, root: m,
        variance=lambda m, root: fs.sum(root**2, -1),
        mode=lambda m, root: m,
        entropy=lambda m, root: root.shape[-1] * (1 + LOG_2PI) / 2 + _log_det(root),
        kl=_normal_kl,
    )

    def __init__(
        self,
        loc: Any,
        covariance_matrix: Any = None,
        precision_matrix: Any = None,
        scale_tril: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        given = only_one(
            self._name,
            covariance_matrix=covariance_matrix,
            precision_matrix=precision_matrix,
            scale_tril=scale_tril,
        )
        ((name, matrix),) = given.items()
        loc, matrix = fs.asarray(loc), fs.asarray(matrix)
        if not loc.ndim or matrix.shape[-2:] != (loc.shape[-1], loc.shape[-1]):
            message = (
                f"expected shapes (..., n) and (..., n, n), got {loc.shape} and {matrix.shape}"
            )
            raise error(ValueError, self._name, message)
        self._take(validate_args, loc=loc, **{name: matrix})
        matrix = fs.asarray(self._parameters[name], self._working(self._dtype()))
        if name == "covariance_matrix":
            self._root = self._factor(matrix)
        elif name == "precision_matrix":  # in reverse order, its factor is the inverse of ours
            self._root = _inverse(fs.flip(self._factor(fs.flip(matrix, (-2, -1))), (-2, -1)).mT)
        else:
            self._root = matrix

    def _factor(self, matrix: Tensor) -> Tensor:
        """Without checks, a matrix that is not definite gives NaN, as a negative scale does."""
        if self._validate_args:
            return linalg.cholesky(matrix)
        root, info = linalg.cholesky_ex(matrix)
        return fs.where(info[..., None, None] == 0, root, math.nan)

    def _valid(self, name: str, x: Any) -> Any:
        """Whether a matrix is definite shows when it is factored."""
        return (
            self._checked(name, x, symmetric)
            if name.endswith("matrix")
            else super()._valid(name, x)
        )

    def _operands(self, *parameters: Tensor) -> tuple[Any, ...]:
        return parameters[0], fs.tril(fs.asarray(self._root, parameters[0].dtype))

    def _broadcast(self, name: str) -> Tensor:
        if name in self._parameters:
            return super()._broadcast(name)
        factor = _inverse(self._root).mT if name == "precision_matrix" else self._root
        matrix = factor if name == "scale_tril" else factor @ factor.mT
        return spread(fs.asarray(matrix, self._dtype()), (*self.batch_shape, *matrix.shape[-2:]))

"""Gaussians, each given by its mean and the logarithm of its variance, and mixtures of them."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple, TypeAlias

import numpy as np

import fusile as fs
from fusile import Tensor, nn
from fusile._base.errors import error
from fusile._tensor.operands import as_tensor
from fusile.recipes._shared import counts, positive, reduced, shaped

Gaussian: TypeAlias = tuple[Tensor, Tensor]

LOG_2PI = math.log(2 * math.pi)
_REACH = 6.0  # standard deviations, beyond which lies 1e-9 of the mass


def reparameterise(mean: Tensor, log_var: Tensor | float) -> Tensor:
    """A sample that gradients pass through (Kingma and Welling, 2014)."""
    return fs.random.normal(mean, fs.exp(_like(mean, log_var) / 2))


def gaussian_log_prob(x: Tensor, mean: Tensor, log_var: Tensor | float) -> Tensor:
    """The log-density of each element. With a predicted `log_var` it is heteroscedastic."""
    gap = fs.subtract(x, mean)
    log_var = _like(gap, log_var)
    return -((gap * fs.exp(-log_var / 2)) ** 2 + log_var + LOG_2PI) / 2


def gaussian_kl(
    mean: Tensor,
    log_var: Tensor | float,
    other_mean: Tensor | float = 0.0,
    other_log_var: Tensor | float = 0.0,
) -> Tensor:
    """KL(this ‖ other) for each element. The other is the standard normal unless it is given."""
    gap = fs.subtract(mean, other_mean)
    other_log_var = _like(gap, other_log_var)
    log_ratio = _like(gap, log_var) - other_log_var
    return (fs.exp(log_ratio) - 1 - log_ratio + (gap * fs.exp(-other_log_var / 2)) ** 2) / 2


def _like(x: Tensor, value: Tensor | float) -> Tensor:
    """`value` as a tensor. A number is not rounded to float32 if `x` is wider."""
    if isinstance(value, int | float):
        return fs.asarray(value, fs.result_type(fs.asarray(x), fs.float32))
    return as_tensor("gaussian", value)


def discretised_gaussian_log_prob(
    x: Tensor,
    mean: Tensor,
    log_var: Tensor | float,
    bin_width: float = 2 / 255,
    low: float = -1.0,
    high: float = 1.0,
) -> Tensor:
    """The log of the mass in the bin centred on `x`. The bins at `low` and `high` take the tails.

    The defaults suit 8-bit pixels scaled to [-1, 1]. A difference of distribution functions
    would cancel for narrow bins and in the tails, so the density is integrated instead.
    """
    positive("discretised_gaussian_log_prob", bin_width=bin_width)
    x, gap = fs.asarray(x), fs.subtract(x, mean)
    scale = fs.exp(-_like(gap, log_var) / 2)
    bottom, top = x < low + bin_width / 2, x > high - bin_width / 2
    # In standard units, mirrored so that the bin runs to the right from its nearer edge.
    edge = (fs.where(bottom | ((gap < 0) & ~top), -gap, gap) - bin_width / 2) * scale
    start = fs.maximum(edge, -_REACH)
    width = fs.where(bottom | top, fs.inf, bin_width * scale - (start - edge))
    # Stop where the density has become negligible beside its peak within the bin.
    peak = fs.relu(start)
    width = fs.minimum(width, peak - start + _REACH**2 / (fs.hypot(peak, _REACH) + peak))
    nodes, weights = (
        fs.asarray(column, start.dtype, device=start.device) for column in _quadrature()
    )
    t = start[..., None] + width[..., None] * nodes
    return fs.log(fs.sum(weights * fs.exp(-(t**2) / 2), axis=-1)) + fs.log(width) - LOG_2PI / 2


@functools.cache
def _quadrature() -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(24)
    return (nodes + 1) / 2, weights / 2


def gaussian_embedding_loss(
    anchor: Gaussian,
    similar: Gaussian,
    dissimilar: Gaussian,
    margin: float = 1.0,
    reduction: str = "mean",
) -> Tensor:
    """A hinge that wants KL(similar ‖ anchor) to be `margin` below KL(dissimilar ‖ anchor).

    From Vilnis and McCallum (2015). Each is a `(mean, log_var)` pair, with features last.
    """
    near, far = (fs.sum(gaussian_kl(*other, *anchor), axis=-1) for other in (similar, dissimilar))
    return reduced("gaussian_embedding_loss", fs.relu(margin + near - far), reduction)


@shaped(mean="...", teacher_mean="...")
def gaussian_distillation_loss(
    mean: Tensor,
    log_var: Tensor,
    teacher_mean: Tensor,
    teacher_log_var: Tensor | float,
    reduction: str = "mean",
) -> Tensor:
    """The student's expected surprise at a draw from the teacher, which gets no gradient.

    Averaged over teachers drawn from a posterior, it is least where the student has the mean and
    the variance of their mixture (Korattikara et al., 2015).
    """
    spread = fs.exp(fs.stop_gradient(_like(mean, teacher_log_var)) - log_var) / 2
    surprise = spread - gaussian_log_prob(fs.stop_gradient(teacher_mean), mean, log_var)
    return reduced("gaussian_distillation_loss", surprise, reduction)


class GaussianMixture(NamedTuple):
    """A mixture for each example, with `k` components in `d` dimensions."""

    logits: Tensor  # (..., k)
    means: Tensor  # (..., k, d)
    log_vars: Tensor  # (..., k, d): of each coordinate, given those before it
    slopes: Tensor | None = None  # (..., k, d, d): of each on those before it, below the diagonal

    def log_prob(self, y: Tensor) -> Tensor:
        """The log-density at `y`, whose last axis has the `d` coordinates."""
        if (y := as_tensor("GaussianMixture", y)).shape[-1:] != self.means.shape[-1:]:
            message = f"y must have shape (..., {self.means.shape[-1]}), got {y.shape}"
            raise error(ValueError, "GaussianMixture.log_prob", message)
        y, means = y[..., None, :], self.means
        if self.slopes is not None:
            means = means + fs.sum(fs.tril(self.slopes, k=-1) * (y - means)[..., None, :], axis=-1)
        densities = fs.exp(fs.sum(gaussian_log_prob(y, means, self.log_vars), axis=-1))
        return fs.log(fs.sum(fs.softmax(self.logits, -1) * densities, axis=-1))

    def mean(self) -> Tensor:
        """The mean of each mixture."""
        return fs.sum(fs.softmax(self.logits, -1)[..., None] * self.means, axis=-2)

    def sample(self, temperature: float = 1.0) -> Tensor:
        """One draw from each mixture. `temperature` divides the logits and scales the variances."""
        positive("GaussianMixture.sample", temperature=temperature)
        chosen = fs.random.categorical(self.logits / temperature)[..., None, None]
        means = fs.take_along_axis(self.means, chosen, -2)[..., 0, :]
        log_vars = fs.take_along_axis(self.log_vars, chosen, -2)[..., 0, :]
        gaps = reparameterise(fs.zeros_like(means), log_vars) * temperature**0.5
        if self.slopes is not None:
            slopes = fs.take_along_axis(self.slopes, chosen[..., None], -3)[..., 0, :, :]
            gaps = fs.linalg.solve_triangular(
                -slopes, gaps[..., None], upper=False, unitriangular=True
            )[..., 0]
        return means + gaps


class MixtureDensity(nn.Module):
    """A linear layer whose outputs are a `GaussianMixture` (Bishop, 1994).

    The components have diagonal covariances, or full ones if `correlated`.
    """

    def __init__(
        self, in_features: int, out_features: int, components: int, correlated: bool = False
    ) -> None:
        super().__init__()
        k, d = counts("MixtureDensity", components=components, out_features=out_features)
        self.in_features, self.components, self.out_features = in_features, k, d
        self.logits = nn.Linear(in_features, k)
        self.means = nn.Linear(in_features, k * d)
        # Components that start alike tend to stay alike, or to lose all their weight.
        self.means.bias = nn.Parameter(fs.random.randn(k * d))
        self.log_vars = nn.Linear(in_features, k * d)
        self.slopes = nn.Linear(in_features, k * d * d) if correlated else None

    @shaped(x="... self.in_features")
    def forward(self, x: Tensor) -> GaussianMixture:
        shape = (*x.shape[:-1], self.components, self.out_features)
        means, log_vars = self.means(x).reshape(shape), self.log_vars(x).reshape(shape)
        slopes = None if self.slopes is None else self.slopes(x).reshape(*shape, shape[-1])
        return GaussianMixture(self.logits(x), means, log_vars, slopes)

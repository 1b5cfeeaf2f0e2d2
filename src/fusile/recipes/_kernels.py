"""The Gaussian kernel between sets of points, and two things that are built on it."""

from __future__ import annotations

from collections.abc import Sequence

import fusile as fs
from fusile import Tensor, nn
from fusile._base.errors import error
from fusile.recipes._gaussians import LOG_2PI
from fusile.recipes._shared import positive, shaped, squared_distances


@shaped(x="* n features", y="* m features")
def rbf_kernel(x: Tensor, y: Tensor, lengthscale: float | Tensor = 1.0) -> Tensor:
    """`exp(-|x - y|² / 2)` for all pairs, in units of one `lengthscale` or of one per feature.

    A sum over the result, or its product with a thin matrix, never stores it.
    """
    positive("rbf_kernel", lengthscale=lengthscale)
    if isinstance(lengthscale, int | float) or not fs.asarray(lengthscale).ndim:
        return fs.exp(squared_distances(x, y) * (-0.5 / lengthscale**2))
    # Scaling the points first would round away the gaps between those far from the origin.
    gaps = (x[..., :, None, :] - y[..., None, :, :]) / lengthscale
    return fs.exp(-fs.sum(gaps**2, axis=-1) / 2)


@shaped(x="... n features", y="... m features", x_weights="... n", y_weights="... m")
def kernel_matching_loss(
    x: Tensor,
    y: Tensor,
    lengthscale: float | Tensor = 1.0,
    x_weights: Tensor | None = None,
    y_weights: Tensor | None = None,
) -> Tensor:
    """Half the squared maximum mean discrepancy between two clouds, under `rbf_kernel`.

    Unless weights are given, each cloud's are equal and add up to 1. The memory that it and its
    gradient need grows with the points, not with the pairs.
    """

    def energy(x: Tensor, a: Tensor | None, y: Tensor, b: Tensor | None) -> Tensor:
        pairs = rbf_kernel(x, y, lengthscale)
        felt = fs.mean(pairs, axis=-1) if b is None else fs.sum(pairs * b[..., None, :], axis=-1)
        return fs.mean(felt, axis=-1) if a is None else fs.sum(felt * a, axis=-1)

    ours, theirs = (x, x_weights), (y, y_weights)
    return (energy(*ours, *ours) + energy(*theirs, *theirs)) / 2 - energy(*ours, *theirs)


class GaussianProcess(nn.Module):
    """Regression with mean 0, the kernel `variance * rbf_kernel`, and Gaussian noise.

    `noise` is a variance too. The three are learned, as logarithms.
    """

    def __init__(
        self, lengthscale: float | Sequence[float] = 1.0, variance: float = 1.0, noise: float = 0.1
    ) -> None:
        super().__init__()
        positive("GaussianProcess", variance=variance, noise=noise)
        if (scales := fs.asarray(lengthscale, fs.float32)).ndim > 1 or not fs.all(scales > 0):
            message = f"lengthscale must be a positive number or a list of them, got {lengthscale}"
            raise error(ValueError, "GaussianProcess", message)
        self.log_lengthscale = nn.Parameter(fs.log(scales))
        self.log_variance = nn.Parameter(fs.log(variance))
        self.log_noise = nn.Parameter(fs.log(noise))

    def kernel(self, x: Tensor, other: Tensor) -> Tensor:
        """The prior covariance. Override it for another kernel."""
        return fs.exp(self.log_variance) * rbf_kernel(x, other, fs.exp(self.log_lengthscale))

    @shaped(x="n features", y="n")
    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """The log marginal likelihood of the observations `y` at the points `x`."""
        factor = self._factor(x)
        white = fs.linalg.solve_triangular(factor, y, upper=False)
        return -fs.sum((white**2 + LOG_2PI) / 2 + fs.log(fs.diagonal(factor)))

    @shaped(x="n features", y="n", new="m features")
    def predict(
        self, x: Tensor, y: Tensor, new: Tensor, full_covariance: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The posterior mean and variance of the function, without noise, at the points `new`."""
        factor = self._factor(x)
        cross = fs.linalg.solve_triangular(factor, self.kernel(x, new), upper=False)
        mean = fs.linalg.solve_triangular(factor, y, upper=False) @ cross
        if full_covariance:
            return mean, self.kernel(new, new) - cross.T @ cross
        prior = fs.vmap(self.kernel)(new[:, None], new[:, None])[:, 0, 0]
        return mean, fs.relu(prior - fs.sum(cross**2, axis=0))

    def _factor(self, x: Tensor) -> Tensor:
        return fs.linalg.cholesky(self.kernel(x, x) + fs.exp(self.log_noise) * fs.eye(x.shape[0]))

"""Output layers for reinforcement learning."""

from __future__ import annotations

import math

import fusile as fs
from fusile import Tensor, nn
from fusile._base.errors import error
from fusile.recipes._gaussians import LOG_2PI, gaussian_log_prob
from fusile.recipes._shared import counts, shaped


class CategoricalValueHead(nn.Module):
    """For each action, a distribution over evenly spaced returns (Bellemare et al., 2017)."""

    def __init__(
        self,
        in_features: int,
        actions: int,
        atoms: int = 51,
        low: float = -10.0,
        high: float = 10.0,
    ) -> None:
        super().__init__()
        op = "CategoricalValueHead"
        self.actions, self.atoms = counts(op, actions=actions, atoms=atoms)
        if atoms < 2 or not low < high:
            message = f"expected two or more atoms and low < high, got {atoms}, {low} and {high}"
            raise error(ValueError, op, message)
        self.in_features, self.low, self.high = in_features, low, high
        self.logits = nn.Linear(in_features, actions * atoms)

    @property
    def support(self) -> Tensor:
        """The return that each atom stands for."""
        return fs.linspace(self.low, self.high, self.atoms, dtype=self.logits.weight.dtype)

    @shaped(x="... self.in_features")
    def forward(self, x: Tensor) -> Tensor:
        """Log-probabilities of shape `(..., actions, atoms)`."""
        return fs.log_softmax(self.logits(x).reshape(*x.shape[:-1], self.actions, self.atoms), -1)

    @shaped(log_probs="... self.atoms")
    def value(self, log_probs: Tensor) -> Tensor:
        """The expected returns."""
        return fs.sum(fs.exp(log_probs) * self.support, axis=-1)

    @shaped(next_log_probs="... self.atoms", rewards="...")
    def target(self, next_log_probs: Tensor, rewards: Tensor, discounts: Tensor | float) -> Tensor:
        """The probabilities of `reward + discount * next return`, shared between nearby atoms.

        They are the target of a cross-entropy, and have no gradient. A last step has discount 0.
        """
        support, spacing = self.support, (self.high - self.low) / (self.atoms - 1)
        discounts = fs.broadcast_to(fs.asarray(discounts, support.dtype), rewards.shape)
        returns = fs.clip(rewards[..., None] + discounts[..., None] * support, self.low, self.high)
        shares = fs.relu(1 - fs.abs(returns[..., None] - support) / spacing)
        return fs.stop_gradient(fs.sum(fs.exp(next_log_probs)[..., None] * shares, axis=-2))


class GaussianPolicy(nn.Module):
    """Continuous actions, with a mean and a log-variance that are linear in the features.

    `squash` passes them through `tanh`, as in soft actor-critic (Haarnoja et al., 2018).
    """

    def __init__(self, in_features: int, actions: int, squash: bool = False) -> None:
        super().__init__()
        (self.actions,) = counts("GaussianPolicy", actions=actions)
        self.in_features, self.squash = in_features, squash
        self.mean = nn.Linear(in_features, actions)
        self.log_var = nn.Linear(in_features, actions)

    @shaped(x="... self.in_features")
    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """A sampled action that gradients pass through, and its log-density."""
        mean, log_var = self.mean(x), self.log_var(x)
        noise = fs.random.randn(mean.shape, dtype=mean.dtype)
        u = mean + fs.exp(log_var / 2) * noise
        # From the noise, since u - mean is all rounding once the variance is small.
        log_prob = self._total(-(noise**2 + log_var + LOG_2PI) / 2, u)
        return (fs.tanh(u) if self.squash else u), log_prob

    @shaped(x="... self.in_features", action="... self.actions")
    def log_prob(self, x: Tensor, action: Tensor) -> Tensor:
        """The log-density of an action that was taken before."""
        u = action
        if self.squash:  # tanh may have rounded to 1
            limit = 1 - float(fs.finfo(action.dtype).eps)
            u = fs.atanh(fs.clip(action, -limit, limit))
        return self._total(gaussian_log_prob(u, self.mean(x), self.log_var(x)), u)

    def greedy(self, x: Tensor) -> Tensor:
        """The action without noise."""
        return fs.tanh(self.mean(x)) if self.squash else self.mean(x)

    def entropy(self, x: Tensor) -> Tensor:
        """Of the Gaussian, before any squashing."""
        return fs.sum(self.log_var(x) + LOG_2PI + 1, axis=-1) / 2

    def _total(self, log_densities: Tensor, u: Tensor) -> Tensor:
        if self.squash:  # the slope of tanh is 4 / (e^u + e^-u)²
            log_densities = log_densities + 2 * fs.log(fs.exp(u) + fs.exp(-u)) - math.log(4)
        return fs.sum(log_densities, axis=-1)

"""Losses and layers that shape a space of features."""

from __future__ import annotations

import fusile as fs
from fusile import Tensor, nn
from fusile.recipes._shared import (
    counts,
    directions,
    indices,
    pick,
    positive,
    reduced,
    shaped,
    squared_distances,
)


class VectorQuantiser(nn.Module):
    """Replaces each vector by the nearest row of a learned codebook (van den Oord et al., 2017)."""

    def __init__(self, num_codes: int, features: int, commitment: float = 0.25) -> None:
        super().__init__()
        shape = counts("VectorQuantiser", num_codes=num_codes, features=features)
        self.num_codes, self.features = shape
        self.commitment = commitment
        self.codebook = nn.Parameter(fs.random.uniform(-1, 1, shape) / num_codes)

    @shaped(x="... self.features")
    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The nearest rows, their numbers, and a loss that draws rows and inputs together.

        The gradient of the rows goes straight through to `x`.
        """
        codes = fs.argmin(fs.sum((x[..., None, :] - self.codebook) ** 2, axis=-1), axis=-1)
        rows = self.codebook[codes]
        fixed_x, fixed_rows = fs.stop_gradient(x), fs.stop_gradient(rows)
        loss = fs.mean((rows - fixed_x) ** 2 + self.commitment * (x - fixed_rows) ** 2)
        return fixed_rows + (x - fixed_x), codes, loss

    def extra_repr(self) -> str:
        return f"num_codes={self.num_codes}, features={self.features}"


@shaped(queries="queries features", support="examples features", support_labels="examples")
def prototypical_log_prob(
    queries: Tensor, support: Tensor, support_labels: Tensor, num_classes: int
) -> Tensor:
    """A softmax over minus the squared distances to each class's mean (Snell et al., 2017).

    A class with no support has probability 0.
    """
    op = "prototypical_log_prob"
    (num_classes,) = counts(op, num_classes=num_classes)
    members = fs.eye(num_classes, dtype=support.dtype)[indices(op, support_labels, num_classes)]
    sizes = fs.sum(members, axis=0)
    prototypes = members.T @ support / fs.maximum(sizes, 1)[:, None]
    return fs.log_softmax(fs.where(sizes > 0, -squared_distances(queries, prototypes), -fs.inf), 1)


@shaped(queries="queries features", labels="queries")
def prototypical_loss(
    queries: Tensor,
    labels: Tensor,
    support: Tensor,
    support_labels: Tensor,
    num_classes: int,
    reduction: str = "mean",
) -> Tensor:
    """The cross-entropy of `prototypical_log_prob`."""
    log_probs = prototypical_log_prob(queries, support, support_labels, num_classes)
    return reduced("prototypical_loss", -pick("prototypical_loss", log_probs, labels), reduction)


@shaped(x="... features", y="... features", same="...")
def contrastive_loss(
    x: Tensor, y: Tensor, same: Tensor, margin: float = 1.0, reduction: str = "mean"
) -> Tensor:
    """Pulls pairs that are the `same` together, and pushes others `margin` apart.

    From Hadsell et al. (2006).
    """
    squared = fs.sum((x - y) ** 2, axis=-1)
    losses = fs.where(same > 0, squared, fs.relu(margin - fs.sqrt(squared)) ** 2) / 2
    return reduced("contrastive_loss", losses, reduction)


@shaped(x="pairs features", y="pairs features")
def info_nce_loss(
    x: Tensor, y: Tensor, temperature: float | Tensor = 0.1, reduction: str = "mean"
) -> Tensor:
    """The cross-entropy of finding each row's partner among `y`, by cosine similarity.

    From van den Oord et al. (2018). CLIP's loss is the mean of this in both directions.
    """
    positive("info_nce_loss", temperature=temperature)
    x, y = directions(x) / temperature, directions(y)
    losses = fs.log(fs.sum(fs.exp(x @ y.T), axis=1)) - fs.sum(x * y, axis=1)
    return reduced("info_nce_loss", losses, reduction)


@shaped(x="pairs features", y="pairs features")
def nt_xent_loss(
    x: Tensor, y: Tensor, temperature: float | Tensor = 0.1, reduction: str = "mean"
) -> Tensor:
    """As `info_nce_loss`, for each row of `x` and then of `y` among all the other rows of both.

    From SimCLR (Chen et al., 2020).
    """
    positive("nt_xent_loss", temperature=temperature)
    z, row = directions(fs.concat([x, y])), fs.arange(2 * x.shape[0])
    rivals = fs.where(row[:, None] != row, fs.exp(z @ z.T / temperature), 0)
    partner = fs.sum(z * fs.roll(z, x.shape[0], axis=0), axis=1) / temperature
    return reduced("nt_xent_loss", fs.log(fs.sum(rivals, axis=1)) - partner, reduction)


class RBM(nn.Module):
    """A restricted Boltzmann machine with binary units.

    `mean(rbm(v) - rbm(rbm.gibbs(v)))` has the gradient of contrastive divergence (Hinton, 2002).
    """

    def __init__(self, visible: int, hidden: int) -> None:
        super().__init__()
        self.visible, self.hidden = counts("RBM", visible=visible, hidden=hidden)
        self.weight = nn.Parameter(0.01 * fs.random.randn(hidden, visible))
        self.visible_bias = nn.Parameter(fs.zeros(visible))
        self.hidden_bias = nn.Parameter(fs.zeros(hidden))

    @shaped(v="... self.visible")
    def forward(self, v: Tensor) -> Tensor:
        """The free energy: minus the log-probability of `v`, up to a constant."""
        odds = fs.exp(v @ self.weight.T + self.hidden_bias)
        return -(v @ self.visible_bias) - fs.sum(fs.log(1 + odds), axis=-1)

    @shaped(v="... self.visible")
    def gibbs(self, v: Tensor, steps: int = 1) -> Tensor:
        """Sample the hidden units and then the visible ones, `steps` times."""
        positive("RBM.gibbs", steps=steps)
        for _ in range(steps):
            h = fs.random.bernoulli(fs.sigmoid(v @ self.weight.T + self.hidden_bias))
            v = fs.random.bernoulli(fs.sigmoid(h @ self.weight + self.visible_bias))
        return v.astype(self.weight.dtype)

    def extra_repr(self) -> str:
        return f"visible={self.visible}, hidden={self.hidden}"

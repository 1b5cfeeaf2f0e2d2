"""Output layers for very many classes, or for classes that must lie far apart.

Each gives its loss when it is called with labels, and every class's log-probability from
`log_prob`.
"""

from __future__ import annotations

import heapq
import itertools
import numbers
from collections.abc import Sequence

import fusile as fs
from fusile import Tensor, nn
from fusile._base.errors import error
from fusile.recipes._shared import counts, directions, indices, pick, positive, reduced, shaped


class HierarchicalSoftmax(nn.Module):
    """Classes as the leaves of a binary tree, with a logistic choice at each fork.

    From Morin and Bengio (2005). `classes` is their number, for a balanced tree, or how often each
    occurs, for Huffman's. The loss reads only the forks on the way to each label.
    """

    forks: Tensor
    turns: Tensor

    def __init__(self, in_features: int, classes: int | Sequence[float]) -> None:
        super().__init__()
        op = "HierarchicalSoftmax"
        (self.in_features,) = counts(op, in_features=in_features)
        if isinstance(classes, numbers.Integral):
            classes = [1] * classes
        frequencies = fs.asarray(classes, fs.float64)
        if frequencies.ndim != 1 or len(frequencies) < 2 or not fs.all(frequencies >= 0):
            message = f"expected two or more classes with counts of 0 or more, got {frequencies}"
            raise error(ValueError, op, message)
        self.num_classes = len(frequencies)
        paths = _huffman_paths(frequencies.tolist())
        depth = max(map(len, paths))
        table = fs.asarray([path + [(0, 0)] * (depth - len(path)) for path in paths])
        self.branches = nn.Linear(in_features, self.num_classes - 1)
        self.register_buffer("forks", table[:, :, 0].copy())
        self.register_buffer("turns", table[:, :, 1].astype(fs.int8))

    @shaped(x="... self.in_features", labels="...")
    def forward(self, x: Tensor, labels: Tensor, reduction: str = "mean") -> Tensor:
        labels = indices("HierarchicalSoftmax", labels, self.num_classes)
        forks, weight, bias = self.forks[labels], self.branches.weight, self.branches.bias
        assert bias is not None
        logits = fs.sum(weight[forks] * x[..., None, :], axis=-1) + bias[forks]
        return reduced("HierarchicalSoftmax", -_along(logits, self.turns[labels]), reduction)

    @shaped(x="... self.in_features")
    def log_prob(self, x: Tensor) -> Tensor:
        """The log-probability of every class."""
        return _along(self.branches(x)[..., self.forks], self.turns)


def _along(logits: Tensor, turns: Tensor) -> Tensor:
    """The log-probability of a path, whose turns are 1, -1 or 0 for padding."""
    return fs.sum(fs.where(turns != 0, fs.log(fs.sigmoid(turns * logits)), 0), axis=-1)


def _huffman_paths(frequencies: list[float]) -> list[list[tuple[int, int]]]:
    """The (fork, turn) pairs between each leaf and the root."""
    paths: list[list[tuple[int, int]]] = [[] for _ in frequencies]
    # Of equally rare trees the smaller goes first, so that unseen classes do not form a chain.
    trees = [(frequency, 1, [leaf]) for leaf, frequency in enumerate(frequencies)]
    heapq.heapify(trees)
    for fork in range(len(frequencies) - 1):
        (a, m, left), (b, n, right) = heapq.heappop(trees), heapq.heappop(trees)
        for turn, leaves in ((1, left), (-1, right)):
            for leaf in leaves:
                paths[leaf].append((fork, turn))
        heapq.heappush(trees, (a + b, m + n, left + right))
    return paths


class AdaptiveSoftmax(nn.Module):
    """A softmax over the common classes and over clusters of rarer ones (Grave et al., 2017).

    Classes are numbered from the commonest, and each of `cutoffs` starts a cluster, which sees
    `div_value` times fewer features than the last. The `state_dict` is that of PyTorch's
    `AdaptiveLogSoftmaxWithLoss`.
    """

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
    ) -> None:
        super().__init__()
        op = "AdaptiveSoftmax"
        self.in_features, self.num_classes = counts(
            op, in_features=in_features, num_classes=num_classes
        )
        positive(op, div_value=div_value)
        self.clusters = tuple(itertools.pairwise([*cutoffs, num_classes]))
        if not self.clusters or not all(0 < start < stop for start, stop in self.clusters):
            message = f"cutoffs must rise between 0 and {num_classes}, got {list(cutoffs)}"
            raise error(ValueError, op, message)
        self.head = nn.Linear(in_features, cutoffs[0] + len(cutoffs), head_bias)
        self.tail = nn.ModuleList()
        for rank, (start, stop) in enumerate(self.clusters, 1):
            width = int(in_features // div_value**rank)
            narrow, widen = (
                nn.Linear(in_features, width, False),
                nn.Linear(width, stop - start, False),
            )
            self.tail.append(nn.Sequential(narrow, widen))

    @shaped(x="... self.in_features", labels="...")
    def forward(self, x: Tensor, labels: Tensor, reduction: str = "mean") -> Tensor:
        op, common = "AdaptiveSoftmax", self.clusters[0][0]
        entry, within = labels, fs.zeros((), x.dtype)
        for k, ((start, stop), tail) in enumerate(zip(self.clusters, self.tail)):
            inside = (start <= labels) & (labels < stop)
            chosen = pick(op, fs.log_softmax(tail(x), -1), fs.where(inside, labels - start, 0))
            entry, within = fs.where(inside, common + k, entry), fs.where(inside, chosen, within)
        return reduced(op, -pick(op, fs.log_softmax(self.head(x), -1), entry) - within, reduction)

    @shaped(x="... self.in_features")
    def log_prob(self, x: Tensor) -> Tensor:
        """The log-probability of every class."""
        head, common = fs.log_softmax(self.head(x), -1), self.clusters[0][0]
        rare = [
            head[..., k, None] + fs.log_softmax(tail(x), -1)
            for k, tail in enumerate(self.tail, common)
        ]
        return fs.concat([head[..., :common], *rare], axis=-1)


class AngularMarginSoftmax(nn.Module):
    """A softmax over `scale * cos(θ)`, where θ is the angle to each class's weight.

    In the loss, the label's cosine is `cos(θ + margin) - cosine_margin`: the first margin is
    ArcFace's (Deng et al., 2019), and the second CosFace's (Wang et al., 2018).
    """

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        scale: float = 64.0,
        margin: float = 0.5,
        cosine_margin: float = 0.0,
    ) -> None:
        super().__init__()
        op = "AngularMarginSoftmax"
        self.in_features, self.num_classes = counts(
            op, in_features=in_features, num_classes=num_classes
        )
        check_margin(op, scale, margin)
        self.scale, self.margin, self.cosine_margin = scale, margin, cosine_margin
        self.weight = nn.Parameter(directions(fs.random.randn(num_classes, in_features)))

    @shaped(x="... self.in_features", labels="...")
    def forward(self, x: Tensor, labels: Tensor, reduction: str = "mean") -> Tensor:
        op = "AngularMarginSoftmax"
        x, weight = directions(x), directions(self.weight)
        own = weight[indices(op, labels, self.num_classes)]
        penalised = with_margin(x, own, self.margin, self.cosine_margin)
        is_label = labels[..., None] == fs.arange(self.num_classes)
        logits = self.scale * fs.where(is_label, penalised[..., None], x @ weight.T)
        return reduced(op, fs.logsumexp(logits, -1) - self.scale * penalised, reduction)

    @shaped(x="... self.in_features")
    def log_prob(self, x: Tensor) -> Tensor:
        """The log-probability of every class, without the margins."""
        return fs.log_softmax(self.scale * directions(x) @ directions(self.weight).T, -1)


def check_margin(op: str, scale: float, margin: float) -> None:
    positive(op, scale=scale)
    if not 0 <= margin < fs.pi:
        raise error(ValueError, op, f"margin must be from 0 to pi radians, got {margin}")


def with_margin(x: Tensor, own: Tensor, margin: float, cosine_margin: float) -> Tensor:
    """`cos(θ + margin) - cosine_margin`, where θ is the angle between two unit rows."""
    # Unlike acos(cosine), this has a finite slope where the two are parallel.
    angle = 2 * fs.atan2(*[fs.linalg.vector_norm(v, axis=-1) for v in (x - own, x + own)]) + margin
    # Past pi the cosine would rise again, so it is mirrored to go on falling.
    return fs.where(angle < fs.pi, fs.cos(angle), -2 - fs.cos(angle)) - cosine_margin

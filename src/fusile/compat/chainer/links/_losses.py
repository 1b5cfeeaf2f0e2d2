"""Links that give a loss."""

import heapq
from typing import Any

import numpy as np

import fusile as fs
from fusile import Tensor
from fusile.compat.chainer import functions as F
from fusile.compat.chainer import initializers, reporter
from fusile.compat.chainer._builtin import builtin
from fusile.compat.chainer.functions._sequences import crf_argmax, crf_loss
from fusile.compat.chainer.link import Chain, Link
from fusile.compat.chainer.links._connections import weight
from fusile.compat.chainer.utils import WalkerAlias


class Classifier(Chain):
    compute_accuracy = True

    def __init__(
        self,
        predictor: Any,
        lossfun: Any = F.softmax_cross_entropy,
        accfun: Any = F.accuracy,
        label_key: int | str = -1,
    ) -> None:
        if not isinstance(label_key, int | str):
            raise TypeError(f"label_key is a position or a keyword, got {label_key!r}")
        super().__init__()
        self.lossfun, self.accfun, self.label_key = lossfun, accfun, label_key
        self.y = self.loss = self.accuracy = None
        with self.init_scope():
            self.predictor = predictor

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        inputs, key = list(args), self.label_key
        try:
            t = kwargs.pop(key) if isinstance(key, str) else inputs.pop(key)
        except LookupError:
            raise ValueError(f"the arguments have no label at {key!r}") from None
        self.y = self.loss = self.accuracy = None
        self.y = self.predictor(*inputs, **kwargs)
        self.loss = self.lossfun(self.y, t)
        reporter.report({"loss": self.loss}, self)
        if self.compute_accuracy:
            self.accuracy = self.accfun(self.y, t)
            reporter.report({"accuracy": self.accuracy}, self)
        return self.loss


class CRF1d(Link):
    def __init__(self, n_label: int, initial_cost: Any = None) -> None:
        super().__init__()
        with self.init_scope():
            self.cost = weight(initial_cost, (n_label, n_label), 0)

    def forward(self, xs: Any, ys: Any, reduce: str = "mean", transpose: bool = False) -> Any:
        return crf_loss(self.cost, xs, ys, reduce, not transpose)

    def argmax(self, xs: Any, transpose: bool = False) -> Any:
        return crf_argmax(self.cost, xs, not transpose)


class NegativeSampling(Link):
    def __init__(
        self, in_size: int, counts: Any, sample_size: int, power: float = 0.75, dtype: Any = None
    ) -> None:
        super().__init__()
        self.sample_size, self.sampler = sample_size, WalkerAlias(np.power(counts, power))
        with self.init_scope():
            self.W = weight(initializers.Zero(dtype), (len(counts), in_size))

    def _place(self, device: Any) -> None:
        super()._place(device)
        self.sampler.to_device(device)

    def forward(self, x: Any, t: Any, reduce: str = "sum", *, return_samples: bool = False) -> Any:
        options = self.sampler.sample, self.sample_size, reduce
        return F.negative_sampling(x, t, self.W, *options, return_samples=return_samples)


def _routes(tree: Any) -> tuple[dict[int, list[tuple[int, int]]], int]:
    """Each leaf's inner nodes, with +1 for a left turn, and their count. Preorder numbers them."""
    routes, count = {}, 0
    pending: list[Any] = [(tree, [])]
    while pending:
        branch, route = pending.pop()
        if not isinstance(branch, tuple):
            routes[branch] = route
        elif len(branch) != 2:
            raise ValueError(f"each inner node needs two children, got one with {len(branch)}")
        else:
            pending += [(branch[1], [*route, (count, -1)]), (branch[0], [*route, (count, 1)])]
            count += 1
    return routes, count


@builtin(3, label="BinaryHierarchicalSoftmax")
def _route_loss(x: Tensor, t: Tensor, W: Tensor, routes: Tensor) -> Tensor:
    nodes, turns = fs.unstack(routes[t], axis=2)
    scores = fs.sum(W[nodes] * x[:, None], 2)
    return fs.sum(fs.where(turns != 0, fs.softplus(-turns * scores), 0))


class BinaryHierarchicalSoftmax(Link):
    def __init__(self, in_size: int, tree: Any, dtype: Any = None) -> None:
        super().__init__()
        routes, count = _routes(tree)
        table = np.zeros((max(routes) + 1, max(map(len, routes.values())), 2), np.int32)
        for word, route in routes.items():
            table[word, : len(route)] = np.reshape(route, (-1, 2))
        self._routes = fs.asarray(table)
        with self.init_scope():
            self.W = weight(initializers.Uniform(1, dtype), (count, in_size))

    @staticmethod
    def create_huffman_tree(word_counts: dict[int, Any]) -> Any:
        if not word_counts:
            raise ValueError("there are no words to make a tree of")
        heap: list[Any] = [(n, k, word) for k, (word, n) in enumerate(word_counts.items())]
        heapq.heapify(heap)
        while len(heap) > 1:
            counts, ranks, branches = zip(heapq.heappop(heap), heapq.heappop(heap))
            heapq.heappush(heap, (sum(counts), min(ranks), branches))
        return heap[0][2]

    def forward(self, x: Any, t: Any) -> Any:
        return _route_loss(x, t, self.W, self._routes)

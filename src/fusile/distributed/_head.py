"""A softmax over more classes than one rank has room for."""

from __future__ import annotations

import fusile as fs
from fusile import Tensor, nn
from fusile._base.errors import error
from fusile.distributed._collectives import all_gather, all_reduce
from fusile.distributed._job import rank, shares, size
from fusile.distributed._parallel import Shard
from fusile.recipes._shared import counts, directions, indices, lengths, shaped
from fusile.recipes._softmaxes import check_margin, with_margin

_OP = "ShardedAngularMarginSoftmax"


class ShardedAngularMarginSoftmax(nn.Module):
    """`recipes.AngularMarginSoftmax`, with each rank holding the weights of its own `classes`.

    Called with this rank's features and labels, it gives the mean loss over every rank's. Under
    `jit`, ranks that bring different numbers of examples need `max_batch`: the most that any does.
    """

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        scale: float = 64.0,
        margin: float = 0.5,
        cosine_margin: float = 0.0,
        *,
        max_batch: int | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.num_classes = counts(
            _OP, in_features=in_features, num_classes=num_classes
        )
        check_margin(_OP, scale, margin)
        if num_classes < size():
            raise error(
                ValueError, _OP, f"cannot divide {num_classes} classes among {size()} ranks"
            )
        self.scale, self.margin, self.cosine_margin = scale, margin, cosine_margin
        self.max_batch = None if max_batch is None else counts(_OP, max_batch=max_batch)[0]
        parts = shares(self.num_classes)
        self.classes = parts[rank()]
        # The rows that one process would draw. Those of the other ranks are never computed.
        drawn = [fs.random.randn(len(part), in_features) for part in parts][rank()]
        self.weight = Shard(directions(drawn))

    @shaped(x="batch self.in_features", labels="batch")
    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        x, labels = self._from_all_ranks(directions(x), indices(_OP, labels, self.num_classes))
        # Every rank's loss is the whole loss, and each adds to this gradient.
        weight = self.weight.averaged()
        place, count = labels - self.classes.start, len(self.classes)
        is_here = (place >= 0) & (place < count)
        own = directions(weight[fs.where(is_here, place, 0)])
        target = self.scale * with_margin(x, own, self.margin, self.cosine_margin)
        others = (x @ weight.T) * (self.scale / lengths(weight)[:, 0])
        logits = fs.where(place[:, None] == fs.arange(count), target[:, None], others)
        largest = all_reduce(fs.stop_gradient(fs.max(logits, axis=1)), "max")
        with fs.strict():  # it is shifted already
            partial = fs.sum(fs.exp(logits - largest[:, None]), axis=1)
        total, target = all_reduce(fs.stack([partial, fs.where(is_here, target - largest, 0)]))
        is_example = labels >= 0
        return fs.sum(fs.where(is_example, fs.log(total) - target, 0)) / fs.sum(is_example)

    def _from_all_ranks(self, x: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Rows that are only padding have the label -1."""
        labels = fs.arange(self.num_classes)[labels]  # an error if one is out of range
        spare = 0 if self.max_batch is None else self.max_batch - len(x)
        if spare < 0:
            raise error(
                ValueError, _OP, f"got {len(x)} examples, and max_batch is {self.max_batch}"
            )
        if spare:
            x = fs.concat([x, fs.zeros((spare, self.in_features), x.dtype, device=x.device)])
            labels = fs.concat([labels, fs.full((spare,), -1, device=labels.device)])
        return all_gather(x), all_gather(labels)

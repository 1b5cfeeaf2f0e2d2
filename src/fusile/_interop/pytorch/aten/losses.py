"""The losses, kept whole."""

from typing import Any

import fusile as fs
from fusile._interop.pytorch.aten.operands import Function, refuse
from fusile._interop.pytorch.aten.table import rows
from fusile.nn import functional as F

_REDUCTIONS = "none", "mean", "sum"


def _loss(function: Function, names: str) -> Function:
    """`names` has fusile's keywords for the arguments after the input and the target."""

    def loss(x: fs.Tensor, target: fs.Tensor, *rest: Any) -> fs.Tensor:
        options = dict(zip(names.split(), rest, strict=True))
        return function(x, target, **options | {"reduction": _REDUCTIONS[options["reduction"]]})

    return loss


def _of_difference(function: Function) -> Function:
    """PyTorch has already warned of shapes that differ."""
    return lambda x, target, **options: function(*fs.broadcast_arrays(x, target), **options)


def _binary_cross_entropy(chance: fs.Tensor, target: fs.Tensor, **options: Any) -> fs.Tensor:
    refuse(~((chance >= 0) & (chance <= 1)))
    return F.binary_cross_entropy(chance, target, **options)


rows(
    {
        "cross_entropy_loss": _loss(
            F.cross_entropy, "weight reduction ignore_index label_smoothing"
        ),
        "nll_loss_nd nll_loss nll_loss2d": _loss(F.nll_loss, "weight reduction ignore_index"),
        "binary_cross_entropy": _loss(_binary_cross_entropy, "weight reduction"),
        "binary_cross_entropy_with_logits": _loss(
            F.binary_cross_entropy_with_logits, "weight pos_weight reduction"
        ),
        "mse_loss": _loss(_of_difference(F.mse_loss), "reduction"),
        "smooth_l1_loss": _loss(_of_difference(F.smooth_l1_loss), "reduction beta"),
        "huber_loss": _loss(_of_difference(F.huber_loss), "reduction delta"),
        "soft_margin_loss": _loss(F.soft_margin_loss, "reduction"),
        "multi_margin_loss": _loss(F.multi_margin_loss, "p margin weight reduction"),
        "multilabel_margin_loss": _loss(F.multilabel_margin_loss, "reduction"),
    }
)

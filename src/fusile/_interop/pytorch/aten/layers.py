"""The heavy ops of networks, kept whole."""

from typing import Any

from fusile._interop.pytorch.aten.table import Unsupported, row, rows
from fusile.nn import functional as F

_REDUCTIONS = "none", "mean", "sum"


@row("cross_entropy_loss")
def _cross_entropy(x: Any, target: Any, weight: Any, how: int, ignored: int, smoothing: Any) -> Any:
    options = {"ignore_index": ignored, "reduction": _REDUCTIONS[how], "label_smoothing": smoothing}
    return F.cross_entropy(x, target, weight, **options)


@row("batch_norm")
def _batch_norm(x: Any, weight: Any, bias: Any, mean: Any, variance: Any, *options: Any) -> Any:
    return F.batch_norm(x, mean, variance, weight, bias, *options[:3])


@row("scaled_dot_product_attention")
def _attention(q: Any, k: Any, v: Any, mask: Any, p: float, is_causal: bool, *rest: Any) -> Any:
    if p:
        raise Unsupported("PyTorch draws the numbers for its dropout")
    options = {"is_causal": is_causal, "scale": rest[0], "enable_gqa": rest[1]}
    return F.scaled_dot_product_attention(q, k, v, mask, **options)


@row("lstm.input")
def _lstm(x: Any, state: Any, weights: Any, has_bias: bool, layers: int, *options: Any) -> Any:
    is_both_ways, is_batch_first = options[2:]
    if layers > 1 or is_both_ways or not has_bias or len(weights) > 4:
        raise Unsupported("it has several layers")
    x = x.swapaxes(0, 1) if is_batch_first else x
    y, last = F.recurrence("LSTM", x, [s[0] for s in state], *weights)
    return y.swapaxes(0, 1) if is_batch_first else y, *[s[None] for s in last]


rows(
    {
        "linear": F.linear,
        "conv2d.default": F.conv2d,
        "max_pool2d": lambda x, size, stride, *rest: F.max_pool2d(x, size, stride or None, *rest),
        "layer_norm": lambda x, shape, weight, bias, eps, _: F.layer_norm(
            x, shape, weight, bias, eps
        ),
    }
)

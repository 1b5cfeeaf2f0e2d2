"""The heavy ops of networks, kept whole."""

import functools
from collections.abc import Sequence
from typing import Any

import fusile as fs
from fusile._interop.pytorch.aten.operands import Function
from fusile._interop.pytorch.aten.table import Unsupported, row, rows
from fusile.nn import functional as F
from fusile.nn._cells import RULES


def _windowed(function: Function) -> Function:
    """ATen's list of one size stands for every axis, and its empty list for the default."""

    def unlisted(x: Any) -> Any:
        return x if not isinstance(x, list | tuple) or len(x) > 1 else x[0] if x else None

    return lambda *args: function(*map(unlisted, args))


def _convolution(
    x: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, *rest: Any
) -> fs.Tensor:
    (is_transposed, extra, groups), rank = rest, weight.ndim - 2
    if is_transposed:
        transposed = getattr(F, f"conv_transpose{rank}d")
        return transposed(x, weight, bias, stride, padding, extra, groups, dilation)
    return getattr(F, f"conv{rank}d")(x, weight, bias, stride, padding, dilation, groups)


for _rank in "1d", "2d", "3d":
    _WINDOWED = {
        **{
            name + _rank: getattr(F, name + _rank)
            for name in "conv conv_transpose max_pool avg_pool adaptive_avg_pool".split()
        },
        **{
            name: functools.partial(getattr(F, function + _rank), return_indices=True)
            for name, function in [
                (f"max_pool{_rank}_with_indices", "max_pool"),
                (f"adaptive_max_pool{_rank}", "adaptive_max_pool"),
            ]
        },
    }
    rows({name: _windowed(function) for name, function in _WINDOWED.items()})
rows({"convolution": _windowed(_convolution)})
rows({"im2col": _windowed(F.unfold), "col2im": _windowed(F.fold)})


def _with_statistics(function: Function) -> Function:
    def normalised(x: Any, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any) -> Any:
        return function(x, mean, variance, weight, bias, *rest[:3])

    return normalised


rows(
    {
        "batch_norm": _with_statistics(F.batch_norm),
        "instance_norm": _with_statistics(F.instance_norm),
        "layer_norm": lambda *args: F.layer_norm(*args[:5]),
        "group_norm": lambda *args: F.group_norm(*args[:5]),
        "rms_norm": F.rms_norm,
    }
)


@row("scaled_dot_product_attention")
def _attention(q: Any, k: Any, v: Any, mask: Any, p: float, is_causal: bool, *rest: Any) -> Any:
    if p:
        raise Unsupported("PyTorch draws the numbers for its dropout")
    options = {"is_causal": is_causal, "scale": rest[0], "enable_gqa": rest[1]}
    return F.scaled_dot_product_attention(q, k, v, mask, **options)


def _nearest(mode: str) -> Function:
    return lambda x, size, factors: F.interpolate(x, size, factors, mode)


def _blending(mode: str, antialias: bool = False) -> Function:
    return lambda x, size, aligned, factors: F.interpolate(
        x, size, factors, mode, aligned, antialias=antialias
    )


@row("grid_sampler")
def _grid_sample(x: Any, grid: Any, mode: int, padding: int, is_aligned: bool) -> fs.Tensor:
    modes, paddings = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
    return F.grid_sample(x, grid, modes[mode], paddings[padding], is_aligned)


rows(
    {
        **{f"upsample_nearest{n}d.vec": _nearest("nearest") for n in (1, 2, 3)},
        **{f"_upsample_nearest_exact{n}d.vec": _nearest("nearest-exact") for n in (1, 2, 3)},
        "upsample_linear1d.vec": _blending("linear"),
        "upsample_bilinear2d.vec": _blending("bilinear"),
        "upsample_trilinear3d.vec": _blending("trilinear"),
        "upsample_bicubic2d.vec": _blending("bicubic"),
        "_upsample_bilinear2d_aa.vec": _blending("bilinear", antialias=True),
        "_upsample_bicubic2d_aa.vec": _blending("bicubic", antialias=True),
        "affine_grid_generator": F.affine_grid,
    }
)


def _cell(mode: str, x: Any, state: Any, w_ih: Any, w_hh: Any, b_ih: Any, b_hh: Any) -> Any:
    state = tuple(state) if mode == "LSTM" else (state,)
    return RULES[mode].advance(F.linear(x, w_ih, b_ih), F.linear(state[0], w_hh, b_hh), state)


def _recurrent(mode: str, x: Any, state: Any, weights: Sequence[Any], *options: Any) -> Any:
    has_bias, layers, p, is_training, is_both_ways, is_batch_first = options
    if p and is_training and layers > 1:
        raise Unsupported("PyTorch draws the numbers for its dropout")
    state, ways = state if mode == "LSTM" else [state], 1 + is_both_ways
    x, lasts = x.swapaxes(0, 1) if is_batch_first else x, []
    count, usual = len(weights) // (layers * ways), 4 if has_bias else 2
    for layer in range(layers):
        outputs = []
        for k in range(layer * ways, (layer + 1) * ways):
            own = weights[k * count : (k + 1) * count]
            extras: Any = {
                "weight_hr": own[-1] if count > usual else None,
                "reverse": bool(k % ways),
            }
            output, last = F.recurrence(mode, x, [s[k] for s in state], *own[:usual], **extras)
            outputs.append(output)
            lasts.append(last)
        x = fs.concat(outputs, -1) if is_both_ways else outputs[0]
    return x.swapaxes(0, 1) if is_batch_first else x, *map(fs.stack, zip(*lasts))


rows({f"{mode.lower()}.input": functools.partial(_recurrent, mode) for mode in RULES})
rows({f"{mode.lower()}_cell": functools.partial(_cell, mode) for mode in RULES})

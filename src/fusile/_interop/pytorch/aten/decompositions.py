"""Ops that the table lacks, as other ops."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions

from fusile._interop.pytorch.aten.table import Unsupported
from fusile._interop.pytorch.steps import tensors_in

_ops = torch.ops.aten
# Random ops that take only a shape from their first argument.
_FILLS = {
    *"bernoulli_ uniform_ normal_ exponential_ random_ cauchy_ geometric_ log_normal_".split(),
    *"rand_like randn_like randint_like".split(),
}


def is_draw(op: Any, args: list[Any]) -> bool:
    """Whether it makes random numbers that depend on no tensor's elements."""
    is_random = torch.Tag.nondeterministic_seeded in op.tags and op.namespace == "aten"
    return is_random and not tensors_in(args[1:] if op._opname in _FILLS else args)


def is_composite(op: Any) -> bool:
    """Whether PyTorch itself runs it as other ops, and differentiates those."""
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    return has("CompositeImplicitAutograd") and (op.namespace == "aten" or not has("Autograd"))


@functools.cache
def decomposition(op: Any) -> Callable[..., Any] | None:
    if op in _OURS:
        return _OURS[op]
    if op.namespace == "aten" and any(x.is_out for x in op._schema.arguments):
        return _with_out(op)
    if is_composite(op):
        return op.decompose
    if op.namespace != "aten" or torch.Tag.nondeterministic_seeded in op.tags:
        return None
    if op._opname.startswith("_foreach_"):
        return functools.partial(_for_each, op)
    if op._schema.is_mutable:
        return _in_place(op)
    return _pytorchs().get(op)


@functools.cache
def _pytorchs() -> dict[Any, Callable[..., Any]]:
    table = core_aten_decompositions().materialize()
    # Where positions repeat, those of unpooling have another gradient than the op.
    return {op: f for op, f in table.items() if not op._opname.startswith("max_unpool")}


def _functional(name: str, arguments: list[Any]) -> Any:
    """The overload of an op that takes such arguments and writes to none, or None."""
    packet, types = getattr(_ops, name, None), [str(x.type) for x in arguments]
    for op in [getattr(packet, overload) for overload in packet.overloads()] if packet else []:
        if [str(x.type) for x in op._schema.arguments] == types and not op._schema.is_mutable:
            return op
    return None


def _in_place(op: Any) -> Callable[..., Any] | None:
    """The op without its underscore, and then a copy."""
    name, arguments = op._opname, op._schema.arguments
    name = name.replace("__i", "__") if name.endswith("__") else name.removesuffix("_")
    functional = _functional(name, arguments)
    if functional is None or str(arguments[0].type) != "Tensor":
        return None
    return lambda x, *args, **kwargs: x.copy_(functional(x, *args, **kwargs))


def _with_out(op: Any) -> Callable[..., Any] | None:
    """The op without `out`, and then a copy."""
    names = [x.name for x in op._schema.arguments if x.is_out]
    functional = _functional(op._opname, [x for x in op._schema.arguments if not x.is_out])

    def written(*args: Any, **kwargs: Any) -> Any:
        outs = [kwargs.pop(name) for name in names]
        for out, x in zip(tensors_in(outs), tensors_in(functional(*args, **kwargs)), strict=True):
            if out.shape != x.shape or out.dtype != x.dtype:
                raise Unsupported("`out` has another shape or dtype than the result")
            out.copy_(x)
        return None if not op._schema.returns else outs[0] if len(outs) == 1 else tuple(outs)

    return None if functional is None else written


def _for_each(op: Any, *args: Any, **kwargs: Any) -> Any:
    """An op on lists, as the op on each of their tensors."""
    name, overload = op._opname.removeprefix("_foreach_"), op._overloadname
    if name.startswith("addc") and overload == "Tensor":
        raise Unsupported("its factors are a tensor")
    count = len(next(x for x in args if isinstance(x, list | tuple)))
    columns = [x if isinstance(x, list | tuple) else [x] * count for x in args]
    found = [_for_one(name, *given, **kwargs) for given in zip(*columns, strict=True)]
    return None if op._schema.is_mutable else found


def _for_one(name: str, x: Any, *rest: Any, **kwargs: Any) -> Any:
    if name == "norm":
        return torch.linalg.vector_norm(x, **dict(zip(("ord", "dtype"), rest)))
    if name.startswith("addc") and len(rest) == 3:
        rest, kwargs = rest[:-1], {"value": rest[-1]}
    if name[:7] in ("maximum", "minimum") and (name[7:] or not torch.is_tensor(rest[0])):
        name = ("clamp_min" if name[:7] == "maximum" else "clamp_max") + name[7:]
    function = getattr(torch.Tensor if torch.is_tensor(x) else torch, name, None)
    if function is None:
        raise Unsupported("fusile has no such op")
    return function(x, *rest, **kwargs)


def _dropout(x: Any, p: float, train: bool) -> Any:
    """It draws what eager code does on a CPU, as a mask of bytes."""
    if not train or p == 0 or x.numel() == 0:
        return x
    if p == 1:
        return x * 0
    return x * torch.empty_like(x, dtype=torch.bool).bernoulli_(1 - p) * (1 / (1 - p))


def _attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """Attention as its formula, so that dropout is an op of its own."""
    dtype = q.dtype
    q, k, v = (x.to(torch.promote_types(dtype, torch.float32)) for x in (q, k, v))
    if enable_gqa:
        k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
        scores = scores.masked_fill(future, -math.inf)
    if mask is not None:
        scores = torch.where(mask, scores, -math.inf) if mask.dtype is torch.bool else scores + mask
    return (_dropout(_ops._safe_softmax(scores, -1), p, True) @ v).to(dtype)


def _layer_by_layer(op: Any, x: Any, state: Any, weights: Any, *options: Any) -> Any:
    """A recurrent op as its layers, with dropout between them."""
    has_bias, layers, p, train, is_both_ways, is_batch_first = options
    if layers == 1:
        return op.decompose(x, state, weights, *options)
    count, ways, lasts = len(weights) // layers, 1 + is_both_ways, []
    x = x.transpose(0, 1) if is_batch_first else x
    for k in range(layers):
        starts = [s[k * ways : (k + 1) * ways] for s in tensors_in(state)]
        given = starts[0] if torch.is_tensor(state) else starts, weights[k * count :][:count]
        x = _dropout(x.contiguous(), p, train) if k else x
        x, *last = op(x, *given, has_bias, 1, 0.0, train, is_both_ways, False)
        lasts.append(last)
    return x.transpose(0, 1) if is_batch_first else x, *map(torch.cat, zip(*lasts))


_RECURRENT = _ops.lstm.input, _ops.gru.input, _ops.rnn_tanh.input, _ops.rnn_relu.input
_OURS: dict[Any, Callable[..., Any]] = {
    _ops.dropout.default: _dropout,
    _ops.scaled_dot_product_attention.default: _attention,
    **{op: functools.partial(_layer_by_layer, op) for op in _RECURRENT},
}

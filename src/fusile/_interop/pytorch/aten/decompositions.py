"""Ops that the table lacks, as other ops."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions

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
    if is_composite(op):
        return op.decompose
    if op.namespace != "aten" or torch.Tag.nondeterministic_seeded in op.tags:
        return None
    if op._schema.is_mutable:
        return _in_place(op)
    return _pytorchs().get(op)


@functools.cache
def _pytorchs() -> dict[Any, Callable[..., Any]]:
    return core_aten_decompositions().materialize()


def _in_place(op: Any) -> Callable[..., Any] | None:
    """The op without its underscore, and then a copy."""
    types = [str(x.type) for x in op._schema.arguments]
    packet = getattr(_ops, op._opname[:-1], None) if op._opname.endswith("_") else None
    overloads = [getattr(packet, name) for name in packet.overloads()] if packet else []
    for functional in overloads:
        if [str(x.type) for x in functional._schema.arguments] == types and types[0] == "Tensor":
            return functools.partial(_then_copied, functional)
    return None


def _then_copied(op: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    return x.copy_(op(x, *args, **kwargs))


def _dropout(x: Any, p: float, train: bool) -> Any:
    """It draws what eager code does on a CPU, as a mask of bytes."""
    if not train or p == 0 or x.numel() == 0:
        return x
    if p == 1:
        return x * 0
    return x * torch.empty_like(x, dtype=torch.bool).bernoulli_(1 - p) * (1 / (1 - p))


_OURS = {_ops.dropout.default: _dropout}

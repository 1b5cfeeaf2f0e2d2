"""Functions of fusile tensors under `torch.func` and forward-mode differentiation.

Each of PyTorch's transforms becomes fusile's own, applied to a snapshot of the function.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from fusile._base.errors import error
from fusile._graph.node import Node
from fusile._graph.sources import placeholder
from fusile._interop.pytorch.guest import VARIANTS, Guest
from fusile._interop.pytorch.tensors import DTYPES, obstacle
from fusile._interop.pytorch.variants import Function
from fusile._interop.pytorch.wrapping import OP
from fusile._interop.snapshots import Snapshot, snapshot
from fusile._runtime.devices import opened
from fusile._tensor.storage import hold, read
from fusile._transforms.linearisation import Linearisation
from fusile._transforms.mapping import vmap


def is_transforming() -> bool:
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def snapshot_at(function: Function, args: Sequence[Any]) -> Snapshot:
    """The function as it is now, for tensors of these types."""

    def stand_in(x: Any) -> Node:
        if (reason := obstacle(x)) is not None:
            raise error(TypeError, OP, f"cannot take {reason}")
        return placeholder(tuple(map(int, x.shape)), DTYPES[x.dtype], 0, opened(OP, str(x.device)))

    return snapshot(OP, function, [stand_in(x) if torch.is_tensor(x) else x for x in args])


def with_tensors(taken: Snapshot, tensors: Sequence[Any]) -> list[Any]:
    """A snapshot's results, with these in the places of its tensors."""
    found = iter(
        [x if is_kept else x.detach() for x, is_kept in zip(tensors, taken.differentiable)]
    )
    return [next(found) if isinstance(x, Node) else x for x in taken.results]


def transformed(function: Function, args: Sequence[Any]) -> list[Any]:
    taken = snapshot_at(function, args)
    tensors = _Pure.apply(taken.function, *taken.captured, *filter(torch.is_tensor, args))
    return with_tensors(taken, tensors)


@functools.lru_cache(VARIANTS)
def guest_of(function: Function) -> Guest:
    return Guest(OP, function)


@functools.lru_cache(VARIANTS)
def derivative(function: Function, count: int, wanted: tuple[int, ...], is_jvp: bool) -> Function:
    """A function of the `count` arguments, then of tangents or cotangents, which may be None."""

    def linear(*args: Any) -> list[Any]:
        def of_wanted(nodes: list[Node]) -> list[Node]:
            new = dict(zip(wanted, map(hold, nodes)))
            return list(map(read, function(*[new.get(k, x) for k, x in enumerate(args[:count])])))

        line = Linearisation(of_wanted, [read(args[k]) for k in wanted])
        seeds = [None if x is None else read(x) for x in args[count:]]
        return list(map(hold, line.push(seeds) if is_jvp else line.pull(seeds)))

    return linear


@functools.lru_cache(VARIANTS)
def _mapped(function: Function, axes: tuple[int | None, ...]) -> Function:
    return vmap(function, axes)


class _Pure(torch.autograd.Function):
    """Applies a function that depends on its arguments alone, and so may be run again."""

    @staticmethod
    def forward(function: Function, *args: Any) -> tuple[Any, ...]:
        with torch.no_grad():
            return tuple(guest_of(function)(*args))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> None:
        ctx.function, *args = inputs
        ctx.others = {k: x for k, x in enumerate(args) if not torch.is_tensor(x)}
        ctx.is_inexact = [x.is_floating_point() or x.is_complex() for x in outputs]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*filter(torch.is_tensor, args))
        ctx.save_for_forward(*filter(torch.is_tensor, args))

    @staticmethod
    @torch.compiler.disable
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        args = _arguments(ctx)
        wanted = tuple([k for k in range(len(args)) if ctx.needs_input_grad[1 + k]])
        vjp = derivative(ctx.function, len(args), wanted, False)
        found = dict(zip(wanted, _Pure.apply(vjp, *args, *cotangents)))
        return None, *map(found.get, range(len(args)))

    @staticmethod
    def jvp(ctx: Any, _: Any, *tangents: Any) -> tuple[Any, ...]:
        args, given = _arguments(ctx), {k: x for k, x in enumerate(tangents) if x is not None}
        found = _Pure.apply(
            derivative(ctx.function, len(args), (*given,), True), *args, *given.values()
        )
        return tuple([x if is_inexact else None for x, is_inexact in zip(found, ctx.is_inexact)])

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], function: Function, *args: Any) -> Any:
        results = _Pure.apply(_mapped(function, tuple(axes[1:])), *args)
        return results, (0,) * len(results)


def _arguments(ctx: Any) -> list[Any]:
    tensors, others = iter(saved := ctx.saved_tensors), ctx.others
    return [others[k] if k in others else next(tensors) for k in range(len(saved) + len(others))]

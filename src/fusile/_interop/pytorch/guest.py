"""Calls a function of fusile tensors on PyTorch's, as one node of PyTorch's autograd."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from fusile._interop.forward import Derivative
from fusile._interop.pytorch import threads
from fusile._interop.pytorch.tensors import borrowed, dense, exported, is_ready
from fusile._interop.pytorch.variants import Failed, Function, Variant
from fusile._tensor.tensor import Tensor

VARIANTS = 64  # of one function, for the layouts of its arguments and which need gradients


class Guest:
    """`function` takes fusile tensors and anything else, and returns a list of such values.

    It runs under `jit`. If no argument needs a gradient, it may write to those at `written`.
    It `is_pure` if it uses no Python state, and its arguments' dtypes and devices never change.
    """

    def __init__(
        self, op: str, function: Function, written: Sequence[int] = (), is_pure: bool = False
    ) -> None:
        self._op, self._written = op, written
        variant = functools.partial(Variant, function, written, is_pure)
        self._variant = functools.lru_cache(VARIANTS)(variant)

    def __call__(self, *args: Any) -> Sequence[Any]:
        try:
            return self.attempt(*args)
        except Failed as failed:
            cause: Any = failed.__cause__
        raise cause

    def attempt(self, *args: Any) -> Sequence[Any]:
        given, wanted, layouts = list(args), [], []
        records = torch.is_grad_enabled()
        for k, x in enumerate(args):
            if isinstance(x, torch.Tensor):
                if not is_ready(x):
                    given[k], layout = dense(self._op, x)
                    if layout is not None:
                        layouts.append((k, layout))
                if records and x.requires_grad:
                    wanted.append(k)
        variant = self._variant(tuple(wanted), tuple(layouts))
        if wanted:
            return _Call.apply(variant, *given)
        results = variant(given).results
        for k in self._written:
            if given[k] is not args[k] and given[k].data_ptr() != args[k].data_ptr():
                args[k].copy_(given[k].permute(dict(layouts)[k].order))
        return results


def _version(x: Any) -> int:
    return x._version if isinstance(x, torch.Tensor) and not x.is_inference() else 0


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, variant: Variant, *args: Any) -> tuple[Any, ...]:
        results, extras, ctx.symbols, derivative = variant(args)
        outputs = derivative.outputs if derivative else ()
        constant = [x for k, x in enumerate(results) if k not in outputs]
        ctx.mark_non_differentiable(*[x for x in constant if isinstance(x, torch.Tensor)])
        if derivative is not None:
            ctx.set_materialize_grads(False)
            values = [*args, *results, *extras]
            saved = {k: values[k] for k in derivative.saved}
            ctx.saved = [k for k, x in saved.items() if isinstance(x, torch.Tensor)]
            ctx.save_for_backward(*[saved.pop(k) for k in ctx.saved])
            # Changing one of the other inputs is an error only if it has to be read again.
            others = set(derivative.inputs).difference(ctx.saved)
            ctx.others = saved | {k: values[k] for k in others}
            ctx.versions = {k: _version(values[k]) for k in others}
            finished = derivative.finished
            ctx.finished = finished and _unshared(finished, values, len(args) + len(results))
            ctx.derivative, ctx.count = derivative, len(args)
        return tuple(results)

    @staticmethod
    @torch.compiler.disable  # `backward()` may be called from a frame that Dynamo watches
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        derivative: Derivative = ctx.derivative
        values = dict(zip(ctx.saved, ctx.saved_tensors))
        if (others := ctx.others) is None:
            raise RuntimeError("Trying to backward through the graph a second time")
        values |= others
        finished, ctx.finished = ctx.finished, None  # whoever gets them may overwrite them
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.others = None
        seeds = [cotangents[k] for k in derivative.outputs]
        found: Sequence[Any] | None = None
        if not torch.is_grad_enabled():
            if finished:
                found = _scaled(finished, seeds[0], derivative.is_scalable)
            elif derivative.backward is not None:
                found = _backward(derivative, values, seeds, ctx.symbols)
        if found is None:
            if any(_version(values[k]) != version for k, version in ctx.versions.items()):
                raise RuntimeError(
                    "one of the variables needed for gradient computation has been modified by an "
                    "inplace operation: an input of a function that fusile has to compute again"
                )
            vjp = _vjp(derivative, tuple(ctx.symbols))
            found = vjp(*[values[k] for k in derivative.inputs], *seeds)
        gradients: list[Any] = [None] * (1 + ctx.count)
        for k, gradient in zip(derivative.inputs, found):
            gradients[1 + k] = gradient
        return tuple(gradients)


def _unshared(places: list[int | None], values: list[Any], first_extra: int) -> list[Any]:
    """The gradients at these places, each in memory of its own."""
    found, met = [], set()
    for k in places:
        x: Any = None if k is None else values[k]
        if isinstance(x, Tensor):
            x = exported(x)
        elif k is not None and (k < first_extra or k in met):
            x = x.clone()
        found.append(x)
        met.add(k)
    return found


def _scaled(gradients: list[Any], seed: Any, is_scalable: bool) -> list[Any] | None:
    """The gradients for this cotangent, if they follow from those for a cotangent of 1."""
    if seed is None:
        return [None] * len(gradients)
    if (factor := seed.item()) == 1:
        return gradients
    if not (is_scalable and factor and math.isfinite(factor)):
        return None
    return [x if x is None else x.mul_(factor) for x in gradients]


def _backward(
    derivative: Derivative, values: dict[int, Any], seeds: list[Any], symbols: list[int]
) -> list[Any]:
    def taken(x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return x
        return borrowed(x if is_ready(x) else dense("backward", x.contiguous())[0])

    assert derivative.backward is not None
    with threads.shared:
        saved = [taken(values[k]) for k in derivative.saved]
        found = derivative.backward(saved, list(map(taken, seeds)), symbols)
    return [x if x is None else exported(x) for x in found]


@functools.lru_cache(VARIANTS)
def _vjp(derivative: Derivative, symbols: tuple[int, ...]) -> Guest:
    return Guest("backward", derivative.recomputation.vjp(symbols))

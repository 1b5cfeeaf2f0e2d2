"""Functions that run around a module's forward and backward passes."""

import itertools
from collections.abc import Callable
from typing import Any, Self

from fusile.compat._common import missing
from fusile.compat.torch._values import Variable
from fusile.compat.torch.autograd.function import Function


class RemovableHandle:
    """Adds a hook to a dictionary, until `remove` or the end of a `with` block."""

    _numbers = itertools.count()

    def __init__(self, hooks: dict[int, Any], hook: Callable[..., Any]) -> None:
        self._hooks, self.id = hooks, next(self._numbers)
        hooks[self.id] = hook

    def remove(self) -> None:
        self._hooks.pop(self.id, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.remove()


class _Tap(Function):
    """The same values, whose gradients pass through `change`."""

    @staticmethod
    def forward(ctx: Any, change: Any, *values: Any) -> Any:
        ctx.change = change
        return tuple(x.clone() for x in values)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return None, *ctx.change(gradients)


def _tapped(values: tuple[Any, ...], change: Callable[..., Any]) -> tuple[Any, ...]:
    places = [k for k, x in enumerate(values) if isinstance(x, Variable) and x.requires_grad]
    new = dict(zip(places, _Tap.apply(change, *[values[k] for k in places]))) if places else {}
    return tuple(new.get(k, x) for k, x in enumerate(values))


def call(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A backward hook sees the gradients of the whole module's inputs and outputs."""
    hooks = list(module._backward_hooks.values())
    seen: list[Any] = []  # the outputs' gradients
    count = sum(isinstance(x, Variable) and x.requires_grad for x in args)

    def at_inputs(gradients: Any) -> Any:
        for hook in hooks:
            changed = hook(module, gradients, seen[-1])
            gradients = gradients if changed is None else changed
        return gradients[:count]

    def at_outputs(gradients: Any) -> Any:
        seen[:] = [gradients]
        if not count:
            at_inputs((None,) * len(args))
        return gradients

    for hook in list(module._forward_pre_hooks.values()):
        hook(module, args)
    result = module.forward(*_tapped(args, at_inputs) if hooks else args, **kwargs)
    if hooks:
        if isinstance(result, Variable):
            (result,) = _tapped((result,), at_outputs)
        elif isinstance(result, tuple):
            result = _tapped(result, at_outputs)
        else:
            missing.feature(f"torch.nn.Module with a backward hook and a {type(result).__name__}")
    for hook in list(module._forward_hooks.values()):
        hook(module, args, result)
    return result

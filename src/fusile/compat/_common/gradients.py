"""Gradients that are not the engine's."""

from collections.abc import Callable
from typing import Any

import fusile as fs
from fusile import Tensor


@fs.custom_vjp
def through(value: Tensor, x: Tensor) -> Tensor:
    """`value`, whose gradient goes to `x` as it is."""
    return fs.stop_gradient(value)


through.defvjp(lambda value, x: (fs.stop_gradient(value), None), lambda _, g: (None, g))


def straight_through(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: through(function(fs.stop_gradient(x)), x)


def extreme(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`fs.max` or `fs.min`, except that each tie gets the whole gradient."""

    def forward(x: Tensor, axes: Any) -> Any:
        y = function(x, axes, keepdims=True)
        return y, x == y

    kept = fs.custom_vjp(lambda x, axes: function(x, axes, keepdims=True), nondiff_argnums=[1])
    kept.defvjp(forward, lambda axes, wins, g: (fs.where(wins, g, 0),))

    def reduce(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        if not x.requires_grad:
            return function(x, axis, keepdims=keepdims)
        y = kept(x, axis)
        return (y if keepdims else fs.squeeze(y, axis)).copy()

    return reduce

"""A call of a function that `to_torch` has wrapped: in eager code, a transform or a graph."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake

from fusile._base.errors import error
from fusile._interop.pytorch import operators
from fusile._interop.pytorch.guest import VARIANTS, Guest
from fusile._interop.pytorch.transforms import is_transforming, transformed
from fusile._interop.pytorch.variants import Function
from fusile._interop.pytorch.wrapping import OP
from fusile._tensor.storage import base_of
from fusile._tensor.tensor import Tensor
from fusile._tensor.tracing import follow
from fusile._transforms import trees


def bridged(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.lru_cache(VARIANTS)
    def guest_for(layout: trees.Layout) -> Guest:
        return Guest(OP, _on_leaves(function, layout))

    def call(*args: Any, **kwargs: Any) -> Any:
        leaves, layout = trees.flatten((args, kwargs))
        if is_transforming():
            *results, layout = transformed(_on_leaves(function, layout), leaves)
        else:
            *results, layout = guest_for(layout)(*leaves)
        return trees.unflatten(layout, results)

    @torch._dynamo.nonstrict_trace
    def to_torch(*args: Any, **kwargs: Any) -> Any:
        leaves, layout = trees.flatten((args, kwargs))
        if not any(map(is_fake, leaves)):
            return between_graphs(*args, **kwargs)
        *results, layout = operators.traced(_on_leaves(function, layout), leaves)
        return trees.unflatten(layout, results)

    between_graphs = torch.compiler.disable(call)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        # Between graphs it serves any sizes, and sees Python's state as it is at that line.
        if torch.compiler.is_dynamo_compiling() and operators.needs_one_graph():
            return to_torch(*args, **kwargs)
        return between_graphs(*args, **kwargs)

    return wrapper


def _on_leaves(function: Callable[..., Any], layout: trees.Layout) -> Function:
    """A function from the arguments' leaves to the result's, and then the result's layout."""

    def on_leaves(*leaves: Any) -> list[Any]:
        bases = [base_of(x) for x in leaves if isinstance(x, Tensor)]
        before = [x._node for x in bases]
        args, kwargs = trees.unflatten(layout, leaves)
        results, returned = trees.flatten(follow(function)(*args, **kwargs))
        if any(x._node is not node for x, node in zip(bases, before)):
            message = "the function writes to an argument; write to a copy, and return that"
            raise error(TypeError, OP, message)
        return [*results, returned]

    return on_leaves

"""A function of fusile tensors as a custom operator, for a graph that may not be broken."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables.base import AttributeMutationExisting, ValueMutationExisting

from fusile._base.errors import error
from fusile._graph.node import Node
from fusile._interop.pytorch.steps import SYMBOLIC
from fusile._interop.pytorch.tensors import TORCH_DTYPES
from fusile._interop.pytorch.transforms import derivative, guest_of, snapshot_at, with_tensors
from fusile._interop.pytorch.variants import Function
from fusile._interop.pytorch.wrapping import OP
from fusile._interop.snapshots import Snapshot


class _Token(np.ndarray):
    """Its own id. A tensor on its memory keeps a snapshot alive until the backward pass."""

    taken: Snapshot


# For each call that has been traced, a function from its tensors to a snapshot, and its first.
_calls: list[tuple[Callable[[list[Any]], Snapshot], Any]] = []
_tokens: weakref.WeakValueDictionary[int, _Token] = weakref.WeakValueDictionary()


@torch.compiler.assume_constant_result
def needs_one_graph() -> bool:
    """Whether the frame that Dynamo is tracing has `fullgraph=True`."""
    frame = InstructionTranslator.current_tx()
    if not (frame.one_graph or frame.error_on_graph_break):
        return False
    effects, existing = (
        frame.output.side_effects,
        (AttributeMutationExisting, ValueMutationExisting),
    )
    for x in effects.id_to_variable.values():
        if isinstance(x.mutation_type, existing) and effects.is_modified(x):
            message = (
                "the compiled code changes Python state before this call, and Dynamo puts that off "
                "until after it; leave out fullgraph=True"
            )
            raise error(RuntimeError, OP, message)
    return True


def traced(function: Function, args: Sequence[Any]) -> list[Any]:
    """The results of a call on fake tensors. It makes their sizes static."""
    fixed = [type(x.node.hint)(x) if isinstance(x, SYMBOLIC) else x for x in args]
    others = {k: x for k, x in enumerate(fixed) if not torch.is_tensor(x)}

    def taken(tensors: list[Any]) -> Snapshot:
        remaining = iter(tensors)
        given = [others[k] if k in others else next(remaining) for k in range(count)]
        return snapshot_at(function, given)

    count, tensors = len(args), list(filter(torch.is_tensor, args))
    first = taken(tensors)
    _calls.append((taken, _types(first)))
    return with_tensors(first, _call(len(_calls) - 1, tensors)[:-1])


def _types(taken: Snapshot) -> list[Any]:
    """All about the results that the graph relies on."""
    found = [(x.shape, x.dtype, x.device) if isinstance(x, Node) else [x] for x in taken.results]
    return [*found, taken.differentiable]


@torch.library.custom_op("fusile::call", mutates_args=())
def _call(number: int, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    take, types = _calls[number]
    token = np.zeros(1, np.int64).view(_Token)
    token[0], token.taken, _tokens[id(token)] = id(token), take(tensors), token
    if _types(token.taken) != types:
        message = "the kinds of the function's results changed since it was compiled"
        raise error(RuntimeError, OP, message)
    given = [x.detach().contiguous() for x in tensors]
    return [*guest_of(token.taken.function)(*token.taken.captured, *given), torch.from_numpy(token)]


@_call.register_fake
def _(number: int, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    types = [x for x in _calls[number][1] if type(x) is tuple]
    results = [torch.empty(n, dtype=TORCH_DTYPES[t], device=at or "cpu") for n, t, at in types]
    return [*results, torch.empty(1, dtype=torch.int64, device="cpu")]


@torch.library.custom_op("fusile::pull", mutates_args=())
def _pull(
    token: torch.Tensor, tensors: list[torch.Tensor], seeds: list[torch.Tensor], wanted: list[int]
) -> list[torch.Tensor]:
    taken = _tokens[int(token)].taken
    first, remaining = len(taken.captured), iter(seeds)
    vjp = derivative(
        taken.function, first + len(tensors), tuple([first + k for k in wanted]), False
    )
    cotangents = [next(remaining) if is_kept else None for is_kept in taken.differentiable]
    given = [x if x is None else x.detach().contiguous() for x in (*tensors, *cotangents)]
    return list(guest_of(vjp)(*taken.captured, *given))


@_pull.register_fake
def _(token: Any, tensors: list[Any], seeds: list[Any], wanted: list[int]) -> list[Any]:
    return [tensors[k].new_empty(tensors[k].shape) for k in wanted]


def _remember(ctx: Any, inputs: tuple[Any, ...], output: list[Any]) -> None:
    number, tensors = inputs
    ctx.wanted = [k for k, x in enumerate(tensors) if x.requires_grad]
    ctx.differentiable = _calls[number][1][-1]
    ctx.save_for_backward(output[-1], *tensors)


def _backward(ctx: Any, cotangents: list[Any]) -> tuple[Any, ...]:
    token, *tensors = ctx.saved_tensors
    seeds = [g for g, is_kept in zip(cotangents, ctx.differentiable) if is_kept]
    found = dict(zip(ctx.wanted, _pull(token, tensors, seeds, ctx.wanted)))
    return None, list(map(found.get, range(len(tensors))))


_call.register_autograd(_backward, setup_context=_remember)

"""What a recording assumes about each tensor that it reads, and what stands in for that tensor."""

from collections.abc import Sequence
from typing import Any

from fusile._base.devices import CPU
from fusile._graph.growth import kept_outputs
from fusile._graph.node import EXPONENTIAL, SPENT, TRACKED, Node
from fusile._graph.program import Outline, Program
from fusile._graph.sources import placeholder
from fusile._graph.stabilise.keepsakes import Keepsake
from fusile._graph.stabilise.structure import is_scalar
from fusile._runtime.evaluation import evaluate
from fusile._tensor.storage import as_leaf, is_leaf, read
from fusile._tensor.tensor import Tensor

LARGEST_STORED = 1 << 26  # in bytes, of an input that would be streamed without `jit`


class Untraceable(BaseException):  # so that the user's `except Exception` lets it through
    """The function has to run as it is, for the reason given."""


def current_nodes(tensors: Sequence[Tensor]) -> list[Node]:
    """Their values, computed."""
    nodes = list(map(read, tensors))
    pending = []
    for tensor, node in zip(tensors, nodes):
        if node.flags & TRACKED and not is_leaf(tensor, node):
            raise Untraceable("an input has a history that gradients may need")
        if node.buffer is None:
            pending.append(node)
    if pending:
        large = [x for x in pending if x.nbytes >= LARGEST_STORED and not is_scalar(x)]
        if large and not all(kept_outputs(Program.of(Outline([]).structure([], large)))):
            raise Untraceable("an input is better streamed than stored")
        evaluate(dict.fromkeys(pending))
    return nodes


def signature(node: Node) -> tuple[Any, ...]:
    device = node.device or CPU
    if not node.flags & EXPONENTIAL:
        return node.shape, node.dtype, node.flags & (TRACKED | SPENT), device
    kept = node.keepsake
    form = kept and (kept.recipe, *[(x.shape, x.dtype) for x in kept.operands])
    return node.shape, node.dtype, node.flags & (TRACKED | SPENT), device, node.traits, form


def difference(old: tuple[Any, ...], new: tuple[Any, ...]) -> str:
    """Between two signatures, in words."""
    if old[:2] != new[:2]:
        return f"was {old[1]}{list(old[0])} and is {new[1]}{list(new[0])}"
    if old[3] != new[3]:
        return f"moved to {new[3]}"
    return "changed requires_grad" if old[2] != new[2] else "came from another formula"


def stand_in(node: Node, owner: Tensor) -> Node:
    """A node with the same signature and no value. `owner` collects its gradient."""
    new = placeholder(node.shape, node.dtype, node.flags & (SPENT | EXPONENTIAL), node.device)
    if node.flags & EXPONENTIAL:
        new.traits = node.traits
        if node.keepsake:
            operands = [placeholder(x.shape, x.dtype, 0, x.device) for x in node.keepsake.operands]
            new.keepsake = Keepsake(node.keepsake.recipe, operands)
    return as_leaf(owner, new) if node.flags & TRACKED else new


def with_keepsakes(nodes: list[Node]) -> list[Node]:
    """The nodes, and then the arrays that their forms are made from."""
    forms = [x.keepsake for x in nodes if x.flags & EXPONENTIAL and x.keepsake]
    return nodes + [x for keepsake in forms for x in keepsake.operands]

"""What a recording assumes about each tensor that it reads, and what stands in for that tensor."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from fusile._base.devices import CPU
from fusile._graph.growth import streamed_among
from fusile._graph.node import EXPONENTIAL, SPENT, TRACKED, Node, Shape
from fusile._graph.sources import placeholder
from fusile._graph.stabilise.saved_forms import SavedForm
from fusile._graph.stabilise.structure import is_scalar
from fusile._lazy.evaluation import evaluate
from fusile._tensor.functions.manipulation import is_contiguous
from fusile._tensor.sharing import Alias
from fusile._tensor.storage import as_leaf, base_of, is_leaf, owner_of, read
from fusile._tensor.tensor import Tensor

LARGEST_STORED = 1 << 26  # in bytes, of an input that would be streamed without `jit`


class Untraceable(BaseException):  # so that the user's `except Exception` lets it through
    """The function has to run as it is, for the reason given."""

    def __init__(self, reason: str, is_lasting: bool = False) -> None:
        super().__init__(reason)
        self.is_lasting = is_lasting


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
        if large and not streamed_among(large).isdisjoint(large):
            raise Untraceable("an input is better streamed than stored")
        evaluate(dict.fromkeys(pending))
    return nodes


def check_apart(tensors: Sequence[Tensor], written: Sequence[int], has_arrays: bool) -> None:
    """Refuse a call that writes to memory which it also reads by another name."""
    if not [x for x in tensors if x._base is not None or x._alias is not None]:
        return
    bases = list(map(owner_of, tensors))
    users = Counter(map(id, bases))
    arrays = {id(x): x._alias.array for x in bases if isinstance(x._alias, Alias)}
    for key in [id(bases[k]) for k in written]:
        if users[key] > 1:
            raise Untraceable("it changes a tensor that shares memory with another of its inputs")
        others = [array for other, array in arrays.items() if other != key]
        if key in arrays and (
            has_arrays or any(np.may_share_memory(arrays[key], x) for x in others)
        ):
            raise Untraceable("it changes a tensor that may share memory with an array it reads")


def is_dense(tensor: Tensor) -> bool:
    alias = base_of(tensor)._alias
    return is_contiguous(tensor) and (
        not isinstance(alias, Alias) or alias.array.flags.c_contiguous
    )


def signature(node: Node) -> tuple[Any, ...]:
    device = node.device or CPU
    if not node.flags & EXPONENTIAL:
        return node.shape, node.dtype, node.flags & (TRACKED | SPENT), device
    kept = node.saved_form
    form = kept and (kept.recipe, *[(x.shape, x.dtype) for x in kept.operands])
    return node.shape, node.dtype, node.flags & (TRACKED | SPENT), device, node.traits, form


def difference(old: tuple[Any, ...], new: tuple[Any, ...]) -> str:
    """Between two signatures, in words."""
    if old[:2] != new[:2]:
        return f"was {old[1]}{list(old[0])} and is {new[1]}{list(new[0])}"
    if old[3] != new[3]:
        return f"moved to {new[3]}"
    return "changed requires_grad" if old[2] != new[2] else "came from another formula"


def stand_in(node: Node, shape: Shape, owner: Tensor) -> Node:
    """A node like this one, with no value and perhaps symbolic sizes. `owner` has its gradient."""
    new = placeholder(shape, node.dtype, node.flags & (SPENT | EXPONENTIAL), node.device)
    if node.flags & EXPONENTIAL:
        new.traits = node.traits
        if form := node.saved_form:
            sizes = dict(zip(node.shape, shape))

            def alike(lengths: Shape) -> Shape:  # a guess, which each replay checks
                return tuple([sizes.get(n, n) for n in lengths])

            operands = [placeholder(alike(x.shape), x.dtype, 0, x.device) for x in form.operands]
            new.saved_form = SavedForm(form.recipe.with_shapes(alike), operands)
    return as_leaf(owner, new) if node.flags & TRACKED else new


def with_saved_forms(nodes: list[Node]) -> list[Node]:
    """The nodes, and then the arrays that their forms are made from."""
    forms = [x.saved_form for x in nodes if x.flags & EXPONENTIAL and x.saved_form]
    return nodes + [x for saved_form in forms for x in saved_form.operands]

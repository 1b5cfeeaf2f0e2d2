"""Sorting, which is always stable. Values are gathered by their order, so they have gradients."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from fusile._base.errors import error
from fusile._graph import sorting
from fusile._graph.movement import move_axis
from fusile._graph.node import Node
from fusile._graph.stabilise.ranking import for_picking, tie_break
from fusile._graph.stabilise.traits import traits_of
from fusile._graph.streamed_selection import first_few, is_better_streamed
from fusile._tensor.functions.arguments import Operand
from fusile._tensor.functions.picking import taken_along, with_axis
from fusile._tensor.operands import as_node, as_size
from fusile._tensor.storage import wrap

if TYPE_CHECKING:
    from fusile._tensor.tensor import Tensor


class Ranked(NamedTuple):
    """Elements that were picked by their order along an axis, and where they were."""

    values: Tensor
    indices: Tensor


def _operand(op: str, x: Operand, axis: Any) -> tuple[Node, int]:
    return with_axis(op, for_picking(as_node(op, x)), axis)


def _order(x: Node, axis: int, descending: bool, count: int | None = None) -> Node:
    rows = move_axis(x, axis, x.ndim - 1)
    order = sorting.argsort(rows, bool(descending), count, tie_break(rows))
    return move_axis(order, x.ndim - 1, axis)


def argsort(
    x: Operand, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """The positions that would sort `x` along `axis`. NaN counts as the largest."""
    return wrap(_order(*_operand("argsort", x, axis), descending))


def sort(
    x: Operand, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """A copy that is sorted along `axis`. NaN counts as the largest."""
    node, axis = _operand("sort", x, axis)
    return wrap(taken_along(node, _order(node, axis, descending), axis))


def topk(x: Operand, /, k: int, axis: int = -1, largest: bool = True) -> Ranked:
    """The `k` largest or smallest elements along `axis`, in order, and their positions."""
    node, axis = _operand("topk", x, axis)
    if not 0 <= (k := as_size("topk", k, "k")) <= node.shape[axis]:
        raise error(ValueError, "topk", f"cannot take {k} from an axis of {node.shape[axis]}")
    if not traits_of(node) and is_better_streamed(node, k):
        return Ranked(*map(wrap, first_few(node, axis, k, bool(largest))))
    order = _order(node, axis, largest, k)
    return Ranked(wrap(taken_along(node, order, axis)), wrap(order))

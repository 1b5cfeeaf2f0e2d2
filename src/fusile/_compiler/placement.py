"""Chooses the values that get a place in memory. The rest are computed where they are used.

Marking a value costs little: if all its users land in one pass it stays in a register, and if
they land in one kernel it stays in that kernel's scratch.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fusile._compiler import thresholds
from fusile._compiler.simplify import keeps_axes
from fusile._graph.indexing import CHECK_INDEX, GATHER, TINY_AXIS, WINDOW
from fusile._graph.movement import EXPAND, PERMUTE, RESHAPE
from fusile._graph.node import Kind, Node, topological
from fusile._graph.reductions import Reduction
from fusile._graph.routine import updated_inputs
from fusile._graph.sources import DATA, SCALAR


@dataclass
class Placement:
    order: list[Node]
    stored: set[Node] = field(default_factory=set)
    dense: set[Node] = field(default_factory=set)  # stored, and in C order
    by_choice: set[Node] = field(default_factory=set)  # stored only to save work


def under_reshapes(node: Node) -> Node:
    return node.inputs[0] if node.op is RESHAPE else node


def is_tiny_reduction(node: Node) -> bool:
    """One that is written out as a few operations."""
    if not isinstance(node.op, Reduction) or node.op.running:
        return False
    return math.prod(node.inputs[0].shape[a] for a in node.attrs) <= TINY_AXIS


class _Expression(NamedTuple):
    cost: int
    nodes: int
    reads: frozenset[Node]


def place(outputs: Sequence[Node], inlined: set[Node], checks_first: bool = False) -> Placement:
    """The nodes in `inlined` are not stored by choice. `checks_first` stores checked indices."""
    placement = Placement(_writes_last(topological(outputs, lambda node: node.inputs)))
    if checks_first:
        placement.dense.update(x for x in placement.order if x.op is CHECK_INDEX)
    _place_required(placement, outputs)
    shared, repeats = _reuse(placement)
    expressions: dict[Node, _Expression] = {}
    for node in placement.order:
        if node not in placement.stored:
            parts = [expressions[x] for x in dict.fromkeys(node.inputs)]
            copies = node.inputs[0].size // node.size if node.op.kind is Kind.REDUCE else 1
            expressions[node] = expression = _Expression(
                copies * (node.op.cost + sum(part.cost for part in parts)),
                1 + copies * sum(part.nodes for part in parts),
                frozenset(x for part in parts for x in part.reads if x.size >= node.size),
            )
            if expression.nodes <= thresholds.INLINE_NODES:
                if node in inlined or not _pays(node, expression, node in shared, repeats[node]):
                    continue
                placement.by_choice.add(node)
            placement.stored.add(node)
        expressions[node] = _Expression(0, 1, frozenset([node]))
    return placement


def _pays(node: Node, expression: _Expression, shared: bool, repeats: float) -> bool:
    if not node.op.cost:  # movement: its source has had the same chance
        return False
    if node.size == 1:
        return (shared or repeats > 1) and expression.cost >= thresholds.SCALAR_COST
    if repeats >= thresholds.REPEATS and expression.cost >= thresholds.REPEATED_COST:
        return True
    if shared and len(expression.reads) >= thresholds.SHARED_READS:
        return True
    return (shared or repeats > 1) and expression.cost >= thresholds.SHARED_COST


def _place_required(placement: Placement, outputs: Sequence[Node]) -> None:
    dense = placement.dense
    dense.update(map(under_reshapes, outputs))
    overwritten = set()
    for node in placement.order:
        kind = node.op.kind
        if kind is Kind.HOST:
            dense.update(
                map(under_reshapes, node.inputs[: len(node.inputs) - updated_inputs(node)])
            )
        elif kind is Kind.MATMUL:
            dense.update(map(_strided_source, node.inputs))
        elif kind is Kind.WRITE:
            overwritten.add(under_reshapes(node.inputs[0]))
        if kind in (Kind.HOST, Kind.RESULT, Kind.MATMUL, Kind.WRITE) or node.op in (DATA, SCALAR):
            dense.add(node)
        elif kind is Kind.REDUCE and not is_tiny_reduction(node):
            placement.stored.add(node)
    for node in placement.order:
        # Copy out the small parts that are read, so that the whole can be overwritten in place.
        if node.op in (WINDOW, GATHER):
            source = under_reshapes(node.inputs[0])
            if source in overwritten and source in dense and 2 * node.size <= source.size:
                placement.stored.add(node)
    placement.stored |= dense


def _strided_source(node: Node) -> Node:
    """What must be in memory for `node` to be a matter of strides."""
    while node.op in (PERMUTE, EXPAND) or (node.op is RESHAPE and keeps_axes(node)):
        node = node.inputs[0]
    return under_reshapes(node)


def _reuse(placement: Placement) -> tuple[set[Node], dict[Node, float]]:
    """The nodes with several users, and how often a broadcast repeats each node's elements."""
    shared: set[Node] = set()
    repeats: dict[Node, float] = defaultdict(float)
    for node in reversed(placement.order):
        passes_on = not node.op.cost and node not in placement.stored
        for x in dict.fromkeys(node.inputs):
            if x in repeats or (passes_on and node in shared):
                shared.add(x)
            factor = node.size / x.size if x.size else 1
            if node.op.kind is Kind.REDUCE:
                factor = 1
            repeats[x] = max(repeats[x], factor * max(repeats[node], 1) if passes_on else factor)
    return shared, repeats


def _writes_last(order: list[Node]) -> list[Node]:
    """Delay each write for as long as possible, so that readers of the old value come first."""
    if not any(node.op.kind is Kind.WRITE for node in order):
        return order
    waiting = {node: len(set(node.inputs)) for node in order}
    users = defaultdict(list)
    for rank, node in enumerate(order):
        for x in set(node.inputs):
            users[x].append((node.op.kind is Kind.WRITE, rank))
    ready = [(False, rank) for rank, node in enumerate(order) if not node.inputs]
    result = []
    while ready:
        result.append(order[heapq.heappop(ready)[1]])
        for user in users[result[-1]]:
            waiting[order[user[1]]] -= 1
            if not waiting[order[user[1]]]:
                heapq.heappush(ready, user)
    return result

"""Which pending values will be wanted again, and which inputs never will.

Both follow from reference counts, as NumPy's reuse of temporaries does: a node with more
references than the graph being evaluated accounts for is held by a tensor or by other work.
"""

import sys
from collections import Counter
from itertools import chain

from fusile._base.dtypes import bool_
from fusile._graph.movement import EXPAND, PERMUTE, RESHAPE
from fusile._graph.node import TRACKED, Kind, Node, mode
from fusile._graph.program import Outline
from fusile._graph.sources import data

_COSTLY = (Kind.REDUCE, Kind.MATMUL, Kind.COMPOSITE, Kind.HOST, Kind.RESULT)
_FREE = (EXPAND, PERMUTE, RESHAPE)


def _reference_counts(nodes: dict[Node, int]) -> list[int]:
    return list(map(sys.getrefcount, nodes))


def _buffer_references(node: Node) -> int:
    return sys.getrefcount(node.buffer)


_UNREFERENCED = _reference_counts({data(None, (), bool_): 0})[0]
_UNSHARED = _buffer_references(data(object(), (), bool_))


def survey(outline: Outline) -> tuple[list[Node], list[Node]]:
    """The pending nodes that are worth keeping, and the inputs that may be overwritten."""
    counts = _reference_counts(outline.position)
    pending = [node for node in outline.position if node.buffer is None]
    uses = Counter(chain(outline.inputs, *[node.inputs for node in pending]))
    held = {node for node, n in zip(outline.position, counts) if n - _UNREFERENCED > uses[node]}
    history = TRACKED | mode.watching
    kept, overwritten, has_history = [], [], False
    for node in reversed(pending):
        kind = node.op.kind
        if node.flags & history:
            has_history = True
            if kind in _COSTLY:  # or the backward pass would compute it again
                held.add(node)
        if kind is Kind.WRITE:
            overwritten.append(node.inputs[0])
        if node not in held or kind is Kind.SOURCE:
            continue
        if kind is Kind.ALIAS or node.op in _FREE:
            held.add(node.inputs[0])
        else:
            kept.append(node)
    kept.reverse()
    if has_history or not overwritten:
        return kept, []
    bases = dict.fromkeys(map(under_reshapes, overwritten))
    dead = [x for x in bases if x.buffer is not None and x not in held]
    return kept, [x for x in dead if is_unshared(x)]


def is_unshared(node: Node, others: int = 0) -> bool:
    """Whether its buffer has only this node and so many other references."""
    return _buffer_references(node) == _UNSHARED + others


def under_reshapes(node: Node) -> Node:
    while node.buffer is None and (node.op is RESHAPE or node.op.kind is Kind.ALIAS):
        node = node.inputs[0]
    return node

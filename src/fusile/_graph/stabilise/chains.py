"""Products of many ordinary tensors, as a loop makes them. They too leave the range."""

from collections.abc import Collection, Sequence

from fusile._graph import elementwise as maps
from fusile._graph.elementwise import ADD, MULTIPLY
from fusile._graph.indexing import UPDATE
from fusile._graph.matmul import MATMUL
from fusile._graph.node import Kind, Node, topological
from fusile._graph.reductions import MAX, MIN, SUM
from fusile._graph.sources import DETACH, EMPTY, IDENTITY
from fusile._graph.stabilise.structure import NUMBERS, number

# In products by a tensor, one after another. A logarithm looks behind a short chain. A long one
# has a form of its own, which outlives a read. A block of a network is never as long.
SHORT, LONG = 3, 12
_REACH = 4  # how many sums and moves are looked through
_THROUGH = frozenset([SUM, MAX, MIN, IDENTITY, DETACH, maps.NEGATIVE, maps.ABS])
_PRODUCTS = frozenset([MULTIPLY, MATMUL])


def length(node: Node, reach: int = _REACH) -> int:
    """How many products every term of a node with no form has been through."""
    if type(node.traits) is int:
        return node.traits
    if not node.inputs or not reach:
        return 0
    op = node.op
    if op is ADD or op is UPDATE:
        a, b = node.inputs[:2]
        second = length(b, reach - 1)
        return (
            second if not second or a.op is EMPTY else min(second, length(a, reach - (op is ADD)))
        )
    return length(node.inputs[0], reach - 1) if op in _THROUGH or op.kind is Kind.MOVE else 0


def lengthened(product: Node) -> int:
    """Works out the length of a new product, and keeps it on the node in place of traits."""
    a, b = product.inputs
    by_number = (a.op in NUMBERS and not a.inputs) or (b.op in NUMBERS and not b.inputs)
    product.traits = found = max(length(a), length(b)) + (not by_number)
    return found


def multiples(old: Sequence[Node], new: Sequence[Node], others: Sequence[Node]) -> set[Node]:
    """A loop's carries that each turn only multiplies and mixes, and the multiples made of them.

    `new` has what a turn makes of each in `old`, and `others` its other results.
    """
    sources = {x for x in old if x.dtype.kind == "f"}
    order = topological([*new, *others], _factors)
    while True:
        found = set(sources)
        for node in order:
            parts = [x in found for x in _factors(node)]
            if any(parts) and (node.op in _SCALING or _is_homogeneous(node, found)):
                found.add(node)
        if (kept := {x for x, y in zip(old, new) if x in sources and y in found}) == sources:
            break
        sources = kept
    turns = topological([y for x, y in zip(old, new) if x in sources], _factors)
    scalings = [x for x in turns if x in found and x.op in _SCALING]
    return (
        found
        if any(number(y) is None and y not in found for x in scalings for y in x.inputs)
        else set()
    )


_SCALING = _PRODUCTS | {maps.SCALED_EXP}
_MIXING = frozenset([ADD, maps.SUBTRACT, maps.MAXIMUM, maps.MINIMUM, UPDATE])


def _factors(node: Node) -> Sequence[Node]:
    op = node.op
    if op in _PRODUCTS or op in _MIXING:
        return node.inputs[:2]
    if op is maps.WHERE:
        return node.inputs[1:]
    is_linear = op in _THROUGH or op in (maps.DIVIDE, maps.SCALED_EXP) or op.kind is Kind.MOVE
    return node.inputs[:1] if is_linear else ()


def _is_homogeneous(node: Node, multiples: Collection[Node]) -> bool:
    if node.op is maps.DIVIDE:
        return not any(x in multiples for x in topological(node.inputs[1:], _factors))
    return all(x in multiples or x.op is EMPTY or _is_zero(x) for x in _factors(node))


def _is_zero(node: Node) -> bool:
    while node.op is UPDATE and node.inputs and node.inputs[0].op is EMPTY:  # the start of a join
        node = node.inputs[1]
    return number(node) == 0

"""Pattern matching on the graph: questions about how a node was built."""

from collections.abc import Callable
from typing import Any

from fusile._graph.batching import EXAMPLE
from fusile._graph.elementwise import ADD, CAST, SUBTRACT
from fusile._graph.movement import EXPAND, RESHAPE
from fusile._graph.node import HISTORY, PASSED, SYMBOLIC, Kind, Node, Primitive, changed_mode
from fusile._graph.reductions import MAX, SUM
from fusile._graph.sources import (
    DETACH,
    IDENTITY,
    LITERAL,
    SCALAR,
    VARIABLE,
    identity,
    literal_value,
)

_DEPTH = 6  # of a comparison
NUMBERS = frozenset([LITERAL, SCALAR, EXPAND, CAST])  # a quick test, since every sum is asked


def definition(node: Node) -> Node | None:
    """A node with the same value whose operation and inputs are known, if there is one."""
    if node.inputs:
        return node
    return None if node.saved_form is None else node.saved_form.recall()


def beneath(node: Node, *ops: Primitive) -> Node:
    """The first node, going back through first inputs, whose primitive is not among `ops`."""
    while node.op in ops and node.inputs:
        node = node.inputs[0]
    return node


def is_scalar(node: Node) -> bool:
    return not beneath(node, EXPAND, CAST).shape


def number(node: Node) -> Any:
    """The value of a Python number in the formula.

    Only compare it: if `jit` keeps the number up to date, each comparison becomes a guard.
    """
    node = beneath(node, EXPAND, CAST)
    if node.op is LITERAL:
        return literal_value(node)
    return node.attrs if node.op is SCALAR else None


def beside_one(node: Node) -> Node | None:
    """x, if `node` is 1 + x, x + 1 or 1 - x."""
    if (node.op is ADD or node.op is SUBTRACT) and node.inputs:
        a, b = node.inputs
        if a.op in NUMBERS and number(a) == 1:
            return b
        if node.op is ADD and b.op in NUMBERS and number(b) == 1:
            return a
    return None


def one_plus(node: Node) -> tuple[Node, bool] | None:
    """x and False if `node` is 1 + x, or x and True if it is 1 - x."""
    found, pick = under_movement(node)
    x = beside_one(found)
    return (pick(x), found.op is SUBTRACT) if x else None


def argument(node: Node, op: Primitive) -> Node | None:
    """x, if `node` is op(x), or elements of it."""
    found, pick = under_movement(node)
    return pick(found.inputs[0]) if found.op is op and found.inputs else None


def same(a: Node, b: Node, depth: int = _DEPTH) -> bool:
    """Whether two nodes are the same expression, as two reads of one view are."""
    if a is b:
        return True
    if a.buffer is not None and a.buffer is b.buffer and not (a.flags | b.flags) & HISTORY:
        return a.shape == b.shape and a.dtype is b.dtype
    if a.op is not b.op or a.shape != b.shape or a.dtype is not b.dtype or not depth:
        return False
    if not a.inputs or len(a.inputs) != len(b.inputs):
        return a.op in (LITERAL, SCALAR) and number(a) is not None and number(a) == number(b)
    if a.op is VARIABLE or (a.flags ^ b.flags) & HISTORY or a.attrs != b.attrs:
        return False
    return all(same(x, y, depth - 1) for x, y in zip(a.inputs, b.inputs))


def reduced_axes(total: Node, reduction: Primitive, x: Node) -> tuple[int, ...]:
    """The axes, if `total` is that reduction of `x` and broadcasts back along them."""
    found = beneath(total, RESHAPE, DETACH) if reduction is MAX else beneath(total, RESHAPE)
    if found.op is not reduction or not found.inputs:
        return ()
    if (1,) * (found.ndim - total.ndim) + total.shape != found.shape:
        return ()
    source = beneath(found.inputs[0], DETACH) if reduction is MAX else found.inputs[0]
    return found.attrs if same(source, x) else ()


def shifted_axes(m: Node) -> tuple[int, ...]:
    """The axes, if `m` is `x - max(x)` along them, and otherwise none."""
    return reduced_axes(m.inputs[1], MAX, m.inputs[0]) if m.op is SUBTRACT and m.inputs else ()


def normalised_axes(ratio: Node) -> tuple[int, ...]:
    """The axes, if `ratio` is `x / sum(x)` along them, and otherwise none."""
    return reduced_axes(ratio.inputs[1], SUM, ratio.inputs[0])


def like(node: Node) -> Any:
    """A mode in which new nodes record the gradient flags of `node`, and are not stabilised."""
    return changed_mode(recording=node.flags & HISTORY | SYMBOLIC)


def passed(node: Node) -> Node:
    """Notes that a gradient may go around the node. See `detours.py`."""
    node.flags |= PASSED
    return node


def seen_from(node: Node, x: Node) -> Node:
    """`x`, cut off from any gradient that `node` does not record, as under `no_grad`."""
    if not x.flags & HISTORY & ~node.flags:
        return x
    with like(node):
        return identity(x)


def moved_like(node: Node, x: Node) -> Node:
    """Applies the reshape, slice or other movement of `node` to `x`."""
    moved = Node(node.op, (x, *node.inputs[1:]), node.shape, x.dtype, node.attrs)
    if node.op is EXAMPLE:
        moved.flags |= SYMBOLIC
    return moved


def under_movement(node: Node) -> tuple[Node, Callable[[Node], Node]]:
    """The node beneath any reshapes and slices, and a function that applies them again."""
    moves = []
    while (found := definition(node)) is not None:
        node = found
        if node.op.kind is not Kind.MOVE and node.op is not DETACH and node.op is not IDENTITY:
            break
        moves.append(node)
        node = node.inputs[0]

    def pick(x: Node) -> Node:
        x = seen_from(passed(node), x)
        if x.shape != node.shape:
            x = Node(EXPAND, (x,), node.shape, x.dtype)
        for move in reversed(moves):
            x = seen_from(passed(move), moved_like(move, x))
        return x

    return node, pick

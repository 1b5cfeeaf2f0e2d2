"""Ordered nodes: host steps that other processes take part in, such as a sum over all ranks.

Each runs once, at its turn in the program, whether or not its value is wanted. Outside `jit` it
is evaluated as it is made. Under `jit` it goes in the trace's `ordered` list, and has the one
before it among its inputs. Gradients pass through them in the opposite order.
"""

import itertools
import weakref
from collections.abc import Iterable

from fusile._graph.node import Node

turns: weakref.WeakKeyDictionary[Node, int] = weakref.WeakKeyDictionary()
_count = itertools.count()


def take_turn(node: Node) -> None:
    """Records that `node` comes after every ordered node that was made before it."""
    turns[node] = next(_count)


def in_turn(nodes: Iterable[Node]) -> list[Node]:
    """The ordered nodes among `nodes`, in the order in which they were made."""
    return sorted([x for x in nodes if x.op.is_ordered], key=turns.__getitem__)

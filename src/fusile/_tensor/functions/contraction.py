"""Sums of products over labelled axes, as a cheap sequence of matrix products."""

import functools
import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from itertools import combinations
from typing import Any, NamedTuple, TypeAlias

from fusile._base.dtypes import bool_, float32
from fusile._graph.elementwise import cast
from fusile._graph.heuristics import heuristic
from fusile._graph.matmul import matmul
from fusile._graph.movement import permute, reshape
from fusile._graph.node import Node
from fusile._graph.reductions import SUM
from fusile._tensor.functions.arguments import widened

Label: TypeAlias = Hashable
Labels: TypeAlias = frozenset[Label]
Pair: TypeAlias = tuple[int, int]

_EXHAUSTIVE = 7  # the best order for this many operands takes 3^7 steps to find


class Term(NamedTuple):
    """An operand, with a different label for each axis."""

    node: Node
    labels: Sequence[Label]

    def grouped(self, *groups: Sequence[Label]) -> Node:
        """One axis for each group of labels. Those that the term lacks have length 1."""
        sizes = dict(zip(self.labels, self.node.shape))
        order = [self.labels.index(x) for group in groups for x in group if x in sizes]
        shape = [math.prod(sizes.get(x, 1) for x in group) for group in groups]
        return reshape(permute(self.node, order), tuple(shape))

    def aligned(self, labels: Sequence[Label]) -> Node:
        return self.grouped(*[[x] for x in labels])

    def summed(self, kept: Collection[Label]) -> "Term":
        """Sum over the other labels. Axes of length 1 go too, which is how they broadcast."""
        sizes = {x: n for x, n in zip(self.labels, self.node.shape) if x in kept and n != 1}
        axes = [a for a, x in enumerate(self.labels) if x not in sizes]
        return Term(reshape(SUM(self.node, axes), tuple(sizes.values())), list(sizes))


def contract(terms: Sequence[Term], output: Sequence[Label]) -> Node:
    """The terms have one dtype, and the lengths of each label broadcast."""
    dtype = terms[0].node.dtype
    wide = [Term(cast(x, float32) if dtype is bool_ else widened(x), labels) for x, labels in terms]
    wide = [term.summed(term.labels) for term in wide]
    sizes = {x: n for term in wide for x, n in zip(term.labels, term.node.shape)}
    uses = Counter([*output, *(x for term in wide for x in term.labels)])
    pending = {k: term.summed([x for x in uses if uses[x] > 1]) for k, term in enumerate(wide)}
    operands = tuple(frozenset(term.labels) for term in pending.values())
    for first, second in pair_order(operands, frozenset(output), tuple(sizes.items())):
        a, b = pending.pop(first), pending.pop(second)
        kept = set(output).union(*[term.labels for term in pending.values()])
        pending[first] = _multiplied(a, b, kept, sizes)
    (result,) = pending.values()
    return cast(result.aligned(output), dtype)


def _multiplied(a: Term, b: Term, kept: Collection[Label], sizes: dict[Label, int]) -> Term:
    inner = [x for x in a.labels if x not in kept]
    batch = [x for x in a.labels if x in b.labels and x in kept]
    rows = [x for x in a.labels if x not in b.labels]
    columns = [x for x in b.labels if x not in a.labels]
    if not inner or not (rows or columns):
        labels = [*a.labels, *columns]
        return Term(a.aligned(labels) * b.aligned(labels), labels).summed(kept)
    stack, labels = [[x] for x in batch], batch + rows + columns
    product = matmul(a.grouped(*stack, rows, inner), b.grouped(*stack, inner, columns))
    return Term(reshape(product, tuple(sizes[x] for x in labels)), labels)


@functools.lru_cache(256)
@heuristic
def pair_order(
    operands: tuple[Labels, ...], output: Labels, sizes: tuple[tuple[Label, int], ...]
) -> list[Pair]:
    """Which operands to multiply, in turn. A product takes the number of its first factor."""
    lengths, pending, order = dict(sizes), dict(enumerate(operands)), []

    def size(labels: Iterable[Label]) -> int:
        return math.prod(lengths[x] for x in labels)

    def result(group: Collection[int]) -> Labels:
        needed = output.union(*[pending[k] for k in pending if k not in group])
        return needed & frozenset().union(*[pending[k] for k in group])

    def growth(pair: Pair) -> tuple[bool, int, int]:
        a, b = pending[pair[0]], pending[pair[1]]
        return a.isdisjoint(b), size(result(pair)) - size(a) - size(b), size(a | b)

    @functools.cache
    def best(group: tuple[int, ...]) -> tuple[int, list[Pair], Labels]:
        """The fewest multiplications that join the group, their order, and the result."""
        options: list[Any] = [(0, [])] if len(group) == 1 else []
        for count in range(1, len(group)):
            for second in combinations(group[1:], count):
                first = tuple(k for k in group if k not in second)
                (cost_a, order_a, a), (cost_b, order_b, b) = best(first), best(second)
                steps = [*order_a, *order_b, (first[0], second[0])]
                options.append((cost_a + cost_b + size(a | b), steps))
        cost, steps = min(options)
        return cost, steps, result(group)

    while len(pending) > _EXHAUSTIVE:
        pair = min(combinations(pending, 2), key=growth)
        pending[pair[0]] = result(pair)
        del pending[pair[1]]
        order.append(pair)
    return order + best(tuple(pending))[1]

"""The values that a loop carries from one step to the next."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from fusile._base.errors import error
from fusile._graph.detours import bypass
from fusile._graph.movement import expand
from fusile._graph.node import EXPONENTIAL, Node, mode
from fusile._graph.stabilise.forms import form_of
from fusile._graph.stabilise.saved_forms import joined
from fusile._graph.stabilise.traits import BY_MATMUL, BY_PRODUCT, traits_of
from fusile._tensor.examples import Examples
from fusile._tensor.operands import as_node, fitted, number_kind
from fusile._tensor.storage import hold, wrap
from fusile._transforms import trees
from fusile._transforms.loop import stand_ins

_T = TypeVar("_T")


class Crossing:
    """Takes values across a loop's boundary, each exponential s * exp(m) as its s and its m."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        # For each value that is taken apart, a node that stabilising knows the same about.
        self.models = [x if _is_worth_parting(x) else None for x in nodes]

    def parted(self, nodes: Sequence[Node]) -> list[Node]:
        return [
            expand(part, x.shape)
            for x, model in zip(nodes, self.models)
            for part in (form_of(x).both() if model else [x])
        ]

    def joined(self, parts: Iterator[Node]) -> list[Node]:
        """It takes as many parts as it needs."""
        return [joined(next(parts), next(parts), x) if x else next(parts) for x in self.models]


class Carries:
    """A nest of values. After `trace`, `start`, `old` and `new` have their parts, as nodes.

    `old` stands for the carries at the beginning of any step, and `new` is made from it.
    """

    def __init__(self, op: str, init: Any) -> None:
        self._op, (self._given, self._layout) = op, trees.flatten(init)
        self._initial = [as_node(op, x) for x in self._given]
        self._crossing = Crossing(self._initial)
        self._adaptable = [number_kind(x) is not None for x in self._given]

    def trace(self, scope: Examples, step: Callable[[Any], tuple[Any, _T]]) -> _T:
        """`step` takes the nest, and gives a new one and something else, which this returns.

        It is called again if a carry turns out to be an exponential, or a Python number to stand
        for another dtype or shape.
        """
        while True:
            self.start = self._crossing.parted(self._initial)
            self.old = stand_ins(self.start)
            nodes = self._crossing.joined(iter(self.old))
            with scope.inside():
                result, other = step(trees.unflatten(self._layout, map(hold, nodes)))
                leaves = trees.flatten_like(self._op, "the new carry", result, self._layout)
                new = [as_node(self._op, x) for x in leaves]
            if not any([self._adapt(k, x) for k, x in enumerate(new)]):  # noqa: C419
                break
        bypass(
            [x for x, model in zip(self._initial, self._crossing.models) if model and traits_of(x)]
        )
        self.new = self._crossing.parted(new)
        return other

    def _adapt(self, k: int, after: Node) -> bool:
        """Fit a carry to what the step made of it, and say whether that changed anything."""
        before, op, models = self._initial[k], self._op, self._crossing.models
        if (before.shape, before.dtype) != (after.shape, after.dtype):
            if not self._adaptable[k]:
                kinds = [f"{x.dtype}{list(x.shape)}" for x in (before, after)]
                raise error(TypeError, op, "a carry of {} became {}".format(*kinds))
            number, self._adaptable[k] = as_node(op, self._given[k], after.dtype), False
            self._initial[k] = fitted(op, number, after.shape, after.dtype)
            return True
        if models[k] is None and _is_worth_parting(after):
            models[k] = after
            return True
        return False

    def nest(self, parts: Iterator[Node]) -> Any:
        """The tensors that some parts make, such as the loop's results."""
        return trees.unflatten(self._layout, map(wrap, self._crossing.joined(parts)))


def _is_worth_parting(node: Node) -> bool:
    traits = traits_of(node) if mode.recording & EXPONENTIAL else None
    if traits is None or traits.bounded:
        return traits is not None and traits.is_concentrated
    return traits.dilution <= BY_PRODUCT + BY_MATMUL  # one step of a chain that begins plain

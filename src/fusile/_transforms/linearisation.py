"""The derivative of a piece of graph, as a linear map that can be applied in both directions."""

from collections.abc import Callable, Sequence

from fusile._base.dtypes import INEXACT
from fusile._graph.autodiff import backpropagate, record, watching
from fusile._graph.batching import batch_all, example
from fusile._graph.elementwise import EQUAL, cast, on_device
from fusile._graph.movement import full, move_axis, positions, reshape, zeros_like
from fusile._graph.node import Node, without_forms
from fusile._graph.sources import identity, variable


class Linearisation:
    """Runs `function` on `inputs`, and keeps the history between them and its outputs."""

    def __init__(
        self, function: Callable[[list[Node]], Sequence[Node]], inputs: Sequence[Node]
    ) -> None:
        with watching() as flag:
            self.inputs = [variable(x, flag) for x in inputs]
            self._outputs = list(function(self.inputs))
            self.tape = record(self._outputs, flag)
        self.outputs = list(map(identity, self._outputs))  # without the flag

    def pull(self, cotangents: Sequence[Node | None]) -> list[Node]:
        """From the outputs to the inputs. None stands for zeros."""
        pairs = [(x, g) for x, g in zip(self._outputs, cotangents) if g is not None]
        outputs, seeds = [x for x, _ in pairs], [g for _, g in pairs]
        with without_forms():
            found = backpropagate(self.tape, outputs, seeds, set(self.inputs).__contains__)
            return [
                identity(found[x]) if x in found else on_device(zeros_like(x), x.device)
                for x in self.inputs
            ]

    def push(self, tangents: Sequence[Node | None]) -> list[Node]:
        """From the inputs to the outputs: `pull` is linear, and this is its own `pull`."""
        ones = [full(x.shape, 1, x.dtype) for x in self.outputs]
        return Linearisation(self._pull_floats, ones).pull(tangents)

    def _pull_floats(self, cotangents: list[Node]) -> list[Node]:
        return self.pull([g if g.dtype in INEXACT else None for g in cotangents])

    def jacobians(self) -> list[list[Node]]:
        """For each output, for each input, an array with the axes of both."""
        inputs, outputs = self.inputs, self.outputs
        if sum(y.size for y in outputs) <= sum(x.size for x in inputs):
            blocks = [_on_each_element(self.pull, outputs, k) for k in range(len(outputs))]
        else:
            columns = [_on_each_element(self.push, inputs, k) for k in range(len(inputs))]
            blocks = [[move_axis(x, 0, x.ndim - 1) for x in row] for row in zip(*columns)]
        return [
            [reshape(block, y.shape + x.shape) for x, block in zip(inputs, row)]
            for y, row in zip(outputs, blocks)
        ]


def _on_each_element(
    linear: Callable[[list[Node | None]], list[Node]], nodes: list[Node], k: int
) -> list[Node]:
    """The image of each unit vector of `nodes[k]`, along a new first axis."""
    owner, like, square = object(), nodes[k], (nodes[k].size,) * 2
    units = cast(EQUAL(positions(square, 0), positions(square, 1)), like.dtype)
    unit = example(reshape(units, (like.size, *like.shape)), owner)
    images = linear([unit if j == k else None for j in range(len(nodes))])
    return batch_all(images, owner, like.size)

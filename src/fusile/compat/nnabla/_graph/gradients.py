"""`nn.grad`: gradients as a node of the graph, which can be run and differentiated in turn."""

from typing import Any

import numpy as np

import fusile as fs
from fusile import Tensor
from fusile.compat.nnabla._graph import program
from fusile.compat.nnabla._graph.building import Function, prepared
from fusile.compat.nnabla._graph.calls import Op, Raw, by_type
from fusile.compat.nnabla._graph.plan import Plan
from fusile.compat.nnabla._graph.variable import Variable, as_variable


def _formula(*x: Raw, count: int) -> list[Tensor]:
    """Takes so many outputs, as many seeds, and the inputs."""
    roots, seeds, targets = x[:count], x[count : 2 * count], x[2 * count :]
    slopes = program.gradients(roots, targets, seeds, create_graph=True)
    return [fs.zeros(x.shape) if g is None else g for x, g in zip(targets, slopes)]


_GRAD = Op("Grad", _formula, None)


class _Gradient(Function):
    def _results(self, operands: list[Any]) -> list[Tensor]:
        """Values that ran one by one have no history, so all behind it is run again."""
        outputs = self.outputs
        plan = Plan(outputs, as_it_ran=True)
        run = plan.start()
        return [run.value(plan.slot_of(y)) for y in outputs]


def _listed(x: Any) -> list[Any]:
    return list(x) if hasattr(x, "__iter__") and not isinstance(x, np.ndarray) else [x]


def _seed(output: Variable, given: Any) -> Variable:
    if given is None or np.isscalar(given):
        return by_type["Constant"](1 if given is None else given, output.shape)
    seed = as_variable(given)
    if seed.shape != output.shape:
        raise ValueError(f"got a gradient of shape {seed.shape} for an output of {output.shape}")
    return seed


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    persistent_outputs: Any = (),
    bind_grad_output: bool = False,
) -> list[Variable]:
    """The gradient of the sum of `outputs` for each of `inputs`."""
    outputs, inputs = _listed(outputs), _listed(inputs)
    if not all(isinstance(x, Variable) for x in outputs + inputs):
        raise ValueError("the outputs and the inputs of nn.grad must be Variables")
    given = [None] * len(outputs) if grad_outputs is None else _listed(grad_outputs)
    if len(given) != len(outputs):
        raise ValueError(f"got {len(given)} gradients for {len(outputs)} outputs")
    operands = [*outputs, *map(_seed, outputs, given), *inputs]
    node = _Gradient(*prepared(_GRAD, operands, {"count": len(outputs)}))
    node.differentiated = range(2 * len(outputs), len(operands))
    slopes = node.connect()
    for x, slope in zip(inputs, slopes if bind_grad_output else ()):
        x.grad = slope.data
    return slopes

"""Functions whose backward pass works on arrays too."""

from collections.abc import Sequence
from typing import Any

from fusile.compat.chainer import _arrays
from fusile.compat.chainer.configuration import config, force_backprop_mode, no_backprop_mode
from fusile.compat.chainer.function_node import FunctionNode
from fusile.compat.chainer.variable import as_array

__all__ = ["Function", "FunctionAdapter", "force_backprop_mode", "no_backprop_mode"]


class Function:
    _node: Any = None

    def __call__(self, *inputs: Any) -> Any:
        self._node = FunctionAdapter(self)
        outputs = self._node.apply(inputs)
        return outputs[0] if len(outputs) == 1 else outputs

    @property
    def node(self) -> Any:
        if self._node is None:  # the methods are being called directly, on arrays
            self._node = FunctionAdapter(self)
        return self._node

    label = property(lambda self: type(self).__name__)
    inputs = property(lambda self: self.node.inputs)
    outputs = property(lambda self: self.node.outputs)
    rank = property(lambda self: self.node.rank)
    output_data = property(lambda self: self.node.output_data)

    check_type_forward = FunctionNode.check_type_forward
    forward = FunctionNode.forward
    forward_cpu = FunctionNode.forward_cpu
    forward_gpu = FunctionNode.forward_gpu

    def backward(self, inputs: tuple[Any, ...], grad_outputs: tuple[Any, ...]) -> Any:
        on_gpu = any(map(_arrays.is_on_gpu, (*inputs, *grad_outputs)))
        return (self.backward_gpu if on_gpu else self.backward_cpu)(inputs, grad_outputs)

    def backward_cpu(self, inputs: tuple[Any, ...], grad_outputs: tuple[Any, ...]) -> Any:
        return (None,) * len(inputs)

    backward_gpu = backward_cpu

    def retain_inputs(self, indexes: Sequence[int]) -> None:
        self.node.retain_inputs(indexes)

    def retain_outputs(self, indexes: Sequence[int], retain_after_backward: bool = False) -> None:
        self.node.retain_outputs(indexes)

    def unchain(self) -> None:
        self.node.unchain()


class FunctionAdapter(FunctionNode):
    def __init__(self, function: Any) -> None:
        self.function = function

    label = property(lambda self: self.function.label)

    def check_type_forward(self, in_types: Any) -> None:
        self.function.check_type_forward(in_types)

    def forward(self, inputs: tuple[Any, ...]) -> Any:
        self.retain_inputs(range(len(inputs)))
        return self.function.forward(inputs)

    def backward(self, target_input_indexes: tuple[int, ...], grad_outputs: tuple[Any, ...]) -> Any:
        kept, self.function._node = self._input_indexes_to_retain, self
        inputs = tuple(as_array(x) if k in kept else None for k, x in enumerate(self._retained[0]))
        found = self.function.backward(inputs, tuple(map(as_array, grad_outputs)))
        if len(found) != len(inputs):
            raise ValueError(f"{self.label} gave {len(found)} gradients for {len(inputs)} inputs")
        if not config.enable_backprop:
            return found
        sources = [*self._retained[0], *grad_outputs]
        return [None if g is None else _DeadEnd(self.label).apply([g, *sources])[0] for g in found]


class _DeadEnd(FunctionNode):
    """Marks a gradient that was made from arrays. Without it, second derivatives would be 0."""

    def __init__(self, culprit: str) -> None:
        self._culprit = culprit

    def forward(self, inputs: tuple[Any, ...]) -> Any:
        return inputs[:1]

    def backward(self, target_input_indexes: tuple[int, ...], grad_outputs: tuple[Any, ...]) -> Any:
        raise RuntimeError(f"{self._culprit} has no second derivative; make it a FunctionNode")

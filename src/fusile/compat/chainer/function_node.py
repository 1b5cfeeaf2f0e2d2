"""Functions whose forward and backward passes the user writes."""

from collections.abc import Sequence
from typing import Any

import fusile as fs
from fusile import Tensor
from fusile.compat.chainer import _arrays
from fusile.compat.chainer._backprop import grad
from fusile.compat.chainer._history import Application
from fusile.compat.chainer.configuration import config, using_config
from fusile.compat.chainer.utils import type_check
from fusile.compat.chainer.variable import Variable, as_array, as_variable

__all__ = ["FunctionNode", "grad"]


class FunctionNode(Application):
    """`forward` works on arrays, and `backward` on variables."""

    _input_indexes_to_retain: Any = None
    _output_indexes_to_retain: Any = None
    _retained: Any = None  # the inputs and the outputs, while `backward` runs

    def apply(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        variables = list(map(as_variable, inputs))
        if config.type_check:
            self._check_data_type_forward(variables)
        if config.enable_backprop:
            tensors = _Call.apply(self, variables, *[x._tensor() for x in variables])
        else:
            tensors = _Call.apply(self, variables)
        requires_grad = any(x._requires_grad for x in variables)
        results = [
            Variable() if y is None else Variable._of(y, on_gpu, requires_grad)
            for y, on_gpu in zip(tensors, self._outputs_on_gpu)
        ]
        if config.enable_backprop:
            self._record(variables, results)
        else:
            for y in results:
                y._route = None
        return tuple(results)

    def _check_data_type_forward(self, inputs: Sequence[Any]) -> None:
        types = type_check.get_types([None if x._data is None else x for x in inputs])
        try:
            self.check_type_forward(types)
        except type_check.InvalidType as failure:
            found = ", ".join(f"{x.dtype}{list(x.shape)}" for x in types)
            failure.args = (f"{self.label} cannot take {found}: {failure}",)
            raise

    def _run(self, inputs: list[Variable]) -> list[Tensor | None]:
        arrays = tuple(x.array for x in inputs)
        outputs = self.forward(arrays)
        if not isinstance(outputs, tuple):
            raise TypeError(
                f"{self.label}.forward must return a tuple, got {type(outputs).__name__}"
            )
        if not all(y is None or isinstance(y, _arrays.ARRAYS) for y in outputs):
            found = ", ".join(type(y).__name__ for y in outputs)
            raise TypeError(f"{self.label}.forward must return arrays, got {found}")
        self._inputs_on_gpu = [x._on_gpu for x in inputs]
        self._outputs_on_gpu = list(map(_arrays.is_on_gpu, outputs))
        return [None if y is None else _arrays.to_tensor(y).copy() for y in outputs]

    def check_type_forward(self, in_types: type_check.TypeInfoTuple) -> None:
        pass

    def forward(self, inputs: tuple[Any, ...]) -> Any:
        on_gpu = any(map(_arrays.is_on_gpu, inputs))
        return self.forward_gpu(inputs) if on_gpu else self.forward_cpu(inputs)

    def forward_cpu(self, inputs: tuple[Any, ...]) -> Any:
        raise NotImplementedError(f"{self.label} has no forward pass for the CPU")

    def forward_gpu(self, inputs: tuple[Any, ...]) -> Any:
        raise NotImplementedError(f"{self.label} has no forward pass for the GPU")

    def backward(self, target_input_indexes: tuple[int, ...], grad_outputs: tuple[Any, ...]) -> Any:
        return (None,) * len(target_input_indexes)

    def retain_inputs(self, indexes: Sequence[int]) -> None:
        self._input_indexes_to_retain = indexes

    def retain_outputs(self, indexes: Sequence[int]) -> None:
        self._output_indexes_to_retain = indexes

    def get_retained_inputs(self) -> tuple[Any, ...]:
        return tuple(self._retained[0][k] for k in self._input_indexes_to_retain or ())

    def get_retained_outputs(self) -> tuple[Any, ...]:
        return tuple(self._retained[1][k] for k in self._output_indexes_to_retain or ())

    @property
    def output_data(self) -> tuple[Any, ...]:
        kept = self._output_indexes_to_retain or ()
        return tuple(as_array(y) if k in kept else None for k, y in enumerate(self._retained[1]))


def _variables(tensors: Sequence[Any], on_gpu: list[bool]) -> tuple[Any, ...]:
    return tuple(
        None if x is None else Variable._of(x.copy(), place, x.requires_grad)
        for x, place in zip(tensors, on_gpu)
    )


class _Call(fs.autograd.Function):
    """A node as the engine sees it. The user's code may record a graph of its own."""

    @staticmethod
    def forward(ctx: Any, node: FunctionNode, variables: list[Variable], *inputs: Tensor) -> Any:
        with fs.enable_grad():
            outputs = node._run(variables)
        ctx.node, ctx.places = node, (node._inputs_on_gpu, node._outputs_on_gpu)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs, *outputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        node, (ins, outs), saved = ctx.node, ctx.places, ctx.saved_tensors
        wanted = tuple(k for k, is_needed in enumerate(ctx.needs_input_grad[2:]) if is_needed)
        node._retained = _variables(saved, ins), _variables(saved[len(ins) :], outs)
        for k in node._input_indexes_to_retain or ():
            if (x := node._retained[0][k]) is not None:
                node.inputs[k].revive(x)
        given = _variables(gradients, outs)
        try:
            with using_config("enable_backprop", fs.is_grad_enabled()), fs.enable_grad():
                found = tuple(node.backward(wanted, given))
                found = tuple(None if g is None else as_variable(g)._tensor() for g in found)
        finally:
            node._retained = None
        if len(found) not in (len(wanted), len(ins)):
            raise ValueError(f"{node.label} gave {len(found)} gradients for {len(ins)} inputs")
        parts = dict(zip(range(len(ins)) if len(found) == len(ins) else wanted, found))
        return None, None, *[parts[k] if k in wanted else None for k in range(len(ins))]

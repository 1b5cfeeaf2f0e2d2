"""Functions of a model's parameters. `rnn` packs sequences."""

from collections.abc import Iterable
from types import ModuleType
from typing import Any

import fusile as fs
from fusile.compat.torch._calling import for_variables
from fusile.compat.torch._values import Parameter, Variable
from fusile.compat.torch.nn._module import Module
from fusile.compat.torch.nn.utils import rnn

__all__ = [
    "clip_grad_norm",
    "parameters_to_vector",
    "remove_weight_norm",
    "rnn",
    "vector_to_parameters",
    "weight_norm",
]


def clip_grad_norm(parameters: Iterable[Variable], max_norm: float, norm_type: Any = 2) -> Any:
    """Returns the norm as a float, or under `jit`, which cannot read it, as a tensor."""
    tensors = [x._t for x in parameters]
    norm = fs.nn.utils.clip_grad_norm_(tensors, max_norm, norm_type)
    try:
        return float(norm)
    except fs.TraceError:
        return norm


clip_grad = ModuleType(f"{__name__}.clip_grad")
vars(clip_grad).update(clip_grad_norm=clip_grad_norm)


def parameters_to_vector(parameters: Iterable[Variable]) -> Variable:
    return for_variables(fs.nn.utils.parameters_to_vector)(list(parameters))


def vector_to_parameters(vec: Variable, parameters: Iterable[Variable]) -> None:
    fs.nn.utils.vector_to_parameters(vec._t, [x._t for x in parameters])


class WeightNorm:
    """The hook that computes a weight from its lengths and directions."""

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, dim

    @for_variables
    def norms(self, weight: fs.Tensor) -> fs.Tensor:
        if self.dim is None:
            return fs.linalg.vector_norm(weight)
        axes = tuple(axis for axis in range(weight.ndim) if axis != self.dim % weight.ndim)
        return fs.linalg.vector_norm(weight, axis=axes, keepdims=True)

    def compute_weight(self, module: Module) -> Variable:
        length, direction = (getattr(module, f"{self.name}_{part}") for part in "gv")
        return direction * (length / self.norms(direction)).expand_as(direction)

    def __call__(self, module: Module, inputs: Any = ()) -> None:
        setattr(module, self.name, self.compute_weight(module))


def weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> Module:
    hook, weight = WeightNorm(name, dim), module._parameters.pop(name)
    module.register_parameter(f"{name}_g", Parameter(hook.norms(weight).data.clone()))
    module.register_parameter(f"{name}_v", Parameter(weight.data))
    module.register_forward_pre_hook(hook)
    hook(module)
    return module


def remove_weight_norm(module: Module, name: str = "weight") -> Module:
    for key, hook in module._forward_pre_hooks.items():
        if isinstance(hook, WeightNorm) and hook.name == name:
            module.register_parameter(name, Parameter(hook.compute_weight(module).data))
            del module._parameters[f"{name}_g"], module._parameters[f"{name}_v"]
            del module._forward_pre_hooks[key]
            return module
    raise ValueError(f"{name!r} of {type(module).__name__} has no weight_norm")

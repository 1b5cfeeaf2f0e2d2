"""A weight as its lengths and its directions."""

from typing import Any

import fusile as fs
from fusile.compat.torch._calling import for_variables
from fusile.compat.torch._values import Parameter, Variable
from fusile.compat.torch.nn._module import Module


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

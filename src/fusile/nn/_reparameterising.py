"""Weight norm and spectral norm, which replace a parameter with a formula on other members.

The formula runs whenever the attribute is read, so the module never holds a result with a history.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeVar

import fusile as fs
from fusile import Tensor
from fusile._base.errors import error
from fusile._tensor.operands import as_axis
from fusile.nn._checks import narrowed, per_axis, widened
from fusile.nn._distances import lengths, normalize
from fusile.nn._module import Module
from fusile.nn._parameter import Parameter

AnyModule = TypeVar("AnyModule", bound=Module)


@dataclass(eq=False)
class _WeightNorm:
    name: str
    axes: tuple[int, ...]

    def __call__(self, module: Module) -> Tensor:
        length, direction = (getattr(module, f"{self.name}_{part}") for part in "gv")
        return direction * (length / self.norms(direction))

    def norms(self, weight: Tensor) -> Tensor:
        norms = narrowed(lengths(widened(weight), 2, self.axes), weight)
        return norms if len(self.axes) < weight.ndim else norms.reshape(())


@dataclass(eq=False)
class _SpectralNorm:
    name: str
    axis: int
    iterations: int
    eps: float

    def __call__(self, module: Module) -> Tensor:
        weight, u, v = self._members(module)
        return weight / fs.sum(u * (self.matrix(weight) @ v))

    def matrix(self, weight: Tensor) -> Tensor:
        return fs.moveaxis(weight, self.axis, 0).reshape(weight.shape[self.axis], -1)

    def iterate(self, module: Module, args: Any) -> None:
        """Before a call in training, move `u` and `v` towards the first singular vectors."""
        vars(module).pop(self.name, None)
        if module.training:
            weight, u, v = self._members(module)
            with fs.no_grad():
                matrix = self.matrix(weight)
                for _ in range(self.iterations):
                    normalize(u @ matrix, dim=0, eps=self.eps, out=v)
                    normalize(matrix @ v, dim=0, eps=self.eps, out=u)

    def _members(self, module: Module) -> list[Tensor]:
        return [getattr(module, f"{self.name}_{part}") for part in ("orig", "u", "v")]


def _parameter(op: str, module: Module, name: str) -> Parameter:
    if name in module._computed_attributes:
        raise error(RuntimeError, op, f"{name!r} is already reparameterised")
    if (weight := module._parameters.get(name)) is None:
        raise error(ValueError, op, f"{type(module).__name__} has no parameter {name!r}")
    return weight


def _install(module: Module, formula: _WeightNorm | _SpectralNorm) -> None:
    delattr(module, formula.name)
    module._computed_attributes = {**module._computed_attributes, formula.name: formula}


def _freeze(op: str, module: Module, name: str, kind: type, *parts: str) -> None:
    """Make the formula's value now a parameter again, and drop what it was made from."""
    formula = module._computed_attributes.get(name)
    if not isinstance(formula, kind) or formula is None:
        message = f"{name!r} of {type(module).__name__} has no {op.removeprefix('remove_')}"
        raise error(ValueError, op, message)
    learned = getattr(module, f"{name}_{parts[0]}").requires_grad
    weight = Parameter(formula(module).detach(), learned)
    module._computed_attributes = {
        key: other for key, other in module._computed_attributes.items() if key != name
    }
    module._call_hooks = tuple(
        x for x in module._call_hooks if getattr(x.function, "__self__", None) is not formula
    )
    for part in parts:
        delattr(module, f"{name}_{part}")
    setattr(module, name, weight)


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """Learn a parameter as lengths `weight_g` and directions `weight_v`.

    Each slice along `dim` has its own length. With None or -1 there is one for the whole tensor.
    """
    weight = _parameter("weight_norm", module, name)
    kept = None if dim in (None, -1) else as_axis("weight_norm", dim, weight.ndim)
    formula = _WeightNorm(name, tuple(axis for axis in range(weight.ndim) if axis != kept))
    for part, value in (("g", formula.norms(weight.detach())), ("v", weight.detach())):
        module.register_parameter(f"{name}_{part}", Parameter(value, weight.requires_grad))
    _install(module, formula)
    return module


def remove_weight_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    """Undo `weight_norm`, keeping the weight's value."""
    _freeze("remove_weight_norm", module, name, _WeightNorm, "v", "g")
    return module


def spectral_norm(
    module: AnyModule,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> AnyModule:
    """Divide a parameter by its largest singular value, whose estimate improves in training.

    `dim` is the axis of outputs: by default 1 for a transposed convolution, and otherwise 0.
    """
    op = "spectral_norm"
    weight = _parameter(op, module, name)
    (iterations,) = per_axis(op, "n_power_iterations", n_power_iterations, 1)
    dim = int(getattr(module, "transposed", False)) if dim is None else dim
    formula = _SpectralNorm(name, as_axis(op, dim, weight.ndim), iterations, eps)
    module.register_parameter(f"{name}_orig", weight)
    for part, length in zip("uv", formula.matrix(weight).shape):
        start = fs.random.randn(length, dtype=weight.dtype)
        module.register_buffer(f"{name}_{part}", normalize(start, dim=0, eps=eps))
    _install(module, formula)
    # Until the first call the attribute is a view of the parameter, so initialisers still reach it.
    vars(module)[name] = weight.detach()
    module.register_forward_pre_hook(formula.iterate)
    return module


def remove_spectral_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    """Undo `spectral_norm`, keeping the normalised value."""
    _freeze("remove_spectral_norm", module, name, _SpectralNorm, "orig", "u", "v")
    return module

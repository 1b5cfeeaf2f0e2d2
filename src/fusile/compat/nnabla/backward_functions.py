"""Rules by which `nn.grad` passes through a `PythonFunction`, and helpers for writing them."""

from typing import Any

from fusile.compat._common import missing
from fusile.compat._common.arguments import listed as force_list
from fusile.compat.nnabla import functions as F
from fusile.compat.nnabla._graph.calls import by_type
from fusile.compat.nnabla.function import registry

__all__ = ["force_list", "no_grad", "register", "registry", "sum_for_arithmetics"]


def register(func_name: str, func: Any) -> None:
    """`func(grad_inputs, inputs, input_shapes, outputs, output_shapes)` gives the gradients."""
    if func_name in by_type:
        missing.feature(f"nnabla.backward_functions.register for the built-in {func_name}")
    registry[func_name] = func


no_grad = F.unlink


def sum_for_arithmetics(dx: Any, x: Any) -> Any:
    """Undoes the broadcasting of `x`."""
    axes = [k for k, (m, n) in enumerate(zip(dx.shape, x.shape)) if m != n]
    return F.sum(dx, axes, keepdims=True) if axes else dx

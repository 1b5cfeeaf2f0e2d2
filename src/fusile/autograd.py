"""Gradients through the history that tensors record, with PyTorch's names."""

from typing import Any

from fusile._base.pickling import publish as _publish
from fusile._tensor import backward as _backward
from fusile._tensor.backward import grad, release
from fusile._transforms.functions import Function

__all__ = ["Function", "backward", "grad", "release"]
_publish(__name__)


def backward(
    tensors: Any,
    grad_tensors: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
) -> None:
    """`Tensor.backward` for several tensors at once, each with its gradient or None."""
    _backward.backward(tensors, grad_tensors, retain_graph, create_graph)

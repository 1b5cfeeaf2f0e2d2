"""Activation functions and their modules."""

from __future__ import annotations

from typing import Any

import fusile as fs
from fusile import Tensor
from fusile.nn._module import Module

__all__ = ["ReLU", "log_softmax", "relu", "softmax"]


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Zero in place of negatives. `inplace` writes into `input`, which makes it no faster."""
    return fs.relu(input, out=input if inplace else None)


def softmax(input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    """`exp(input) / sum(exp(input))` along `dim`, after a cast to `dtype` if one is given."""
    return fs.softmax(fs.asarray(input, dtype), dim)


def log_softmax(input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    """The logarithm of `softmax`, which stays finite where that rounds to zero."""
    return fs.log_softmax(fs.asarray(input, dtype), dim)


class ReLU(Module):
    """Zero in place of negatives."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return relu(input, self.inplace)

    def extra_repr(self) -> str:
        return "inplace=True" if self.inplace else ""

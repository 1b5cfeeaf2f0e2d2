"""The tensors that a module learns."""

from __future__ import annotations

from typing import Any

from fusile import Tensor

__all__ = ["Parameter"]


class Parameter(Tensor):
    """A copy of `data` that a module lists among its parameters once it is an attribute."""

    def __init__(self, data: Any = (), requires_grad: bool = True) -> None:
        Tensor.__init__(self, data, requires_grad=requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{Tensor.__repr__(self)}"

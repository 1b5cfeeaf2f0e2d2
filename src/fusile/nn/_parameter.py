"""The tensors that a module owns."""

from __future__ import annotations

from typing import Any

import fusile as fs
from fusile import Tensor

__all__ = ["Buffer", "Parameter"]


class Parameter(Tensor):
    """A copy of `data` that a module lists among its parameters once it is an attribute."""

    def __init__(self, data: Any = (), requires_grad: bool = True) -> None:
        Tensor.__init__(self, data, requires_grad=requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{Tensor.__repr__(self)}"


class Buffer(Tensor):
    """A copy of `data` that a module lists among its buffers once it is an attribute."""

    def __init__(self, data: Any = (), *, persistent: bool = True) -> None:
        Tensor.__init__(self, data)
        self.persistent = persistent


def blank(shape: Any, device: Any, dtype: Any, wanted: bool = True) -> Any:
    """A parameter that a layer will initialise, or None if it is not wanted."""
    return Parameter(fs.empty(shape, dtype=dtype, device=device)) if wanted else None

"""Functions whose meaning in `fs.linalg` is not that of their namesakes in `fs`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fusile._base.errors import error
from fusile._tensor.functions import matrices, products
from fusile._tensor.functions.arguments import Operand
from fusile._tensor.operands import as_tensor

if TYPE_CHECKING:
    from fusile._tensor.tensor import Tensor


def diagonal(x: Operand, /, *, offset: int = 0) -> Tensor:
    """A view of a diagonal of the last two axes."""
    return matrices.diagonal(x, offset, -2, -1)


def trace(x: Operand, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """The sum of a diagonal of the last two axes."""
    return matrices.trace(x, offset, -2, -1, dtype=dtype)


def outer(x1: Operand, x2: Operand, /) -> Tensor:
    """The outer product of two vectors."""
    a, b = as_tensor("outer", x1), as_tensor("outer", x2)
    if a.ndim != 1 or b.ndim != 1:
        raise error(ValueError, "outer", f"needs two vectors, got shapes {a.shape} and {b.shape}")
    return products.outer(a, b)

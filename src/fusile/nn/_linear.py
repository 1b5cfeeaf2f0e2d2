"""The fully connected layer."""

from __future__ import annotations

from typing import Any

import fusile as fs
from fusile import Tensor
from fusile._base.errors import error
from fusile._tensor.operands import as_shape, as_tensor
from fusile.nn._module import Module
from fusile.nn._parameter import Parameter

__all__ = ["Linear", "linear"]


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`, over the last axis of `input`."""
    input, weight = as_tensor("linear", input), as_tensor("linear", weight)
    if weight.ndim not in (1, 2) or input.shape[-1:] != weight.shape[-1:]:
        message = f"an input of shape {input.shape} does not fit a weight of shape {weight.shape}"
        raise error(ValueError, "linear", message)
    product = fs.matmul(input, weight.T)
    return product if bias is None else fs.add(product, bias)


class Linear(Module):
    """`x @ weight.T + bias`, where `weight` has shape `(out_features, in_features)`."""

    weight: Parameter
    bias: Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        shape = as_shape("Linear", (out_features, in_features))
        self.out_features, self.in_features = shape
        self.weight = Parameter(fs.empty(shape, dtype=dtype, device=device))
        offsets = Parameter(fs.empty(out_features, dtype=dtype)) if bias else None
        self.register_parameter("bias", offsets)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias uniformly within `1 / sqrt(in_features)` of zero."""
        bound = self.in_features**-0.5 if self.in_features else 0.0
        with fs.no_grad():
            self.weight.uniform_(-bound, bound)
            if self.bias is not None:
                self.bias.uniform_(-bound, bound)

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}"

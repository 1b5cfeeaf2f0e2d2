"""Sequences, dense layers, embeddings and plain functions."""

from collections.abc import Iterator
from typing import Any

from fusile.compat._common import missing
from fusile.compat.mxnet import ndarray as nd
from fusile.compat.mxnet.gluon.block import Block, HybridBlock
from fusile.compat.mxnet.gluon.nn._layer import Layer
from fusile.compat.mxnet.gluon.nn._normalising import (
    BatchNorm,
    BatchNormReLU,
    GroupNorm,
    InstanceNorm,
    LayerNorm,
)
from fusile.compat.mxnet.gluon.nn.activations import Activated

__all__ = [
    "BatchNorm",
    "BatchNormReLU",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "GroupNorm",
    "HybridLambda",
    "HybridSequential",
    "InstanceNorm",
    "Lambda",
    "LayerNorm",
    "Sequential",
]


class Listed(Block):
    """A block whose children are a list."""

    def add(self, *blocks: Any) -> None:
        for block in blocks:
            self.register_child(block)

    def __len__(self) -> int:
        return len(self._children)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._children.values()))

    def __getitem__(self, key: Any) -> Any:
        chosen = list(self._children.values())[key]
        if not isinstance(key, slice):
            return chosen
        part = type(self)(prefix=self._prefix)
        part.add(*chosen)
        return part


class Sequential(Listed):
    def forward(self, x: Any) -> Any:
        for block in self._children.values():
            x = block(x)
        return x


class HybridSequential(Listed, HybridBlock):
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        for block in self._children.values():
            x = block(x)
        return x


class Dense(Activated):
    _op_name = "FullyConnected"

    def __init__(
        self,
        units: int,
        activation: str | None = None,
        use_bias: bool = True,
        flatten: bool = True,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_units: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._units, self._in_units, self._flatten = units, in_units, flatten
        self._kwargs = {"num_hidden": units, "no_bias": not use_bias, "flatten": flatten}
        inits = weight_initializer, bias_initializer
        self._build((units, in_units), units, inits, activation, dtype=dtype)

    def _described(self) -> str:
        return f"{self.weight.shape[1] or None} -> {self._units}, {self.act or 'linear'}"


class Dropout(HybridBlock):
    def __init__(self, rate: float, axes: Any = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._rate, self._axes = rate, axes

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        if self._rate > 0:
            return F.Dropout(x, p=self._rate, axes=self._axes, name="fwd")
        return F.identity(x)

    def _described(self) -> str:
        return f"p = {self._rate}, axes={self._axes}"


class Embedding(Layer):
    _op_name = "Embedding"

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        sparse_grad: bool = False,
        **kwargs: Any,
    ) -> None:
        # A sparse gradient would make an optimizer skip the rows that a batch did not use.
        missing.options("mxnet.gluon.nn.Embedding", sparse_grad=(sparse_grad, False))
        super().__init__(**kwargs)
        self._kwargs = {"input_dim": input_dim, "output_dim": output_dim, "dtype": dtype}
        self.weight = self._weight(
            "weight", (input_dim, output_dim), weight_initializer, dtype=dtype
        )

    def hybrid_forward(self, F: Any, x: Any, weight: Any = None) -> Any:
        return self._operate(F, x, weight)

    def _described(self) -> str:
        return "{input_dim} -> {output_dim}, {dtype}".format(**self._kwargs)


class Flatten(HybridBlock):
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Flatten(x)


class _Function(Block):
    """`function` may be the name of an operator."""

    def __init__(self, function: Any, prefix: str | None = None) -> None:
        super().__init__(prefix)
        if not callable(getattr(nd, function) if isinstance(function, str) else function):
            raise ValueError(f"expected a function or an operator's name, got {function!r}")
        self._func = function

    def _described(self) -> str:
        return getattr(self._func, "__name__", str(self._func))

    def _is_classic(self) -> bool:
        return isinstance(self._func, str)


class Lambda(_Function):
    def forward(self, *args: Any) -> Any:
        return (getattr(nd, self._func) if isinstance(self._func, str) else self._func)(*args)


class HybridLambda(_Function, HybridBlock):
    def hybrid_forward(self, F: Any, *args: Any) -> Any:
        return (
            getattr(F, self._func)(*args) if isinstance(self._func, str) else self._func(F, *args)
        )

"""Layers that take their number of inputs from the first call, and then become ordinary ones."""

from __future__ import annotations

import inspect
from typing import Any, ClassVar

from fusile import Tensor
from fusile._base.errors import TraceError, error
from fusile._graph.node import mode
from fusile._tensor.operands import as_tensor
from fusile._tensor.tracing import decline
from fusile.nn import _batch_norm, _convolution
from fusile.nn._checks import spatial
from fusile.nn._linear import Linear
from fusile.nn._module import Module
from fusile.nn._parameter import Uninitialized, UninitializedBuffer, UninitializedParameter
from fusile.nn._wrapper import show_signature


class _Lazy(Module):
    """`class LazyA(_Lazy, A)` takes the arguments of `A` after the first, which is the size."""

    _ordinary: ClassVar[Any]
    _size_name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__ == __name__ and len(cls.__bases__) == 2:
            cls._ordinary = cls.__bases__[1]
            size, *settings = inspect.signature(cls._ordinary).parameters.values()
            cls._size_name = size.name
            cls.__doc__ = f"`{cls._ordinary.__name__}`, with `{size.name}` from its first input."
            show_signature(cls, settings)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._ordinary.__init__(self, 0, *args, **kwargs)
        self._arguments = args, kwargs
        for name, x in self._own_tensors().items():
            if x.ndim:
                kind = UninitializedParameter if name in self._parameters else UninitializedBuffer
                setattr(self, name, kind(device=x.device, dtype=x.dtype))

    def _own_tensors(self) -> dict[str, Tensor]:
        return dict([*self.named_parameters(recurse=False), *self.named_buffers(recurse=False)])

    def _size_of(self, x: Tensor) -> int:
        rank = self._ordinary._rank
        return spatial(type(self).__name__, x, rank).shape[-rank - 1]

    def forward(self, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        size = self._size_of(as_tensor(type(self).__name__, input))
        lacking = {k: x for k, x in self._own_tensors().items() if isinstance(x, Uninitialized)}
        if lacking:
            self._initialise(lacking, size)
        output = super().forward(input, *args, **kwargs)  # it checks any tensors that were loaded
        vars(self)[self._size_name] = size
        if self._ordinary in type(self).__bases__:  # a user's subclass keeps its own methods
            del vars(self)["_arguments"]
            object.__setattr__(self, "__class__", self._ordinary)
        return output

    def _initialise(self, lacking: dict[str, Uninitialized], size: int) -> None:
        """They get the values that they would have had, had the size been given."""
        decline("it initialises a lazy layer")
        if mode.trace is not None:
            message = (
                "it cannot be initialised under vmap, scan or explain; call the model once first"
            )
            raise error(TraceError, type(self).__name__, message)
        twin, (args, kwargs) = object.__new__(type(self)), self._arguments
        self._ordinary.__init__(twin, size, *args, **kwargs)
        for name, x in lacking.items():
            x._become(getattr(twin, name).to(x))


class LazyLinear(_Lazy, Linear):
    def _size_of(self, x: Tensor) -> int:
        if not x.ndim:
            raise error(ValueError, "LazyLinear", "expected an input with an axis of features")
        return x.shape[-1]


class _LazyBatchNorm(_Lazy):
    def _size_of(self, x: Tensor) -> int:
        return self._ordinary._checked(self, x).shape[1]


class LazyConv1d(_Lazy, _convolution.Conv1d): ...


class LazyConv2d(_Lazy, _convolution.Conv2d): ...


class LazyConv3d(_Lazy, _convolution.Conv3d): ...


class LazyConvTranspose1d(_Lazy, _convolution.ConvTranspose1d): ...


class LazyConvTranspose2d(_Lazy, _convolution.ConvTranspose2d): ...


class LazyConvTranspose3d(_Lazy, _convolution.ConvTranspose3d): ...


class LazyBatchNorm1d(_LazyBatchNorm, _batch_norm.BatchNorm1d): ...


class LazyBatchNorm2d(_LazyBatchNorm, _batch_norm.BatchNorm2d): ...


class LazyBatchNorm3d(_LazyBatchNorm, _batch_norm.BatchNorm3d): ...

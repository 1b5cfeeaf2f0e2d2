"""The tensor class. Its methods are the array functions."""

from __future__ import annotations

from typing import Any

from fusile._runtime.evaluation import to_array
from fusile._tensor import gradients, indexing, storage


class Tensor(storage.TensorBase):
    """An array whose operations are fused into kernels when a value is needed."""

    __slots__ = ()

    __getitem__ = indexing.getitem
    __setitem__ = indexing.setitem

    requires_grad = property(gradients.requires_grad, gradients.set_requires_grad)
    grad = property(gradients.get_grad, gradients.set_grad)
    backward = gradients.backward
    detach = storage.detached

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return to_array(storage.read(self))


storage.TensorBase._result_type = Tensor

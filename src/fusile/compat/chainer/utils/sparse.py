"""Sparse matrices, as lists of their entries."""

from typing import Any

import numpy as np

from fusile.compat.chainer.backends import cuda
from fusile.compat.chainer.variable import Variable


class CooMatrix:
    """One matrix, or a batch whose shorter lists are filled up with entries in row -1.

    `order` says how the entries are sorted, which makes no difference here.
    """

    def __init__(
        self,
        data: Any,
        row: Any,
        col: Any,
        shape: tuple[int, int],
        order: str | None = None,
        requires_grad: bool = False,
    ) -> None:
        if data.ndim not in (1, 2) or not data.shape == row.shape == col.shape:
            shapes = f"{data.shape}, {row.shape} and {col.shape}"
            raise ValueError(f"data, row and col need one shape of 1 or 2 axes, got {shapes}")
        if len(shape) != 2:
            raise ValueError(f"the shape is that of one matrix, got {shape}")
        self.data = Variable(data, requires_grad=requires_grad)
        self.row, self.col, self.shape, self.order = row, col, shape, order

    def to_dense(self) -> Any:
        data, rows, columns = map(cuda.to_cpu, (self.data.array, self.row, self.col))
        dense, is_entry = np.zeros((*data.shape[:-1], *self.shape), data.dtype), rows >= 0
        places = *np.nonzero(is_entry)[:-1], rows[is_entry], columns[is_entry]
        np.add.at(dense, places, data[is_entry])
        return self.data.device.send(dense)


def to_coo(x: Any, ldnz: int | None = None, requires_grad: bool = False) -> CooMatrix:
    """Each list has room for at least `ldnz` entries."""
    if x.ndim not in (2, 3):
        raise ValueError(f"expected a matrix or a batch of them, got shape {x.shape}")
    dense = cuda.to_cpu(x)
    counts = np.count_nonzero(dense, axis=(-2, -1), keepdims=True)[..., 0]
    is_entry = np.arange(counts.max(initial=ldnz or 0)) < counts
    data, places = np.zeros(is_entry.shape, x.dtype), np.full((2, *is_entry.shape), -1, np.int32)
    data[is_entry], places[:, is_entry] = dense[dense != 0], np.nonzero(dense)[-2:]
    data, rows, columns = map(cuda.get_array_module(x).asarray, (data, *places))
    return CooMatrix(data, rows, columns, x.shape[-2:], "C", requires_grad)

"""The result of `reshape` shares its input's elements, so that a program may feed either."""

from typing import Any

from fusile import Tensor
from fusile.compat.nnabla._graph.array import NdArray
from fusile.compat.nnabla._graph.calls import Shape
from fusile.compat.nnabla._graph.variable import Variable


class Reshaped(NdArray):
    """Reads and writes a leaf's array. If the leaf is rewired, it becomes an ordinary result."""

    __slots__ = ("_cell", "_input")

    def __init__(self, x: Variable, shape: Shape) -> None:
        super().__init__(shape)
        self._input, self._cell = x, x._cell

    def _shared(self) -> NdArray | None:
        return self._cell.data if self._input._cell is self._cell else None

    def _read(self) -> Tensor:
        source = self._shared()
        return super()._read() if source is None else source._read().reshape(self._shape)

    def _show(self) -> Any:
        source = self._shared()
        return super()._show() if source is None else source._show().reshape(self._shape)

    def _write(self, tensor: Tensor) -> None:
        if (source := self._shared()) is None:
            super()._write(tensor)
        else:
            source._write(tensor.reshape(source.shape))

    def zero(self) -> None:
        self.fill(0)

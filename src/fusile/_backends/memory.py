"""Host buffers. Freed memory is kept for reuse: fresh pages can cost more than the arithmetic."""

import ctypes
import itertools
from typing import Any

import numpy as np

from fusile._base.devices import CPU
from fusile._base.dtypes import DType
from fusile._graph.node import Shape

ALIGNMENT = 64
POOL_BYTES = 1 << 29  # the most that is kept idle
_PAGE = 4096
_stagger = itertools.cycle(range(0, _PAGE, 5 * ALIGNMENT))


class _Pool:
    def __init__(self) -> None:
        self.idle: dict[int, list[tuple[Any, int]]] = {}
        self.idle_bytes = 0

    def take(self, size: int) -> tuple[Any, int]:
        try:
            block = self.idle[size].pop()
        except (KeyError, IndexError):
            return self._allocate(size)
        self.idle_bytes -= size
        return block

    def give(self, size: int, block: tuple[Any, int]) -> None:
        if self.idle_bytes + size > POOL_BYTES:
            self.clear()
        if size <= POOL_BYTES:
            self.idle.setdefault(size, []).append(block)
            self.idle_bytes += size

    def clear(self) -> None:
        self.idle, self.idle_bytes = {}, 0

    def _allocate(self, size: int) -> tuple[Any, int]:
        # Large arrays start at different places in a page, so that they do not share cache sets.
        offset = next(_stagger) if size >= 4 * _PAGE else 0
        try:
            memory = np.empty(size + offset + ALIGNMENT, np.uint8)
        except (MemoryError, ValueError, OverflowError):
            if not self.idle:
                raise MemoryError(f"cannot allocate {size:,} bytes") from None
            self.clear()
            return self._allocate(size)
        address = memory.__array_interface__["data"][0]
        return memory, address + -address % ALIGNMENT + offset


_pool = _Pool()


def rounded_up(nbytes: int) -> int:
    """There are eight sizes to each power of two."""
    return nbytes + -nbytes % max(ALIGNMENT, 1 << nbytes.bit_length() >> 4)


class Buffer:
    """The bytes of one array, in C order."""

    __slots__ = ("_block", "_size", "address")
    device = CPU

    def __init__(self, nbytes: int) -> None:
        self._size = size = rounded_up(nbytes)
        self._block = _pool.take(size)
        self.address: int = self._block[1]

    def __del__(self, give: Any = _pool.give) -> None:
        if hasattr(self, "_size") and hasattr(self, "address"):
            give(self._size, self._block)

    @classmethod
    def within(cls, owner: Any, address: int) -> "Buffer":
        """Bytes that belong to another object, which this one keeps alive."""
        buffer = cls.__new__(cls)
        buffer._block, buffer.address = (owner, address), address
        return buffer

    @classmethod
    def copy_of(cls, array: Any, dtype: DType) -> "Buffer":
        buffer = cls(array.size * dtype.itemsize)
        np.copyto(buffer.array(array.shape, dtype, writable=True), array, "unsafe")
        return buffer

    def array(self, shape: Shape, dtype: DType, offset: int = 0, writable: bool = False) -> Any:
        """A NumPy view, which keeps this buffer alive."""
        interface = {
            "shape": shape,
            "typestr": f"|V{dtype.itemsize}",
            "data": (self.address + offset, not writable),
            "version": 3,
        }
        return np.asarray(_Export(self, interface)).view(dtype)


class Host:
    """What a `Gpu` offers, for code that works on addresses."""

    device, within, copy = CPU, Buffer.within, ctypes.memmove


class _Export:
    __slots__ = ("__array_interface__", "buffer")

    def __init__(self, buffer: Buffer, interface: dict[str, Any]) -> None:
        self.buffer, self.__array_interface__ = buffer, interface

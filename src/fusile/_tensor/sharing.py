"""A writable NumPy array that shows a tensor's elements.

Nodes never change, so they cannot use the array's own memory. Instead the array is compared with
the tensor's last value at each read, and each write is copied into it.
"""

import ctypes
import sys
from typing import Any

import numpy as np

_memcmp = ctypes.CDLL("msvcrt" if sys.platform == "win32" else None).memcmp
_memcmp.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t
_LONGEST_COPIED = 1 << 14  # in bytes: up to here, copying is quicker than finding an address


class Alias:
    __slots__ = ("array", "snapshot")

    def __init__(self, array: Any, snapshot: Any) -> None:
        self.array = array
        self.snapshot = snapshot  # read-only and contiguous

    def has_changed(self) -> bool:
        if self.array.nbytes <= _LONGEST_COPIED:
            return self.array.tobytes() != self.snapshot.tobytes()
        now = np.ascontiguousarray(self.array)
        return bool(_memcmp(now.ctypes.data, self.snapshot.ctypes.data, now.nbytes))

    def show(self, snapshot: Any) -> None:
        self.array[...] = self.snapshot = snapshot

    def references(self) -> tuple[int, ...]:
        """To the array, and to the array that owns its memory. Empty if no array does."""
        if self.array.flags.owndata:
            return (sys.getrefcount(self.array),)
        if type(self.array.base) is np.ndarray and self.array.base.flags.owndata:
            return sys.getrefcount(self.array), sys.getrefcount(self.array.base)
        return ()

    def is_abandoned(self) -> bool:
        """Whether nobody else can reach the array's memory."""
        return self.references() in _ABANDONED


_ABANDONED = [x.references() for x in (Alias(np.empty(1), None), Alias(np.empty(1)[:], None))]

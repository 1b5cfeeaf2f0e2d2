"""Elements that a tensor shares with a writable NumPy array, or with another tensor.

A large array is the tensor's only memory, which each op borrows: see `borrowing.py`. If the array
is small, or the tensor has a history or a form that must stay with one node, the tensor keeps a
snapshot instead. It looks for changes at each read, and each of its writes is copied across.
"""

import ctypes
import sys
from types import SimpleNamespace
from typing import Any

import numpy as np

_memcmp = ctypes.CDLL("msvcrt" if sys.platform == "win32" else None).memcmp
_memcmp.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t
_LONGEST_COPIED = 1 << 14  # in bytes: up to here, copying is quicker than finding an address


def have_same_bytes(array: Any, snapshot: Any) -> bool:
    """Whether an array has the elements of a contiguous one of its shape, bit for bit."""
    if array.nbytes <= _LONGEST_COPIED:
        return array.tobytes() == snapshot.tobytes()
    now = np.ascontiguousarray(array)
    return now.nbytes == snapshot.nbytes and not _memcmp(
        now.ctypes.data, snapshot.ctypes.data, now.nbytes
    )


class Alias:
    """A NumPy array that shows a tensor's elements."""

    __slots__ = ("array", "copies", "snapshot")

    def __init__(self, array: Any, snapshot: Any) -> None:
        self.array = array
        self.snapshot = snapshot  # the value of the tensor's node, or None if that has none
        self.copies: Any = None  # see `borrowing.py`

    def has_changed(self) -> bool:
        return self.snapshot is None or not have_same_bytes(self.array, self.snapshot)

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


class Link:
    """A view of another tensor, whose elements a tensor has taken as its own."""

    __slots__ = ("_seen", "view")

    def __init__(self, view: Any, node: Any) -> None:
        self.view = view
        self._seen = node  # the base's last value, which holding keeps from being written in place

    def note(self, node: Any) -> bool:
        """Remember the base's value, and say whether it is a new one."""
        is_new, self._seen = self._seen is not node, node
        return is_new

    def references(self) -> int:
        return sys.getrefcount(self.view._base)

    def is_abandoned(self) -> bool:
        """Whether nothing but the link can reach the other tensor's elements."""
        return self.view._base._alias is None and self.references() == _ONLY_LINKED


_ONLY_LINKED = Link(SimpleNamespace(_base=object()), Link).references()

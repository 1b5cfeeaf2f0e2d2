"""Why a file cannot be read, and the limit on the memory that a small file may claim."""

import os
from typing import IO

_ALWAYS_ALLOWED = 1 << 30  # in bytes
_GREATEST_RATIO = 100


class Unreadable(Exception):
    """What is wrong with a file, as a clause."""


def size_of(file: IO[bytes]) -> int:
    """The length of a seekable file, whose position stays as it is."""
    position, size = file.tell(), file.seek(0, os.SEEK_END)
    file.seek(position)
    return size


class Allowance:
    """The bytes that a file may grow to, through compression or by repeating its own parts."""

    def __init__(self, size: int) -> None:
        self._size, self._spent = size, 0
        self._limit = max(_ALWAYS_ALLOWED, _GREATEST_RATIO * size)

    def spend(self, count: int, what: str) -> None:
        """Call it before setting `count` bytes aside."""
        self._spent += count
        if self._spent > self._limit:
            raise Unreadable(
                f"it has {self._size:,} bytes, but {what} would take over {self._limit:,}, "
                "so it is refused as a decompression bomb"
            )

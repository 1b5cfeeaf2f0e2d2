"""Files are data. They are replaced whole, and a size in a header is checked before it is used."""

import math
import os
import struct
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from fusile._io import atomic
from fusile._io.paths import expanded


def located(path: Any) -> Any:
    """A path with `~` expanded. Anything else, such as an open file, is left as it is."""
    if not isinstance(path, str | bytes | os.PathLike) or expanded(path) == os.fsdecode(path):
        return path
    return Path(expanded(path)) if isinstance(path, Path) else expanded(path)


def write(path: Any, parts: Iterable[Any]) -> None:
    """`parts` are bytes or contiguous arrays. An open binary file may stand for the path."""
    if hasattr(path, "write"):
        for part in parts:
            path.write(part)
    else:
        atomic.write_atomically("save", expanded(path), parts)


def write_by(path: Any, writer: Callable[[str], Any]) -> Any:
    """`writer` is given another path with the same last part, and only a finished file is kept."""
    target = atomic.writable_target(path := expanded(path))
    os.makedirs(folder := os.path.dirname(target), exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=folder) as scratch:
        result = writer(fresh := os.path.join(scratch, os.path.basename(path)))
        atomic.copy_access(target, fresh)
        atomic.move(fresh, target)
    return result


def name_of(path: Any) -> str:
    return (
        str(getattr(path, "name", "the open file")) if hasattr(path, "read") else os.fsdecode(path)
    )


def start(path: Any) -> bytes:
    """Enough to tell the kind of a file."""
    with open(expanded(path), "rb") as file:
        return file.read(4096)


class Reader:
    """Takes little-endian values from the start of some bytes."""

    def __init__(self, contents: Any, name: str, error: type[Exception] = ValueError) -> None:
        self._contents, self._name, self._error = memoryview(contents), name, error
        self.position = 0

    @classmethod
    def of(cls, path: Any, error: type[Exception] = ValueError) -> "Reader":
        """A whole file, or the rest of an open one."""
        if hasattr(path, "read"):
            return cls(path.read(), name_of(path), error)
        with open(expanded(path), "rb") as file:
            return cls(file.read(), name_of(path), error)

    @property
    def left(self) -> int:
        return len(self._contents) - self.position

    def fail(self, cause: str) -> NoReturn:
        raise self._error(f"cannot read {self._name!r}: {cause}") from None

    def take(self, count: int) -> memoryview:
        if not 0 <= count <= self.left:
            self.fail(f"it is cut short or damaged: {count} bytes are needed, and {self.left} left")
        self.position += count
        return self._contents[self.position - count : self.position]

    def rest(self) -> memoryview:
        return self.take(self.left)

    def number(self, code: str) -> Any:
        """`code` is one of the `struct` module's."""
        return struct.unpack("<" + code, self.take(struct.calcsize("<" + code)))[0]

    def array(self, shape: Sequence[int], dtype: Any) -> Any:
        """A read-only view."""
        dtype = np.dtype(dtype)
        if len(shape) > 32 or min(shape, default=0) < 0 or math.prod(n or 1 for n in shape) >> 56:
            self.fail(f"it is damaged: {tuple(shape[:32])} is not a possible shape")
        return np.frombuffer(self.take(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)

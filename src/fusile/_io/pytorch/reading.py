"""The containers of `torch.save`: zip from PyTorch 1.6 on, five pickles before, and tar at first.

Each has a pickle of the object, which refers by key to storages that lie elsewhere in the file.
"""

import io
import struct
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from fusile._base.dtypes import DType
from fusile._io import archives
from fusile._io.pytorch.unpickling import unpickle
from fusile._io.pytorch.vocabulary import Storage, Vocabulary, checked_key, exactly
from fusile._io.refusals import Unreadable, size_of

MAGIC_NUMBER, PROTOCOL_VERSION = 0x1950A86A20F9469CFC6C, 1001
_TAR_MEMBERS = ("storages", "tensors", "pickle")
_DAMAGE = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RuntimeError)
_BIG_ENDIAN = "a big-endian machine wrote it"
_WRONG_SIZE = "it is damaged: a storage in it does not have the size that it claims"


def is_legacy(start: bytes) -> bool:
    """Whether a file starts as one of the formats before zip."""
    return _has_magic_number(start) or start[257:262] == b"ustar"


def _has_magic_number(start: bytes) -> bool:
    return MAGIC_NUMBER.to_bytes(10, "little") in start[:32]


def read(file: IO[bytes], vocabulary: Vocabulary) -> Any:
    """The object in a file of any format. The position is left just after the checkpoint."""
    start = file.read(4096)
    file.seek(0)
    if start.startswith(archives.SIGNATURES):
        result = read_archive(archives.Archive(file), vocabulary)
    elif is_legacy(start):
        with _reporting_damage():
            if _has_magic_number(start):
                return _Legacy(file, vocabulary).pickles()
            result = _Legacy(file, vocabulary).tar()
    else:
        raise Unreadable("it is no checkpoint")
    file.seek(0, io.SEEK_END)
    return result


def folder_in(archive: archives.Archive) -> str | None:
    """The folder that holds a checkpoint's members, or None if the archive is something else."""
    folder = next(iter(archive.members), "").partition("/")[0]
    return folder if f"{folder}/data.pkl" in archive.members else None


def read_archive(archive: archives.Archive, vocabulary: Vocabulary) -> Any:
    """The object in a file of the zip format."""
    members, storages = archive.members, {}
    if (folder := folder_in(archive)) is None:
        raise Unreadable("it is a zip archive, but has no data.pkl")
    if f"{folder}/constants.pkl" in members:
        raise Unreadable(
            "it is a TorchScript program, which is made of code; save its weights with "
            "torch.save(torch.jit.load(path).state_dict(), other_path)"
        )
    if not any(member.CRC for member in members.values()):  # PyTorch can be told to write none
        for member in members.values():
            del member.CRC
    if f"{folder}/byteorder" in members and bytes(archive.read(f"{folder}/byteorder")) != b"little":
        raise Unreadable(_BIG_ENDIAN)
    # Each byte of a pickle may become an object, so it gets less room than elements do.
    if members[f"{folder}/data.pkl"].file_size > max(20 * archive.size, 1 << 20):
        raise Unreadable("its pickle is so compressed that it is refused as a decompression bomb")

    def identified(identity: Any) -> Any:
        _, kind, key, location, count = identity
        dtype, name = _dtype(vocabulary, kind, location), f"{folder}/data/{exactly(key, str)}"
        if name not in members:
            raise Unreadable(f"it is damaged: it lacks its member {name[:100]!r}")
        if members[name].file_size != exactly(count, int) * dtype.itemsize:
            raise Unreadable(_WRONG_SIZE)
        if (name, dtype) not in storages:
            storage = Storage(dtype, count, lambda: archive.read(name))
            storages[name, dtype] = vocabulary.placed(storage, location)
        return storages[name, dtype]

    with _reporting_damage():
        return unpickle(io.BytesIO(archive.read(f"{folder}/data.pkl")), vocabulary, identified)


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, tarfile.TarError) as failure:
        cause = f"{type(failure).__name__}: {str(failure)[:200]}"
        raise Unreadable(f"it is cut short or damaged ({cause})") from None


def _dtype(vocabulary: Vocabulary, kind: Any, location: Any) -> DType:
    if (dtype := vocabulary.dtype_of(kind)) is None or type(location) is not str:
        raise Unreadable("a storage in it has no type or no place")
    return dtype


class _Bounded:
    """A file whose `read` sets no more memory aside than the file has, whatever is asked for."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.size = file, size_of(file)

    def read(self, count: int = -1) -> bytes:
        return self._file.read(min(count, self.size))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


class _Legacy:
    """One reading of a file in one of the formats before zip."""

    def __init__(self, file: IO[bytes], vocabulary: Vocabulary) -> None:
        self._file: Any = _Bounded(file)
        self._vocabulary = vocabulary
        self._objects: dict[Any, Any] = {}

    def pickles(self) -> Any:
        """The elements come last, so the object's pickle is skimmed for their types first."""
        declared: dict[Any, tuple[Any, ...]] = {}
        if (self._next(), self._next()) != (MAGIC_NUMBER, PROTOCOL_VERSION):
            raise Unreadable("its version is unknown")
        if self._next().get("little_endian") is False:
            raise Unreadable(_BIG_ENDIAN)

        def declare(identity: Any) -> None:
            if identity[0] == "storage":
                _, kind, key, location, count = identity[:5]
                declared.setdefault(checked_key(key), (kind, location, count))

        start = self._file.tell()
        unpickle(self._file, self._vocabulary, declare, skim=True)
        for key in self._next():
            kind, location, count = declared.pop(checked_key(key))
            if self._add_storage(key, kind, location) != count:
                raise Unreadable(_WRONG_SIZE)
        end = self._file.tell()
        self._file.seek(start)
        result = unpickle(self._file, self._vocabulary, self._identified)
        self._file.seek(end)
        return result

    def _identified(self, identity: Any) -> Any:
        if identity[0] == "module":
            return identity[1]
        _, _, key, _, _, view = identity
        storage = self._objects[checked_key(key)]
        return storage if view is None else _part(storage, *view[1:])

    def tar(self) -> Any:
        """Nothing is unpacked to disk."""
        with tarfile.open(fileobj=self._file, mode="r:") as archive:
            storages, tensors, pickle = (archive.getmember(x).offset_data for x in _TAR_MEMBERS)
        objects = self._objects
        self._file.seek(storages)
        for _ in range(self._next()):
            key, location, kind = self._next()
            self._add_storage(key, kind, location)
        for key, root, offset, count in self._next():
            objects[checked_key(key)] = _part(objects[checked_key(root)], offset, count)
        self._file.seek(tensors)
        for _ in range(self._next()):
            key, storage, _ = map(checked_key, self._next())
            rank = self._integers(1)[0] & 0xFFFFFFFF  # the other four bytes are not set
            size, stride, (offset,) = map(self._integers, (rank, rank, 1))
            objects[key] = self._vocabulary.tensor(objects[storage], offset, size, stride)

        def identified(identity: Any) -> Any:
            return identity[0] if type(identity) is tuple else objects[int(identity)]

        self._file.seek(pickle)
        return unpickle(self._file, self._vocabulary, identified)

    def _next(self) -> Any:
        return unpickle(self._file, self._vocabulary)

    def _add_storage(self, key: Any, kind: Any, location: Any) -> int:
        """Step over the storage at the file's position, and give its length."""
        dtype, (count,) = _dtype(self._vocabulary, kind, location), self._integers(1)
        start = self._skip(count * dtype.itemsize)
        storage = Storage(dtype, count, lambda: self._bytes_at(start, count * dtype.itemsize))
        self._objects[checked_key(key)] = self._vocabulary.placed(storage, location)
        return count

    def _integers(self, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}q", self._bytes_at(self._skip(8 * count), 8 * count))

    def _skip(self, count: int) -> int:
        """Step over `count` bytes, and give the position of the first."""
        start = self._file.tell()
        if not 0 <= count <= self._file.size - start:
            raise Unreadable("it is cut short or damaged: it has fewer elements than it claims")
        self._file.seek(start + count)
        return start

    def _bytes_at(self, start: int, count: int) -> Any:
        position, contents = self._file.tell(), np.empty(count, np.uint8)
        self._file.seek(start)
        if self._file.readinto(contents) != count:
            raise Unreadable("it was cut short while it was being read")
        self._file.seek(position)
        return contents


def _part(storage: Any, offset: int, count: int) -> Any:
    if not 0 <= offset <= offset + count <= len(storage):
        raise Unreadable("a view in it reaches beyond its storage")
    return storage[offset : offset + count]

"""Reads the five-pickle format, and the tar format that came before it."""

import io
import struct
import tarfile
from collections.abc import Callable, Mapping
from typing import Any

from fusile.compat._common import files
from fusile.compat.torch import _storage
from fusile.compat.torch._files import vocabulary
from fusile.compat.torch._files.unpickling import unpickle
from fusile.compat.torch._files.vocabulary import Refused, checked_key
from fusile.compat.torch._storage import Storage

MAGIC_NUMBER, PROTOCOL_VERSION = 0x1950A86A20F9469CFC6C, 1001
_TAR_MEMBERS = ("storages", "tensors", "pickle")
_DAMAGE = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RuntimeError)


def is_tar(start: bytes) -> bool:
    return start[257:262] == b"ustar"


def has_magic_number(start: bytes) -> bool:
    return MAGIC_NUMBER.to_bytes(10, "little") in start[:32]


class Checkpoint:
    """One reading of one file."""

    def __init__(
        self, path: Any, map_location: Any = None, find: Callable[..., Any] = vocabulary.find
    ) -> None:
        if not (
            map_location is None
            or callable(map_location)
            or isinstance(map_location, str | Mapping)
        ):
            raise TypeError("map_location must be a function, a dictionary or a string")
        self._name, self._map_location, self._find = files.name_of(path), map_location, find
        self._objects: dict[Any, Any] = {}
        self.unused = 0  # bytes after the checkpoint
        self._contents = bytes(files.Reader.of(path).rest())

    def read(self) -> Any:
        try:
            if has_magic_number(self._contents):
                return self._pickles()
            if is_tar(self._contents):
                return self._archive()
            is_zip = self._contents.startswith(b"PK")
            raise Refused(
                "it has the format of PyTorch 1.6 on" if is_zip else "it is no checkpoint"
            )
        except Refused as refusal:
            cause = str(refusal)
        except (*_DAMAGE, tarfile.TarError) as failure:
            cause = f"it is cut short or damaged ({type(failure).__name__}: {str(failure)[:200]})"
        raise RuntimeError(f"cannot read {self._name!r}: {cause}")

    def _pickles(self) -> Any:
        """The elements come last, so the object's pickle is skimmed for their types first."""
        file = io.BytesIO(self._contents)
        declared: dict[Any, tuple[Any, ...]] = {}
        if (unpickle(file), unpickle(file)) != (MAGIC_NUMBER, PROTOCOL_VERSION):
            raise Refused("its version is unknown")
        if unpickle(file).get("little_endian") is False:
            raise Refused("a big-endian machine wrote it")

        def declare(identity: Any) -> None:
            if identity[0] == "storage":
                _, kind, key, location, count = identity[:5]
                declared.setdefault(checked_key(key), (kind, location, count))

        start = file.tell()
        unpickle(file, declare, self._find, skim=True)
        for key in unpickle(file):
            kind, location, count = declared.pop(checked_key(key))
            if len(self._add_storage(file, key, kind, location)) != count:
                raise Refused("a storage in it does not have the size that it claims")
        self.unused = len(self._contents) - file.tell()
        file.seek(start)
        return unpickle(file, self._identified, self._find)

    def _identified(self, identity: Any) -> Any:
        if identity[0] == "module":
            return identity[1]
        _, _, key, _, _, view = identity
        storage = self._objects[checked_key(key)]
        return storage if view is None else _part(storage, *view[1:])

    def _add_storage(self, file: io.BytesIO, key: Any, kind: Any, location: Any) -> Storage:
        if not (isinstance(kind, type) and issubclass(kind, Storage) and type(location) is str):
            raise Refused("a storage in it has no type or no place")
        count = _integers(file, 1)[0]
        storage = kind.from_buffer(_bytes(file, count * kind._dtype.itemsize), "little")
        self._objects[checked_key(key)] = self._placed(storage, location)
        return storage

    def _placed(self, storage: Storage, location: str) -> Storage:
        if callable(self._map_location):
            if (moved := self._map_location(storage, location)) is not None:
                return moved
        elif isinstance(self._map_location, Mapping):
            location = self._map_location.get(location, location)
        elif self._map_location is not None:
            location = self._map_location
        place, _, number = location.partition(":")
        if place not in ("cpu", "cuda"):
            raise Refused(f"the place {location[:40]!r} is unknown")
        return storage if place == "cpu" else storage.cuda(int(number or 0))

    def _archive(self) -> Any:
        """Nothing is unpacked to disk."""
        with tarfile.open(fileobj=io.BytesIO(self._contents), mode="r:") as archive:
            members = [archive.getmember(name) for name in _TAR_MEMBERS]
        storages, tensors, pickle = (
            io.BytesIO(self._contents[x.offset_data : x.offset_data + x.size]) for x in members
        )
        for _ in range(unpickle(storages)):
            key, location, kind = unpickle(storages)
            self._add_storage(storages, key, kind, location)
        for key, root, offset, count in unpickle(storages):
            self._objects[checked_key(key)] = _part(self._objects[checked_key(root)], offset, count)
        for _ in range(unpickle(tensors)):
            key, storage, _ = map(checked_key, unpickle(tensors))
            rank = _integers(tensors, 1)[0] & 0xFFFFFFFF  # the other four bytes are not set
            size, stride, (offset,) = (_integers(tensors, n) for n in (rank, rank, 1))
            self._objects[key] = _storage.tensor_on(self._objects[storage], offset, size, stride)

        def identified(identity: Any) -> Any:
            return identity[0] if type(identity) is tuple else self._objects[int(identity)]

        return unpickle(pickle, identified, self._find)


def _bytes(file: io.BytesIO, count: int) -> bytes:
    if not 0 <= count < 2**62 or len(found := file.read(count)) < count:
        raise Refused("it is cut short or damaged: it has fewer elements than it claims")
    return found


def _integers(file: io.BytesIO, count: int) -> list[int]:
    return list(struct.unpack(f"<{count}q", _bytes(file, 8 * count)))


def _part(storage: Storage, offset: int, count: int) -> Storage:
    if not 0 <= offset <= offset + count <= len(storage):
        raise Refused("a view in it reaches beyond its storage")
    return storage[offset : offset + count]

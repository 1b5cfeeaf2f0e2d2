"""Zip archives, which `torch.save` and `numpy.savez` both write. Nothing is unpacked to disk."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from fusile._io.refusals import Allowance, Unreadable, size_of

SIGNATURES = b"PK\x03\x04", b"PK\x05\x06"  # the second starts an archive with no members
_CHUNK = 1 << 20
_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, ValueError, RuntimeError)


class Archive:
    """An open archive. Its members together are known to have a believable size."""

    def __init__(self, file: IO[bytes]) -> None:
        self.size = size_of(file)
        with _reporting_damage("it is a zip archive that is cut short or damaged"):
            self._zip = zipfile.ZipFile(file)
        allowance = Allowance(self.size)
        self.members: dict[str, zipfile.ZipInfo] = {}
        for member in self._zip.infolist():
            if (name := member.filename) in self.members:
                raise Unreadable(f"it has two members named {name[:100]!r}")
            # The other methods inflate a whole block at once, whatever size the member claims.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise Unreadable(f"its member {name[:100]!r} is compressed, but not by deflate")
            if not 0 <= member.header_offset <= self.size - member.compress_size:
                raise Unreadable(f"it is damaged: its member {name[:100]!r} lies outside it")
            allowance.spend(member.file_size, "its members")
            if not name.endswith("/"):
                self.members[name] = member

    def read(self, name: str) -> Any:
        """A member's bytes as a NumPy array, checked against their CRC."""
        member = self.members[name]
        contents, filled = np.empty(member.file_size, np.uint8), 0
        with _reporting_damage(f"its member {name[:100]!r} is damaged"):
            with self._zip.open(member) as stream:
                while chunk := stream.read(_CHUNK):
                    contents[filled : filled + len(chunk)] = np.frombuffer(chunk, np.uint8)
                    filled += len(chunk)
            if filled != member.file_size:
                raise EOFError(f"it has {filled:,} bytes instead of {member.file_size:,}")
        return contents


@contextmanager
def _reporting_damage(clause: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as failure:
        raise Unreadable(f"{clause} ({str(failure)[:200] or 'it ends early'})") from None

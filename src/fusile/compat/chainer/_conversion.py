"""What `fusile convert` needs to read Chainer's checkpoints."""

from pathlib import Path
from typing import Any

from fusile.compat._common.hdf5 import SIGNATURE as _HDF5
from fusile.compat.chainer.serializers import hdf5, npz

_ZIP = b"PK"


def _starts_with(path: Path, *marks: bytes) -> bool:
    with open(path, "rb") as file:
        return file.read(8).startswith(marks)


def recognises(path: Path) -> bool:
    return _starts_with(path, _ZIP, _HDF5)


def read(path: Path) -> dict[str, Any]:
    """The numbers, under Chainer's names. A trainer's log and what was None are left out."""
    entries = (hdf5 if _starts_with(path, _HDF5) else npz).read(path)
    return {name: entry for name, entry in entries.items() if entry.dtype.kind in "biuf"}

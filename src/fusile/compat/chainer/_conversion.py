"""What `fusile convert` needs to read Chainer's checkpoints."""

from pathlib import Path
from typing import Any

from fusile.compat._common import files
from fusile.compat._common.hdf5 import SIGNATURE as _HDF5
from fusile.compat.chainer.serializers import hdf5, npz


def recognises(path: Path) -> bool:
    start = files.start(path)
    return start.startswith(_HDF5) or (
        start.startswith(b"PK") and b".npy" in start and b"data.pkl" not in start
    )


def read(path: Path) -> dict[str, Any]:
    """The numbers, under Chainer's names. A trainer's log and what was None are left out."""
    entries = (hdf5 if files.start(path).startswith(_HDF5) else npz).read(path)
    return {name: entry for name, entry in entries.items() if entry.dtype.kind in "biufc"}

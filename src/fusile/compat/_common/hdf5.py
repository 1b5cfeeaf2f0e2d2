"""HDF5 files, read and written whole. They need h5py."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fusile.compat._common import files, missing

SIGNATURE = b"\x89HDF\r\n\x1a\n"
BEST_RATIO = 1100  # that deflate can reach
_FAILURES = OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError


@contextmanager
def writing(path: Any) -> Iterator[Any]:
    """A new `h5py.File`, which replaces the one at `path` if all goes well."""
    contents = io.BytesIO()
    with missing.extra("h5py", "hdf5").File(contents, "w") as file:
        yield file
    files.write(path, [contents.getbuffer()])


@contextmanager
def reading(whole: files.Reader) -> Iterator[Any]:
    """The rest of a reader as an `h5py.File`. Any failure inside is blamed on the file."""
    h5py = missing.extra("h5py", "hdf5")
    try:
        with h5py.File(io.BytesIO(whole.rest()), "r") as file:
            yield file
    except _FAILURES as failure:
        whole.fail(f"it is not an HDF5 file of this kind, or is cut short or damaged ({failure})")


def datasets(group: Any) -> dict[str, Any]:
    """All below a group, by path. Their elements are in the file, and are not too many for it."""
    h5py, found = missing.extra("h5py", "hdf5"), {}
    group.visititems(lambda name, item: found.update({name: item}))
    found = {name: item for name, item in found.items() if isinstance(item, h5py.Dataset)}
    room = BEST_RATIO * group.file.id.get_filesize()
    for name, item in found.items():
        room -= 0 if item.shape is None else item.nbytes
        if item.external or item.is_virtual or room < 0:
            raise ValueError(f"the elements of {name!r} are not in the file")
    return found


def numbers(dataset: Any) -> Any:
    """Its elements, in this machine's byte order."""
    if dataset.shape is None or dataset.dtype.kind not in "biuf" or dataset.dtype.itemsize > 8:
        raise ValueError(f"{dataset.name!r} does not hold numbers")
    return np.asarray(dataset[()], dataset.dtype.newbyteorder("="))

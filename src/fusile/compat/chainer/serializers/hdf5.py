"""A checkpoint as an HDF5 file. It needs h5py."""

import io
from typing import Any

import numpy as np

from fusile.compat._common import files, missing
from fusile.compat.chainer.serializers._entries import (
    DictionarySerializer,
    NpzDeserializer,
    entries_of,
    is_none,
)

_BEST_RATIO = 1100  # that deflate can reach


class _Writer:
    """Makes each array that it is assigned a dataset of a group."""

    def __init__(self, group: Any, compression: Any) -> None:
        self._group, self._compression = group, compression

    def __setitem__(self, name: str, entry: Any) -> None:
        if is_none(entry):
            self._group[name] = missing.extra("h5py", "hdf5").Empty("f")
        elif entry.dtype.kind == "U":
            self._group[name] = np.char.encode(entry)
        else:
            compression = self._compression if entry.size > 1 else None
            self._group.create_dataset(name, data=entry, compression=compression)


class HDF5Serializer(DictionarySerializer):
    def __init__(self, group: Any, compression: Any = 4) -> None:
        super().__init__(_Writer(group, compression))


class HDF5Deserializer(NpzDeserializer):
    def __init__(self, group: Any, strict: bool = True) -> None:
        super().__init__(_entries(group), strict=strict)


def _entries(group: Any) -> dict[str, Any]:
    h5py, found = missing.extra("h5py", "hdf5"), {}
    limit = _BEST_RATIO * group.file.id.get_filesize()

    def take(name: str, item: Any) -> None:
        if not isinstance(item, h5py.Dataset):
            return
        if item.shape is None:
            found[name] = np.asarray(None)
        elif item.external or item.is_virtual or item.nbytes > limit:
            raise ValueError(f"the elements of {name!r} are not in the file")
        else:
            found[name] = np.asarray(item[()])

    group.visititems(take)
    return found


def save_hdf5(filename: Any, obj: Any, compression: Any = 4) -> None:
    contents = io.BytesIO()
    with missing.extra("h5py", "hdf5").File(contents, "w") as file:
        writer = _Writer(file, compression)
        for name, entry in entries_of(obj).items():
            writer[name] = entry
    files.write(filename, [contents.getbuffer()])


def load_hdf5(filename: Any, obj: Any) -> None:
    NpzDeserializer(read(filename)).load_whole(obj, files.name_of(filename))


def read(path: Any) -> dict[str, Any]:
    """Every entry, by its name."""
    h5py, whole = missing.extra("h5py", "hdf5"), files.Reader.of(path)
    try:
        with h5py.File(io.BytesIO(whole.take(whole.left)), "r") as file:
            return _entries(file)
    except (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError) as failure:
        whole.fail(f"it is not an HDF5 file, or is cut short or damaged ({failure})")

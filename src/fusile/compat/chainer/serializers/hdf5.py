"""A checkpoint as an HDF5 file. It needs h5py."""

from typing import Any

import numpy as np

from fusile.compat._common import files, hdf5, missing
from fusile.compat.chainer.serializers._entries import (
    DictionarySerializer,
    NpzDeserializer,
    entries_of,
    is_none,
)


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
    found = hdf5.datasets(group).items()
    return {name: np.asarray(None if x.shape is None else x[()]) for name, x in found}


def save_hdf5(filename: Any, obj: Any, compression: Any = 4) -> None:
    with hdf5.writing(filename) as file:
        writer = _Writer(file, compression)
        for name, entry in entries_of(obj).items():
            writer[name] = entry


def load_hdf5(filename: Any, obj: Any) -> None:
    NpzDeserializer(read(filename)).load_whole(obj, files.name_of(filename))


def read(path: Any) -> dict[str, Any]:
    """Every entry, by its name."""
    with hdf5.reading(files.Reader.of(path)) as file:
        return _entries(file)

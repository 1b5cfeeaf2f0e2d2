"""A checkpoint as an `.npz` archive."""

import io
import pickletools
import zipfile
from typing import Any

import numpy as np

from fusile._io import npz
from fusile._io.archives import Archive
from fusile._io.refusals import Unreadable
from fusile.compat._common import files
from fusile.compat.chainer.serializers._entries import (
    DictionarySerializer,
    NpzDeserializer,
    entries_of,
    is_none,
    serialize,
)

__all__ = ["DictionarySerializer", "NpzDeserializer", "load_npz", "save_npz", "serialize"]


def save_npz(file: Any, obj: Any, compression: bool = True) -> None:
    contents = io.BytesIO()
    method = zipfile.ZIP_DEFLATED if compression else zipfile.ZIP_STORED
    with zipfile.ZipFile(contents, "w", method) as archive:
        for name, entry in entries_of(obj).items():
            if entry.dtype.hasobject and not is_none(entry):
                raise TypeError(f"{name} holds Python objects, which a checkpoint cannot")
            with archive.open(name + ".npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, entry)
    files.write(file, [contents.getbuffer()])


def load_npz(
    file: Any, obj: Any, path: str = "", strict: bool = True, ignore_names: Any = None
) -> None:
    NpzDeserializer(read(file), path, strict, ignore_names).load_whole(obj, files.name_of(file))


def read(file: Any) -> dict[str, Any]:
    """Every entry, by its name."""
    whole = files.Reader.of(file)
    try:
        return npz.read(Archive(io.BytesIO(whole.rest())), is_none=_is_pickled_none)
    except Unreadable as trouble:
        whole.fail(str(trouble))


def _is_pickled_none(pickled: bytes) -> bool:
    """Chainer saves None as an array that holds it. The pickle is looked at, and never run."""
    try:
        steps = [step.name for step, _, _ in pickletools.genops(pickled)]
    except ValueError:
        return False
    steps = [x for x in steps if "PUT" not in x and x != "MEMOIZE"]
    return steps[-6:] == ["EMPTY_LIST", "NONE", "APPEND", "TUPLE", "BUILD", "STOP"]

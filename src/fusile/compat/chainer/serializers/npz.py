"""A checkpoint as an `.npz` archive."""

import io
import pickletools
import tokenize
import zipfile
import zlib
from typing import Any

import numpy as np

from fusile.compat._common import files
from fusile.compat.chainer.serializers._entries import (
    DictionarySerializer,
    NpzDeserializer,
    entries_of,
    is_none,
    serialize,
)

__all__ = ["DictionarySerializer", "NpzDeserializer", "load_npz", "save_npz", "serialize"]

_HEADERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
}
_DAMAGE = (zipfile.BadZipFile, zlib.error, tokenize.TokenError, EOFError, OSError, RuntimeError)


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
        with zipfile.ZipFile(io.BytesIO(whole.take(whole.left))) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
    except (*_DAMAGE, ValueError) as failure:
        whole.fail(f"it is not an .npz archive, or is cut short or damaged ({failure})")
    source = files.name_of(file)
    return {k.removesuffix(".npy"): _entry(k, members.pop(k), source) for k in list(members)}


def _entry(name: str, contents: bytes, source: str) -> Any:
    reader, header = files.Reader(contents, source), io.BytesIO(contents)
    try:
        shape, is_fortran, dtype = _HEADERS[np.lib.format.read_magic(header)](header)
    except (*_DAMAGE, ValueError, KeyError, SyntaxError, TypeError):
        reader.fail(f"its member {name!r} is not a NumPy array")
    reader.take(header.tell())
    if dtype.hasobject:
        if shape or not _is_pickled_none(header):
            reader.fail(f"its member {name!r} holds pickled objects, which could run code")
        return np.asarray(None)
    array = reader.array(shape[::-1], dtype).T if is_fortran else reader.array(shape, dtype)
    return array.astype(dtype.newbyteorder("="), order="C")


def _is_pickled_none(pickled: io.BytesIO) -> bool:
    """Chainer saves None as an array that holds it. The pickle is looked at, and never run."""
    try:
        steps = [step.name for step, _, _ in pickletools.genops(pickled)]
    except ValueError:
        return False
    steps = [x for x in steps if "PUT" not in x and x != "MEMOIZE"]
    return steps[-6:] == ["EMPTY_LIST", "NONE", "APPEND", "TUPLE", "BUILD", "STOP"]

"""The format of `save`, and of every .params file. All the older layouts of an array are read."""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from fusile.compat._common import files
from fusile.compat._common.arguments import listed
from fusile.compat.mxnet._operators.options import DTYPES
from fusile.compat.mxnet.base import MXNetError
from fusile.compat.mxnet.context import cpu
from fusile.compat.mxnet.ndarray._array import NDArray, from_values

__all__ = ["load", "load_frombuffer", "save"]

MAGIC = struct.pack("<QQ", 0x112, 0)
_WITHOUT_STORAGE, _CURRENT, _NUMPY_SHAPES = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_MOST_AXES = 32


def save(fname: Any, data: Any) -> None:
    """`data` is an array, a list of arrays, or a dictionary of them by name."""
    if isinstance(data, dict):
        names, arrays = list(data), list(data.values())
    else:
        names, arrays = [], listed(data)
    if not all(isinstance(x, NDArray) for x in arrays) or not all(type(x) is str for x in names):
        raise TypeError("save takes an NDArray, a list of them, or a dictionary with string keys")
    files.write(fname, _parts(names, arrays))


def _parts(names: list[str], arrays: list[NDArray]) -> Iterator[Any]:
    yield MAGIC + struct.pack("<Q", len(arrays))
    for x in arrays:
        values = np.ascontiguousarray(x._tensor)
        layout = _NUMPY_SHAPES if x._is_numpy else _CURRENT
        fields = layout, 0, x.ndim, *x.shape, 1, 0, DTYPES.index(values.dtype)
        yield struct.pack(f"<IiI{x.ndim}q3i", *fields)
        yield values.reshape(-1).view(np.uint8)
    yield struct.pack("<Q", len(names))
    for name in names:
        yield struct.pack("<Q", len(text := name.encode())) + text


def load(fname: Any) -> Any:
    """A list of arrays, or a dictionary if they have names."""
    return _as_ndarrays(read_arrays(fname))


def read_arrays(fname: Any) -> Any:
    """The same as NumPy's arrays, which may have no axes."""
    try:
        reader = files.Reader.of(fname, MXNetError)
    except OSError as cause:
        raise MXNetError(f"cannot read {files.name_of(fname)!r}: {cause.strerror}") from cause
    return _read(reader)


def load_frombuffer(buf: Any) -> Any:
    return _as_ndarrays(_read(files.Reader(buf, "the buffer", MXNetError)))


def _as_ndarrays(arrays: Any) -> Any:
    if isinstance(arrays, dict):
        return {name: from_values(x, cpu()) for name, x in arrays.items()}
    return [from_values(x, cpu()) for x in arrays]


def unmarked(name: str) -> str:
    """Without the mark that a checkpoint gives an argument or an auxiliary state."""
    return name[4:] if name.startswith(("arg:", "aux:")) else name


def unpickled(contents: bytes) -> Any:
    return _array(files.Reader(contents, "the pickle", MXNetError))


def _read(reader: files.Reader) -> Any:
    if reader.take(len(MAGIC))[:8] != MAGIC[:8]:
        reader.fail("it is not a file of MXNet arrays")
    arrays = [_array(reader) for _ in range(_count(reader))]
    try:
        names = [str(reader.take(reader.number("Q")), "utf-8") for _ in range(_count(reader))]
    except UnicodeDecodeError:
        reader.fail("it is damaged: a name is not UTF-8")
    if names and len(names) != len(arrays):
        reader.fail(f"it is damaged: it has {len(names)} names for {len(arrays)} arrays")
    return dict(zip(names, arrays)) if names else arrays


def _count(reader: files.Reader) -> int:
    if (count := reader.number("Q")) > reader.left // 4:
        reader.fail(f"it is cut short or damaged: {count} entries cannot fit in it")
    return count


def _array(reader: files.Reader) -> Any:
    layout = reader.number("I")
    if layout in (_CURRENT, _NUMPY_SHAPES) and reader.number("i"):
        reader.fail("it holds a sparse array, and sparse storage is not provided")
    is_oldest = layout not in (_WITHOUT_STORAGE, _CURRENT, _NUMPY_SHAPES)
    rank = layout if is_oldest else reader.number("i")
    if rank == (-1 if layout == _NUMPY_SHAPES else 0):
        return np.zeros(0, np.float32)  # it was never given a shape
    if not 0 <= rank <= _MOST_AXES:
        reader.fail(f"it is damaged: an array has {rank} axes")
    shape = [reader.number("I" if is_oldest else "q") for _ in range(rank)]
    reader.take(8)  # the device that it was on
    if not 0 <= (code := reader.number("i")) < len(DTYPES):
        reader.fail(f"it is damaged: there is no dtype {code}")
    if DTYPES[code].kind == "b":
        return reader.array(shape, np.uint8) != 0
    return reader.array(shape, DTYPES[code])

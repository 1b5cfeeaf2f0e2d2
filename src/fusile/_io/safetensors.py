"""The safetensors container: the length of a JSON header, the header, and the arrays' bytes.

The `safetensors` package cannot give NumPy a bfloat16 array, short of reading the whole file into
memory first, so the format is read and written here.
"""

import json
import math
import os
import reprlib
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import ml_dtypes
import numpy as np

from fusile._base.dtypes import DType
from fusile._io.refusals import Unreadable

METADATA = "__metadata__"
LARGEST_HEADER = 100_000_000  # in bytes, by the format's definition
MOST_AXES = 64

DTYPES: dict[str, DType] = {
    "BOOL": np.dtype(bool),
    **{f"{kind.upper()}{8 * n}": np.dtype(f"{kind}{n}") for kind in "iu" for n in (1, 2, 4, 8)},
    **{f"F{8 * n}": np.dtype(f"f{n}") for n in (2, 4, 8)},
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "C64": np.dtype(np.complex64),
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "F8_E4M3FNUZ": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "F8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "F8_E5M2FNUZ": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "F8_E8M0": np.dtype(ml_dtypes.float8_e8m0fnu),
}
CODES = {dtype: code for code, dtype in DTYPES.items()}


class Entry(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    start: int  # in the file
    stop: int


def bytes_of(array: Any) -> Any:
    """In C order, and as a view if they are stored so."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def encode(arrays: dict[str, Any], metadata: dict[str, str]) -> Iterator[Any]:
    """The parts of a file. The widest dtypes come first, so that every array is aligned."""
    order = sorted(arrays, key=lambda name: -arrays[name].itemsize)
    offsets, start = {}, 0
    for name in order:
        offsets[name] = [start, start := start + arrays[name].nbytes]
    entries = {
        name: {"dtype": CODES[x.dtype], "shape": x.shape, "data_offsets": offsets[name]}
        for name, x in arrays.items()
    }
    header = json.dumps({METADATA: metadata} | entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    if len(header) > LARGEST_HEADER:
        raise OSError(f"its header would take {len(header):,} bytes; hold long lists in tensors")
    yield len(header).to_bytes(8, "little") + header
    yield from (bytes_of(arrays[name]) for name in order)


def parse_json(text: str | bytes, what: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_map)
    except (ValueError, RecursionError) as failure:
        raise Unreadable(f"{what} is not valid JSON: {failure}") from None


def _map(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key comes twice")
    return found


def has_header(start: bytes) -> bool:
    """Whether a file's first bytes are a believable length, and the start of a JSON object."""
    is_json = len(start) > 8 and start[8] in b"{ \t\r\n"
    return is_json and int.from_bytes(start[:8], "little") <= LARGEST_HEADER


def read_header(file: BinaryIO) -> tuple[dict[str, Any], dict[str, str]]:
    """For a file that `has_header`: the arrays' descriptions, not yet checked, and the metadata."""
    size, length = os.fstat(file.fileno()).st_size, int.from_bytes(file.read(8), "little")
    if 8 + length > size:
        raise Unreadable(f"it is cut short, at {size:,} bytes, within a header of {length:,}")
    header = parse_json(file.read(length), "its header")
    if type(header) is not dict:
        raise Unreadable("its header is not a JSON object")
    metadata = header.pop(METADATA, None) or {}
    if type(metadata) is not dict or any(type(x) is not str for x in metadata.values()):
        raise Unreadable("its metadata is not a dictionary of strings")
    return header, metadata


def locate(file: BinaryIO, header: dict[str, Any]) -> dict[str, Entry]:
    """Call it after `read_header`. The arrays must tile the rest, which bounds their memory."""
    end, size = file.tell(), os.fstat(file.fileno()).st_size
    entries = {name: _entry(name, fields, end) for name, fields in header.items()}
    for name, entry in sorted(entries.items(), key=lambda item: item[1][2:]):
        if entry.start != end:
            raise Unreadable(f"{name!r} starts at byte {entry.start:,} instead of {end:,}")
        end = entry.stop
    if size != end:
        trouble = "is cut short" if size < end else "goes on after its last tensor"
        raise Unreadable(f"it {trouble}: it has {size:,} bytes instead of {end:,}")
    return entries


def _are_sizes(items: list[Any]) -> bool:
    return len(items) <= MOST_AXES and all(type(n) is int and 0 <= n < 2**63 for n in items)


def _entry(name: str, fields: Any, base: int) -> Entry:
    match fields:
        case {"dtype": str(code), "shape": list(shape), "data_offsets": [start, stop]} if (
            _are_sizes(shape) and _are_sizes([start, stop])
        ):
            if code not in DTYPES:
                raise Unreadable(f"{name!r} has the unsupported dtype {reprlib.repr(code)}")
            width = DTYPES[code].itemsize
            too_large = math.prod(filter(None, shape)) >= 2**59  # even an empty array has strides
            if too_large or math.prod(shape) * width != stop - start:
                raise Unreadable(f"{name!r} is {code}{shape}, but has {stop - start:,} bytes")
            return Entry(DTYPES[code], tuple(shape), base + start, base + stop)
    raise Unreadable(f"{name!r} has no valid dtype, shape and offsets: {reprlib.repr(fields)}")


def read_array(file: BinaryIO, entry: Entry) -> Any:
    raw = np.empty(entry.stop - entry.start, np.uint8)
    file.seek(entry.start)
    if file.readinto(raw) != raw.size:  # type: ignore[attr-defined]
        raise Unreadable("it was cut short while it was being read")
    return raw.view(entry.dtype).reshape(entry.shape)

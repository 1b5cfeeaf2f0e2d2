"""`save` and `load`. Every later release must read what they write: see `docs/files.md`."""

import json
import os
import zlib
from typing import Any, BinaryIO

import numpy as np

from fusile._base.errors import error
from fusile._io import foreign, nesting, safetensors, shards
from fusile._io.atomic import write_atomically
from fusile._io.paths import Path, as_path, system_error
from fusile._io.refusals import Unreadable
from fusile._tensor.functions.laziness import eval as compute

VERSION = 1
_VERSION, _STATE, _CHECKSUM = "fusile.version", "fusile.state", "fusile.crc32"


def save(state: Any, path: Path) -> None:
    """Write tensors, or any nest of them with plain Python values, as a safetensors file.

    The file at `path` is replaced wholly or not at all.
    """
    path = as_path("save", path)
    outline, found = nesting.take_apart(state)
    compute(found)
    arrays = {name: np.asarray(x) for name, x in found.items()}
    metadata = {"format": "pt", _VERSION: str(VERSION)}  # Hugging Face's loaders ask for "pt"
    if outline != {"dict": [[name, {"tensor": name}] for name in arrays]}:
        metadata[_STATE] = json.dumps(outline, separators=(",", ":"))
    metadata[_CHECKSUM] = _checksum(arrays, metadata)
    write_atomically("save", path, safetensors.encode(arrays, metadata))


def load(path: Path) -> Any:
    """What `save` or `torch.save` wrote, or the tensors of another file by name. It runs no code.

    The others are safetensors, `.npz`, and the JSON index of a sharded checkpoint or its folder.
    The contents tell the format.
    """
    path = as_path("load", path)
    try:
        path = shards.index_in(path) if os.path.isdir(path) else path
        with open(path, "rb") as file:
            if not safetensors.has_header(start := _start(file)) and shards.is_index(start):
                return shards.read(file, os.path.dirname(path), _read)
            return _read(file)
    except OSError as failure:
        raise system_error("load", "read", path, failure) from None
    except Unreadable as trouble:
        raise error(ValueError, "load", f"cannot read {path!r}: {trouble}") from None


def recognises(path: Path) -> bool:
    """Whether `load` reads this kind of file, or can say what it is."""
    if os.path.isdir(path):
        return True
    with open(path, "rb") as file:
        start = _start(file)
    return safetensors.has_header(start) or shards.is_index(start) or foreign.recognises(start)


def _start(file: BinaryIO) -> bytes:
    start = file.read(4096)
    file.seek(0)
    return start


def _read(file: BinaryIO) -> Any:
    if not safetensors.has_header(start := _start(file)):
        return foreign.read(file, start)
    header, metadata = safetensors.read_header(file)
    is_ours = not metadata.keys().isdisjoint((_VERSION, _STATE, _CHECKSUM))
    if is_ours:
        _check_version(metadata.get(_VERSION, ""))
    entries = safetensors.locate(file, header)
    arrays = {name: safetensors.read_array(file, entry) for name, entry in entries.items()}
    if is_ours and metadata.get(_CHECKSUM) != _checksum(arrays, metadata):
        raise Unreadable("it is damaged: its contents do not match their checksum")
    if _STATE not in metadata:
        return {name: nesting.as_loaded(arrays.pop(name)) for name in entries}
    return nesting.put_together(safetensors.parse_json(metadata[_STATE], "its state"), arrays)


def _check_version(text: str) -> None:
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise Unreadable(f"it is damaged: its format version is {text[:20]!r}")
    if int(text) > VERSION:
        raise Unreadable(
            f"it has format version {text}, and this release reads up to {VERSION}; upgrade fusile"
        )


def _checksum(arrays: dict[str, Any], metadata: dict[str, str]) -> str:
    """It does not depend on the layout, which another tool may change."""
    total = zlib.crc32(metadata.get(_STATE, "").encode(errors="replace"))
    for name, array in sorted(arrays.items()):
        label = " ".join([name, safetensors.CODES[array.dtype], *map(str, array.shape)])
        total = zlib.crc32(label.encode(errors="replace"), total)
        total = zlib.crc32(safetensors.bytes_of(array), total)
    return f"{total:08x}"

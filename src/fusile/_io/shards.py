"""A checkpoint in several files, with a JSON index that says which file holds each tensor."""

import errno
import json
import os
from collections.abc import Callable
from pathlib import PureWindowsPath
from typing import Any, BinaryIO

from fusile._io.refusals import Unreadable, size_of
from fusile._io.safetensors import LARGEST_HEADER, parse_json


def is_index(start: bytes) -> bool:
    """Whether a file starts as a JSON object does, in any of JSON's encodings."""
    return start.decode(json.detect_encoding(start), "replace").lstrip().startswith("{")


def index_in(folder: str) -> str:
    """The path of a folder's index. Of one for each format, that of safetensors is taken."""
    names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    for ending in (".safetensors.index.json", ".index.json"):
        found = [name for name in names if name.endswith(ending)]
        if len(found) > 1:
            raise Unreadable(f"it has several indexes, so name one: {', '.join(found)}")
        if found:
            return os.path.join(folder, found[0])
    raise OSError(errno.EISDIR, "it is a folder with no *.index.json, so name a file in it")


def read(index: BinaryIO, folder: str, read_shard: Callable[[BinaryIO], Any]) -> dict[str, Any]:
    """The tensors that the index lists, in its order."""
    places = _weight_map(index)
    shards: dict[str, list[str]] = {}
    for name, shard in places.items():
        shards.setdefault(shard, []).append(name)
    paths = {shard: _path(folder, shard) for shard in shards}  # before any time goes on reading
    found = {}
    for shard, names in shards.items():
        try:
            with open(paths[shard], "rb") as file:
                tensors = read_shard(file)
        except Unreadable as trouble:
            raise Unreadable(f"in its shard {shard!r}, {trouble}") from None
        except OSError as failure:
            raise OSError(failure.errno, f"its shard {shard!r}: {failure.strerror}") from None
        for name in names:
            if not isinstance(tensors, dict) or name not in tensors:
                raise Unreadable(f"its shard {shard!r} lacks {name!r}")
            found[name] = tensors[name]
    return {name: found[name] for name in places}


def _weight_map(index: BinaryIO) -> dict[str, str]:
    if size_of(index) > LARGEST_HEADER:
        raise Unreadable("it looks like JSON, but is too long to be an index of shards")
    match parse_json(index.read(), "it"):
        case {"weight_map": dict(places)} if all(type(x) is str for x in places.values()):
            return places
    raise Unreadable('it is JSON, but has no "weight_map" from the names of tensors to their files')


def _path(folder: str, shard: str) -> str:
    """A shard may be a symbolic link that leads elsewhere, as in Hugging Face's cache."""
    parsed = PureWindowsPath(shard)  # which knows drives, and both separators
    if parsed.anchor or ".." in parsed.parts:
        raise Unreadable(f"its shard {shard[:200]!r} is outside its folder")
    if not os.path.isfile(path := os.path.join(folder, shard)):
        raise OSError(errno.ENOENT, f"its shard {shard[:200]!r} is missing")
    return path

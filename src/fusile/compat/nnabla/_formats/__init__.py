"""nnabla's files, as plain data.

protobuf  parameters in the binary form of protocol buffers
h5        parameters and solver states in HDF5
nntxt     networks in the text form of protocol buffers
nnp       a zip archive of networks and parameters
"""

import io
import os
from typing import Any

from fusile.compat._common import files, hdf5
from fusile.compat.nnabla._formats import h5, nnp, protobuf
from fusile.compat.nnabla._formats.protobuf import Parameters

__all__ = ["Parameters", "encoded", "read_parameters", "suffix", "write_parameters"]

_WRITERS = {".h5": h5.write_parameters, ".protobuf": protobuf.write_parameters}


def suffix(path: Any, extension: str | None) -> str | None:
    """A path's own comes first."""
    own = "" if hasattr(path, "write") else os.path.splitext(os.fsdecode(path))[1]
    return own or extension


def write_parameters(path: Any, parameters: Parameters, extension: str | None) -> None:
    if (kind := suffix(path, extension)) not in _WRITERS:
        raise ValueError(f"parameters are saved as .h5 or .protobuf, got {kind!r}")
    _WRITERS[kind](path, parameters)


def encoded(parameters: Parameters, extension: str) -> bytes:
    write_parameters(contents := io.BytesIO(), parameters, extension)
    return contents.getvalue()


def read_parameters(path: Any) -> Parameters:
    """The contents say which kind of file it is."""
    contents, name = files.Reader.of(path).rest(), files.name_of(path)
    if contents[:2] != nnp.SIGNATURE:
        return _parameters(contents, name)
    members = nnp.members(files.Reader(contents, name), (".h5", ".protobuf"))
    return {key: x for member in members for key, x in _parameters(member, name).items()}


def _parameters(contents: Any, name: str) -> Parameters:
    is_h5 = contents[:8] == hdf5.SIGNATURE or name.endswith(".h5")
    return (h5 if is_h5 else protobuf).read_parameters(files.Reader(contents, name))

"""Checkpoints that are not safetensors: which library wrote one, or what else the file is."""

from typing import Any, BinaryIO

from fusile._base import dtypes
from fusile._io import archives, nesting, npz
from fusile._io.pytorch import reading, tensors
from fusile._io.refusals import Unreadable, size_of

# What people most often mistake for a checkpoint, by its first bytes.
_MISTAKES = {
    b"version https://": "a Git LFS pointer, and not the real file; fetch that with `git lfs pull`",
    b"\x93NUMPY": "a NumPy .npy file; read it with numpy.load",
    b"\x1f\x8b": "compressed by gzip; unpack it first",
    **dict.fromkeys([b"<!DOCTYPE", b"<!doctype", b"<html"], "a web page, so its download failed"),
    **{bytes([0x80, n]): "a pickle that torch.save did not write" for n in range(2, 6)},
}


def recognises(start: bytes) -> bool:
    """Whether `read` takes a file that starts so, or can say what it is."""
    return start.startswith((*archives.SIGNATURES, *_MISTAKES)) or reading.is_legacy(start)


def read(file: BinaryIO, start: bytes) -> Any:
    """What `torch.save` or `numpy.savez` wrote. `start` has the file's first bytes."""
    if start.startswith(archives.SIGNATURES):
        return _read_archive(archives.Archive(file))
    if reading.is_legacy(start):
        return tensors.checked_state(reading.read(file, tensors.Tensors(size_of(file))))
    if len(start) <= 8:
        raise Unreadable(f"it is cut short, at {len(start)} bytes" if start else "it is empty")
    for magic, what in _MISTAKES.items():
        if start.startswith(magic):
            raise Unreadable(f"it is {what}")
    raise Unreadable(
        "it is not a safetensors file, one of torch.save or numpy.savez, or an index in plain JSON"
    )


def _read_archive(archive: archives.Archive) -> Any:
    if reading.folder_in(archive) is not None:
        return tensors.checked_state(reading.read_archive(archive, tensors.Tensors(archive.size)))
    if others := [name for name in archive.members if not name.endswith(".npy")]:
        message = "it is a zip archive that neither torch.save nor numpy.savez wrote"
        raise Unreadable(f"{message}: it has {others[0][:100]!r}")
    return npz.read(archive, _as_loaded)


def _as_loaded(name: str, array: Any) -> Any:
    """A tensor, unless no tensor has the array's dtype, as for text and dates."""
    if array.dtype.kind == "V" and array.dtype.names is None:
        raise Unreadable(f"{name[:100]!r} is raw bytes: .npz forgets dtypes such as bfloat16")
    return nesting.as_loaded(array) if array.dtype in dtypes.ALL else array

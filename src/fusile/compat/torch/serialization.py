"""`save` and `load`."""

import io
from collections.abc import Mapping
from typing import Any

from fusile._io.pytorch import reading
from fusile._io.refusals import Unreadable
from fusile.compat._common import files, missing
from fusile.compat.torch._files import vocabulary, writing


class SourceChangeWarning(Warning):
    """Programs filter it. The source that a checkpoint holds is never looked at."""


def save(obj: Any, f: Any, pickle_module: Any = None, pickle_protocol: int = 2) -> None:
    """`f` is a path, which is replaced whole, or an open binary file."""
    if pickle_protocol not in (2, 3, 4):
        missing.feature(f"torch.save with pickle_protocol={pickle_protocol!r}")
    files.write(f, writing.parts_of(obj, pickle_protocol))


def load(f: Any, map_location: Any = None, pickle_module: Any = None) -> Any:
    """Runs no code from the file, whatever `pickle_module` is."""
    if not (
        map_location is None or callable(map_location) or isinstance(map_location, str | Mapping)
    ):
        raise TypeError("map_location must be a function, a dictionary or a string")
    contents = bytes(files.Reader.of(f).rest())
    file = io.BytesIO(contents)
    try:
        result = reading.read(file, vocabulary.Objects(len(contents), map_location))
    except Unreadable as trouble:
        raise RuntimeError(f"cannot read {files.name_of(f)!r}: {trouble}") from None
    if hasattr(f, "seek") and (unused := len(contents) - file.tell()):  # another may follow
        f.seek(-unused, io.SEEK_CUR)
    return result

"""`save` and `load`."""

import io
from typing import Any

from fusile.compat._common import files, missing
from fusile.compat.torch._files import reading, writing


class SourceChangeWarning(Warning):
    """Programs filter it. The source that a checkpoint holds is never looked at."""


def save(obj: Any, f: Any, pickle_module: Any = None, pickle_protocol: int = 2) -> None:
    """`f` is a path, which is replaced whole, or an open binary file."""
    if pickle_protocol not in (2, 3, 4):
        missing.feature(f"torch.save with pickle_protocol={pickle_protocol!r}")
    files.write(f, writing.parts_of(obj, pickle_protocol))


def load(f: Any, map_location: Any = None, pickle_module: Any = None) -> Any:
    """Runs no code from the file, whatever `pickle_module` is."""
    checkpoint = reading.Checkpoint(f, map_location)
    result = checkpoint.read()
    if checkpoint.unused and hasattr(f, "seek"):  # another checkpoint may follow
        f.seek(-checkpoint.unused, io.SEEK_CUR)
    return result

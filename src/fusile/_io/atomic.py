"""Replaces a file wholly or not at all, even if the process or the machine dies."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TypeAlias

from fusile._base.errors import error

Path: TypeAlias = str | bytes | os.PathLike[Any]


def as_path(op: str, path: Path) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise error(TypeError, op, f"the path must be a str or a Path, got {type(path).__name__}")
    return os.fsdecode(path)


def system_error(op: str, action: str, path: str, failure: OSError) -> OSError:
    """The same kind of error, about the user's path and not a temporary one."""
    message = str(error(OSError, op, f"cannot {action} {path!r}: {failure.strerror or failure}"))
    return OSError(failure.errno, message) if failure.errno else OSError(message)


def write_atomically(op: str, path: str, parts: Iterable[Any]) -> None:
    try:
        _replace(os.path.realpath(path), parts)  # a link goes on pointing at the new file
    except OSError as failure:
        raise system_error(op, "write", path, failure) from None


def _replace(target: str, parts: Iterable[Any]) -> None:
    folder, name = os.path.split(target)
    old = os.stat(target).st_mode if os.path.exists(target) else None
    if old is not None and not stat.S_ISREG(old) and not stat.S_ISDIR(old):
        raise OSError("it is not a regular file")  # and a rename would destroy it
    temporary = os.path.join(folder, f".{name[:48]}.{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            if old is not None:
                with suppress(OSError):  # some file systems have no permissions
                    os.chmod(temporary, stat.S_IMODE(old))
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise
    with suppress(OSError):  # not every system can sync a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

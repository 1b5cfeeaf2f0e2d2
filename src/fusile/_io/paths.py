"""Paths as users write them."""

import os
from typing import Any, TypeAlias

from fusile._base.errors import error

Path: TypeAlias = str | bytes | os.PathLike[Any]


def as_path(op: str, path: Path) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise error(TypeError, op, f"the path must be a str or a Path, got {type(path).__name__}")
    return expanded(path)


def expanded(path: Path) -> str:
    """The path with a leading `~` or `~user` replaced by that home folder.

    It stays if something has that very name: `os.makedirs("~/runs")` makes such a folder, and the
    program that called it will look for its files there.
    """
    text = os.fsdecode(path)
    first = text.replace(os.sep, "/").partition("/")[0]
    return text if os.path.lexists(first) else os.path.expanduser(text)


def system_error(op: str, action: str, path: str, failure: OSError) -> OSError:
    """The same kind of error, about the user's path and not a temporary one."""
    message = str(error(OSError, op, f"cannot {action} {path!r}: {failure.strerror or failure}"))
    return OSError(failure.errno, message) if failure.errno else OSError(message)

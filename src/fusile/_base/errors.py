"""Errors that name the op, what it got and the user's line."""

import contextlib
import os
import sys
from types import CodeType
from typing import TypeAlias, TypeVar

# A code object and a bytecode offset: the line number costs more, so it is found on demand.
# A third item marks the gradient of that line.
Site: TypeAlias = tuple[CodeType, int] | tuple[CodeType, int, bool]

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep, contextlib.__file__
_E = TypeVar("_E", bound=BaseException)


class TraceError(RuntimeError):
    """A value was needed while `jit`, `vmap` or `scan` was tracing, when it has none."""


_is_ours: dict[str, bool] = {}  # by file


def user_site(depth: int = 2) -> Site:
    """The innermost call on the stack that is not fusile's own.

    `depth` frames, counting this one, are known to be fusile's, and are skipped.
    """
    frame = sys._getframe(depth)
    while True:
        code = frame.f_code
        try:
            is_ours = _is_ours[code.co_filename]
        except KeyError:
            is_ours = _is_ours[code.co_filename] = code.co_filename.startswith(_OURS)
        if not is_ours or (caller := frame.f_back) is None:
            return code, frame.f_lasti
        frame = caller


def locate(site: Site) -> tuple[str, int]:
    """The file and the line number of a site."""
    code, offset = site[:2]
    lines = (line for start, end, line in code.co_lines() if start <= offset < end)
    return code.co_filename, next(lines, None) or code.co_firstlineno


def describe(site: Site | None) -> str:
    return "an unknown line" if site is None else "{}:{}".format(*locate(site))


def error(kind: type[_E], op: str, message: str, site: Site | None = None) -> _E:
    return kind(f"[{op}] {message} (at {describe(site or user_site())})")

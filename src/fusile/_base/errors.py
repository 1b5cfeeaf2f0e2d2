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


def user_site() -> Site:
    """The innermost call that is not fusile's own."""
    frame = sys._getframe(2)
    while frame.f_code.co_filename.startswith(_OURS) and frame.f_back is not None:
        frame = frame.f_back
    return frame.f_code, frame.f_lasti


def locate(site: Site) -> tuple[str, int]:
    """The file and the line."""
    code, offset = site[:2]
    lines = (line for start, end, line in code.co_lines() if start <= offset < end)
    return code.co_filename, next(lines, None) or code.co_firstlineno


def describe(site: Site | None) -> str:
    return "an unknown line" if site is None else "{}:{}".format(*locate(site))


def error(kind: type[_E], op: str, message: str, site: Site | None = None) -> _E:
    return kind(f"[{op}] {message} (at {describe(site or user_site())})")

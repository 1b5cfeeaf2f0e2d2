"""What the code that made a call wants of it, read from the stack and the bytecode.

It serves to tell a mistake from an innocent call that has the same arguments.
"""

from __future__ import annotations

import dis
import itertools
import sys
import traceback
from functools import lru_cache

from fusile._base.errors import Site

_SITES_REMEMBERED = 1024
_ONLOOKERS = ("matplotlib.", "mpl_toolkits.", "seaborn.", "numpy.testing.")


def caller(depth: int) -> Site:
    """The line that is so many calls above the function that asks."""
    frame = sys._getframe(depth + 1)
    return frame.f_code, frame.f_lasti


def is_onlooker() -> bool:
    """Whether the call comes, perhaps through NumPy, from a library that only plots or checks."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = frame.f_globals.get("__name__", "")
        if module.startswith(_ONLOOKERS):
            return True
        if not module.startswith(("fusile.", "numpy.")):
            break
    return False


def _instructions(site: Site) -> list[dis.Instruction]:
    """The one that is running, and the next two."""
    code, offset = site[:2]
    real = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    at = sum(1 for _ in itertools.takewhile(lambda x: x.offset <= offset, real)) - 1
    at += real[at].opname == "PRECALL"  # from which Python 3.11 may make the call
    return real[at : at + 3]


@lru_cache(_SITES_REMEMBERED)
def expects_pair(site: Site) -> bool:
    """Whether the result is at once unpacked in two, or asked for [0], [1], values or indices."""
    _, first, *rest = _instructions(site)
    if first.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
        is_subscript = rest[0].opname == "BINARY_SUBSCR" or rest[0].argrepr == "[]"
        return is_subscript and first.argval in (0, 1)
    uses = ("UNPACK_SEQUENCE", 2), ("LOAD_ATTR", "values"), ("LOAD_ATTR", "indices")
    return (first.opname, first.argval) in uses


@lru_cache(_SITES_REMEMBERED)
def is_formatting(site: Site) -> bool:
    """Whether it is in the middle of `text % values`."""
    running = _instructions(site)[0]
    return running.opname == "BINARY_OP" and running.argrepr in ("%", "%=")

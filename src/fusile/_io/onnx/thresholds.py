"""Finds the integers that the user's code may compare a size with, so that those sizes are tried.

No trace shows `if len(x) == 64`, unless it happens to be made at that size.
"""

import dis
import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FrameType
from typing import Any

_LIBRARIES = sys.stdlib_module_names | {"fusile", "numpy"}
_TESTS = {"COMPARE_OP", "CONTAINS_OP"}
_DEEPEST = 3  # as in `self.config.batch_size`
_LONGEST = 16  # of a container that is looked into


def compared_numbers(call: Callable[[], Any]) -> set[int]:
    """The integers within reach of each function that `call` enters and that compares anything."""
    found: set[int] = set()

    def on_entry(frame: FrameType, event: str, argument: Any) -> None:
        code, package = frame.f_code, str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in _LIBRARIES and _compares(code):
            named = [frame.f_globals.get(name) for name in code.co_names]
            keys = {*code.co_names, *[x for x in code.co_consts if type(x) is str]}
            found.update(_integers([*code.co_consts, *frame.f_locals.values(), *named], keys))

    before = sys.gettrace()
    sys.settrace(on_entry)
    try:
        call()
    finally:
        sys.settrace(before)
    return found


@functools.lru_cache(256)
def _compares(code: CodeType) -> bool:
    return any(x.opname in _TESTS for x in dis.get_instructions(code))


def _integers(values: Iterable[Any], keys: set[str], depth: int = _DEEPEST) -> Iterator[int]:
    """Among the values, in their items, and in their attributes that are named by `keys`."""
    for value in values:
        if isinstance(value, int):
            yield int(value)
        elif depth and isinstance(value, tuple | list | set | frozenset):
            yield from _integers(value if len(value) <= _LONGEST else (), keys, depth - 1)
        elif depth:
            own = value if isinstance(value, dict) else getattr(value, "__dict__", {})
            owners = [own, *map(vars, type(value).__mro__)]
            inner = [owner[key] for owner in owners for key in keys if key in owner]
            yield from _integers(inner, keys, depth - 1)

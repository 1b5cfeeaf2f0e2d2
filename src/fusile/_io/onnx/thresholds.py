"""Finds the integers that the user's code may compare a size with, so that those sizes are tried.

No trace shows `if len(x) == 64`, unless it happens to be made at that size.
"""

import dis
import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from fusile._transforms.jit.python.calls import OnEntry

_LIBRARIES = sys.stdlib_module_names | {"fusile", "numpy"}
_TESTS = {"COMPARE_OP", "CONTAINS_OP"}
_DEEPEST = 3  # as in `self.config.batch_size`
_LONGEST = 16  # of a container that is looked into


def compared_numbers(trace: Callable[[OnEntry], Any]) -> set[int]:
    """The integers within reach of each function that is traced and that compares anything."""
    found: set[int] = set()

    def on_entry(function: FunctionType, variables: list[Any]) -> None:
        code, names = function.__code__, function.__globals__
        if str(names.get("__name__")).partition(".")[0] not in _LIBRARIES and _compares(code):
            keys = {*code.co_names, *[x for x in code.co_consts if type(x) is str]}
            reached = [*code.co_consts, *variables, *map(names.get, code.co_names)]
            found.update(_integers(reached, keys))

    trace(on_entry)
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

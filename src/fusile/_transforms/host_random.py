"""Keeps NumPy's and Python's random numbers out of a function that runs once for many examples."""

import functools
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from fusile._base.errors import TraceError, error

_DEPTH = 5  # of the references that are followed to find generators
_MOST_OBJECTS = 200


@contextmanager
def without_host_draws(op: str, function: Any, *arguments: Any) -> Iterator[None]:
    """Raise if the block draws from a generator that `function` or its arguments may use."""
    generators = _generators_near([function, *arguments])
    before = list(map(_state_of, generators))
    yield
    if list(map(_state_of, generators)) != before:
        message = (
            "the function runs once, so a number from NumPy's or Python's random generator would "
            "be the same for every example or step; use fs.random, or draw outside and pass it in"
        )
        raise error(TraceError, op, message)


def _generators_near(roots: list[Any]) -> list[Any]:
    """Those that some objects lead to, and the global ones unless another thread may use them."""
    modules = [random, np.random]
    kinds = random.Random, np.random.Generator, np.random.RandomState
    found = {id(x): x for x in modules} if threading.active_count() == 1 else {}
    level, met = [(x, frozenset[str]()) for x in roots], set[int]()
    for _ in range(_DEPTH):
        fresh = {id(x): (x, names) for x, names in level if id(x) not in met}
        met |= fresh.keys()
        for key, (x, _) in fresh.items():
            is_system = isinstance(x, random.SystemRandom)  # which has no state
            if (isinstance(x, kinds) and not is_system) or any(x is m for m in modules):
                found[key] = x
        level = [y for x, names in fresh.values() for y in _references(x, names)][:_MOST_OBJECTS]
    return list(found.values())


def _references(x: Any, names: frozenset[str]) -> list[tuple[Any, frozenset[str]]]:
    """What an object leads to, each with the attribute names of the code that reaches it."""
    if type(x) is FunctionType:
        names = _names_in(x.__code__)
        cells = [cell for cell in x.__closure__ or () if _is_bound(cell)]
        parts = [*[cell.cell_contents for cell in cells], *(x.__defaults__ or ())]
        if not x.__globals__.get("__name__", "").startswith("fusile."):
            parts += [x.__globals__[name] for name in names if name in x.__globals__]
    elif type(x) is MethodType:
        return [(x.__func__, names), (x.__self__, _names_in(getattr(x.__func__, "__code__", None)))]
    elif type(x) is functools.partial:
        parts = [x.func, *x.args, *x.keywords.values()]
    elif type(x) is ModuleType:
        parts = [vars(x).get("random")] if "random" in names else []
    else:  # an instance, or a generator's compiled method
        parts = [*getattr(x, "__dict__", {}).values()] if not isinstance(x, type) else []
        parts += [x.__self__] if callable(x) and hasattr(type(x), "__self__") else []
    return [(part, names) for part in parts if not isinstance(part, int | float | str | None)]


def _is_bound(cell: Any) -> bool:
    try:
        return cell.cell_contents is not None
    except ValueError:
        return False


@functools.lru_cache(1024)
def _names_in(code: Any) -> frozenset[str]:
    if type(code) is not CodeType:
        return frozenset()
    return frozenset(code.co_names).union(
        *[_names_in(x) for x in code.co_consts if type(x) is CodeType]
    )


def _state_of(generator: Any) -> Any:
    if hasattr(generator, "getstate"):
        return generator.getstate()
    if hasattr(generator, "get_state"):
        return _comparable(generator.get_state(legacy=False))
    return _comparable(generator.bit_generator.state)


def _comparable(state: Any) -> Any:
    if isinstance(state, dict):
        return list(map(_comparable, state.values()))
    return state.tobytes() if hasattr(state, "tobytes") else state

"""Copies saved values into a module's tensors: all of them, or none."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import fusile as fs
from fusile import Tensor
from fusile._base.errors import error


class IncompatibleKeys(NamedTuple):
    """The names that only the module has, and those that only the saved state has."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def load_into(
    targets: dict[str, Tensor], state: Any, strict: bool, optional: Collection[str] = ()
) -> IncompatibleKeys:
    op = "load_state_dict"
    if not isinstance(state, Mapping):
        raise error(TypeError, op, f"expected a dictionary, got {type(state).__name__}")
    keys = IncompatibleKeys(
        [name for name in targets if name not in state and name not in optional],
        [name for name in state if name not in targets],
    )
    problems = [
        f"{kind} keys: {', '.join(map(repr, names))}"
        for kind, names in zip(("missing", "unexpected"), keys)
        if strict and names
    ]
    values = {}
    for name, target in targets.items():
        if name in state:
            try:
                values[name] = snapshot(state[name], target)
            except ValueError as problem:
                problems.append(f"{name!r} {problem}")
    if problems:
        raise error(RuntimeError, op, f"the module is unchanged: {'; '.join(problems)}")
    fs.eval(values)  # a pending value may still fail
    with fs.no_grad():
        for name, value in values.items():
            targets[name].copy_(value)
    return keys


def snapshot(value: Any, like: Tensor) -> Tensor:
    """A copy of `value` with the dtype of `like`, or a ValueError that ends a sentence about it."""
    try:
        copy = fs.tensor(value, like.dtype)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"is a {type(value).__name__} that cannot become {like.dtype}") from None
    if copy.shape != like.shape:
        raise ValueError(f"has shape {copy.shape} instead of {like.shape}")
    return copy
